"""The memory of a service process while one huge frame goes in and comes out."""

from contextlib import closing
from functools import partial

from framewell.model.crc import crc32c
from framewell_loadtest.compare.plain_http import Connection
from framewell_loadtest.compare.row import Measure, Row, Stopwatch, Trial, at_most
from framewell_loadtest.footage import Corrupt, Footage
from framewell_loadtest.rig import Rig

_PIECE = 1 << 20


def _huge_frame(store: str, rig: Rig, small: bool) -> Trial:
    service = rig.serve(rig.minio() if store == "s3" else rig.folder())
    footage, count = Footage(_PIECE), 20 if small else 2048
    written = 0
    for number in range(count):
        written = crc32c(footage.frame(number), written)

    def ours() -> Measure:
        path, read = f"/flows/{service.client().create_flow().id}/frames/0:0", 0
        idle = service.peak_memory()
        with closing(Connection(service.url)) as connection, Stopwatch(service) as watch:
            connection.put(path, map(footage.frame, range(count)), count * _PIECE)
            for piece in connection.get(path):
                read = crc32c(piece, read)
        if read != written:
            raise Corrupt("The frame came back with other bytes than were written.")
        note = f"{idle / 1e6:.0f} MB before the frame."
        return watch.measure(service.peak_memory() / 1e6, 2 * count * _PIECE, note)

    return Trial(ours)


ROWS = [
    Row(
        f"memory-2gb-{store}",
        "memory",
        f"Peak resident size of a service process, `PUT` and `GET` of a 2 GiB frame, {words}",
        "",
        "MB",
        at_most(300),
        partial(_huge_frame, store),
        warm_up=False,
        runs=1,
    )
    for store, words in (("folder", "folder"), ("s3", "S3"))
]
