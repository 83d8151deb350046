# The release decides which librados the image has: 18 in trixie, and 20 in forky.
ARG DEBIAN=trixie

# Debian's own Python, because python-rados is not on PyPI and Debian builds it for that interpreter only.
FROM debian:${DEBIAN}-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 python3-rados tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN python3 -m venv --system-site-packages /opt/framewell \
    && /opt/framewell/bin/pip install --no-cache-dir --ignore-installed /src \
    && /opt/framewell/bin/python -c "import rados"

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp framewell \
    && install -d -o framewell -g framewell /data
COPY --from=build /opt/framewell /opt/framewell
ENV PATH="/opt/framewell/bin:$PATH" \
    PYTHONUNBUFFERED=1 \
    FRAMEWELL_HOST=0.0.0.0 \
    FRAMEWELL_STORE=/data
USER 10001:10001
# Frames must outlive the container even when nobody mounted anything here.
VOLUME /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.getenv('FRAMEWELL_PORT', 8080))); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
# A worker that is killed leaves its children to process 1, which must collect them.
ENTRYPOINT ["tini", "--", "framewell"]
CMD ["serve"]
