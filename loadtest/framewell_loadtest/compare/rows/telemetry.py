"""What telemetry costs at its default sampling: against the same service with none."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_least
from framewell_loadtest.compare.sides import RATE, expect
from framewell_loadtest.compare.wrk import Wrk
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig

_FRAME_SIZE = 4000


@contextmanager
def _sink(exported: threading.Event) -> Iterator[str]:
    """Takes OTLP over HTTP and drops it. A collector's own work is no cost of the service."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                exported.set()
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _prepare(rig: Rig, small: bool) -> Trial:
    footage, count = Footage(_FRAME_SIZE), 10 if small else 1000
    exported = threading.Event()
    # By default spans are exported every 5 s, so most of that cost would fall after a short run.
    exporting = {"OTEL_EXPORTER_OTLP_ENDPOINT": rig.enter(_sink(exported)), "OTEL_BSP_SCHEDULE_DELAY": "200"}

    def side(env: dict[str, str]) -> Callable[[], Measure]:
        # One worker, so that the service sets the pace and the client has a core.
        service = rig.serve(rig.folder(), workers=1, env=env)
        flow = footage.record(service.client().create_flow(rate=RATE), range(count))
        paths = [f"/flows/{flow.id}/frames/{flow.timestamp_of(n)}" for n in range(count)]
        wrk = Wrk.reading(rig.folder("wrk"), service.url, paths)

        def run() -> Measure:
            with Stopwatch(service) as watch:
                requests, seconds = wrk.run()
            return watch.measure(requests / seconds, requests * _FRAME_SIZE)

        return run

    observed = side(exporting | {"OTEL_SDK_DISABLED": "false"})

    def ours() -> Measure:
        measure = observed()
        if not small:
            expect(exported.wait(10), True, "exports of spans")
        return measure

    return Trial(ours, side({"OTEL_SDK_DISABLED": "true"}))


ROWS = [
    Row(
        name="telemetry",
        group="telemetry",
        work="`GET` 4 KB frames, with metrics and traces over OTLP",
        baseline="the same with `OTEL_SDK_DISABLED`",
        unit="requests/s",
        target=at_least(0.85),
        prepare=_prepare,
    )
]
