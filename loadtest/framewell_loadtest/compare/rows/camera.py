"""What one camera costs in requests to S3, by setting."""

import time
from contextlib import closing
from functools import partial
from itertools import islice

from framewell import Timestamp
from framewell_loadtest.compare.row import Bound, Measure, Row, Trial, at_most, in_threads
from framewell_loadtest.compare.sides import RATE, expect
from framewell_loadtest.footage import Footage
from framewell_loadtest.rig import Rig

_FRAME_BYTES = 20_000
_SECONDS = 70
"""Long enough for 32 packs of two seconds, and so for a fold."""
_WARM_UP_SECONDS = 8


def _camera(
    rig: Rig, small: bool, *, pack_delay: float | None = None, followed: bool = False, retained: bool = False
) -> Trial:
    bucket, link = rig.distant_minio()
    client, footage = rig.serve(bucket, workers=1).client(), Footage(_FRAME_BYTES)
    warm_up, seconds = (1, 1) if small else (_WARM_UP_SECONDS, _SECONDS)
    count = (warm_up + seconds) * RATE

    def ours() -> Measure:
        flow = client.create_flow(rate=RATE, tags={"segment_retention_offset": "5:0"} if retained else {})
        marks = []

        def record() -> None:
            began, first = time.monotonic(), Timestamp.now().ns // 10**9 * RATE
            with flow.writer(pack_delay=pack_delay) as writer:
                for number in range(count):
                    time.sleep(max(0, began + number / RATE - time.monotonic()))
                    if number in (warm_up * RATE, count - 1):
                        marks.append(link.traffic())
                    writer.write(flow.timestamp_of(first + number), footage.frame(number))
            expect(writer.written, count, "frames")

        def follow() -> None:
            with closing(flow.follow("_")) as frames:
                expect(sum(1 for _ in islice(frames, count)), count, "frames")

        in_threads(2, lambda work: work(), [record, follow] if followed else [record])
        before, after = marks
        writes, deletes = after.writes - before.writes, after.deletes - before.deletes
        reads = after.requests - before.requests - writes - deletes
        return Measure(writes / seconds, note=f"And {reads / seconds:.2f} reads a second.")

    return Trial(ours)


def _row(name: str, work: str, target: Bound | None = None, **setting: float | bool) -> Row:
    prepare = partial(_camera, **setting)  # type: ignore[arg-type]
    return Row(name, "camera", work, "", "writes/s", target, prepare, warm_up=False, runs=1)


ROWS = [
    _row(
        "camera-writes",
        "Store writes for one 25 fps camera, through the default writer on the link",
        at_most(2.2),
    ),
    _row("camera-followed", "The same while it is followed", followed=True),
    _row("camera-retention", "The same with retention, and no follower", retained=True),
    _row("camera-delay-0.1", "The same with `pack_delay=0.1`", pack_delay=0.1),
    _row("camera-delay-10", "The same with `pack_delay=10`", pack_delay=10),
]
