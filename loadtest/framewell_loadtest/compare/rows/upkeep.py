"""What `gc` and `scrub` cost in a large store, against one a tenth or a hundredth of its size."""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from urllib.request import Request, urlopen

from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_most
from framewell_loadtest.compare.sides import expect
from framewell_loadtest.rig import Rig, free_port

_CHANGED = 10
_JSON = {"Content-Type": "application/json"}
# A child's `ru_maxrss` starts at its parent's, so the command reports its own peak as it ends.
_FRAMEWELL_WITH_PEAK = """
import atexit, runpy
atexit.register(lambda: print(open("/proc/self/status").read()))
runpy.run_module("framewell", run_name="__main__")
"""


def _memory(words: list[str], rig: Rig, small: bool, *, many_flows: bool = False) -> Trial:
    # Here, since the service is slow to import, and listing the rows must not need it.
    from framewell_loadtest.compare import big_stores

    def side(objects: int) -> Callable[[], Measure]:
        store = rig.folder()
        if many_flows:
            with Rig() as own:
                own.serve(store, workers=1)
            big_stores.fill_with_many_flows(store, objects)
        else:
            big_stores.fill_with_one_flow(store, objects)

        def run() -> Measure:
            command = [sys.executable, "-P", "-c", _FRAMEWELL_WITH_PEAK, *words, "--store", str(store)]
            with Stopwatch() as watch:
                output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", output)
            return Measure(int(peak) * 1024 / 1e6, note=f"{objects:,} objects took {watch.seconds:.0f} s.")

        return run

    most = 3000 if small else 1_000_000
    return Trial(side(most), side(most // 10))


def _hourly_requests(rig: Rig, small: bool) -> Trial:
    from framewell_loadtest.compare import big_stores

    def side(flows: int) -> Callable[[], Measure]:
        store, redis = rig.folder(), rig.redis()
        with Rig() as own:
            own.serve(store, workers=1)
        logs = big_stores.add_flows(store, flows, {"segment_retention_offset": "4000000000:0"})
        service = rig.serve(store, redis=redis, workers=1, env={"FRAMEWELL_UPKEEP_INTERVAL": "0"})
        webhook = {"url": f"http://127.0.0.1:{free_port()}/", "events": ["flows/segments_added"]}
        request = Request(f"{service.url}/service/webhooks", json.dumps(webhook).encode(), _JSON)
        urlopen(request).close()
        gc = big_stores.HourlyGc(store, redis)
        gc.start_from_now()

        def run() -> Measure:
            changed = list(logs)[:: flows // _CHANGED]
            for flow in map(service.client().flow, changed):
                flow.put("0:0", b"old")
                flow.put("1:0", b"new")
                flow.delete("[0:0_1:0)")
            report, requests = gc.run([logs[flow_id] for flow_id in changed])
            expect(report.objects, _CHANGED, "objects reclaimed")
            return Measure(requests)

        return run

    return Trial(side(200 if small else 10_000), side(100))


def _row(name: str, work: str, baseline: str, unit: str, prepare: Callable[[Rig, bool], Trial]) -> Row:
    return Row(f"upkeep-{name}", "upkeep", work, baseline, unit, at_most(1.2), prepare, warm_up=False, runs=1)


ROWS = [
    _row("gc-memory", "Peak memory of `gc`, 1,000,000 objects", "100,000", "MB", partial(_memory, ["gc"])),
    _row(
        "gc-memory-flows",
        "The same, with the objects in 10,000 flows",
        "100,000 in 1,000",
        "MB",
        partial(_memory, ["gc"], many_flows=True),
    ),
    _row(
        "scrub-memory",
        "Peak memory of `scrub --quick`, 1,000,000 objects",
        "100,000",
        "MB",
        partial(_memory, ["scrub", "--quick"]),
    ),
    _row(
        "gc-requests",
        "Store requests of an hourly `gc`, with retention and a webhook, when 10 of 10,000 flows changed",
        "10 of 100",
        "requests",
        _hourly_requests,
    ),
]
