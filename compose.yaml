name: framewell

services:
  framewell:
    build: .
    ports:
      - 127.0.0.1:8080:8080
    environment:
      FRAMEWELL_ADMIN_TOKEN: ${FRAMEWELL_ADMIN_TOKEN:?set it to a long random string}
      FRAMEWELL_REDIS: redis://redis:6379
    volumes:
      - frames:/data
    read_only: true
    tmpfs:
      - /tmp
    cap_drop: [ALL]
    # The service drains for up to 25 s.
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on:
      redis:
        condition: service_healthy

  # Redis holds only a view of the log in the store, so it saves nothing.
  redis:
    image: valkey/valkey:8.1
    command: [valkey-server, --save, "", --appendonly, "no", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 2s

  # `docker compose --profile record up -d` also records the feeds in ./feeds.toml.
  recorder:
    profiles: [record]
    build: .
    command: [record, /etc/framewell/feeds.toml, --spool, /data/spool]
    environment:
      FRAMEWELL_URL: http://framewell:8080
      FRAMEWELL_TOKEN: ${FRAMEWELL_RECORDER_TOKEN:-${FRAMEWELL_ADMIN_TOKEN}}
    volumes:
      - spool:/data
      - type: bind
        source: ./feeds.toml
        target: /etc/framewell/feeds.toml
        read_only: true
    read_only: true
    cap_drop: [ALL]
    # The image's check is for the service.
    healthcheck:
      disable: true
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on: [framewell]

volumes:
  frames:
  spool:
