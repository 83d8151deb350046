"""Keeping moved frames on their flow's grid.

At 30000/1001 a frame is no whole number of nanoseconds long, so one offset leaves some frames 1 ns astray.
"""

from array import array
from fractions import Fraction

from framewell.model.rate import frame_start_ns, nearest_frame
from framewell_service.objects.record import FrameTable, StoredObject

REACH_NS = 1000
"""An edge this near a grid point lies on it. Part of the stored format: segments are read by it."""


def snap(time: int, rate: Fraction) -> int:
    point = frame_start_ns(nearest_frame(time, rate), rate)
    return point if abs(point - time) <= REACH_NS else time


def can_snap(table: FrameTable) -> bool:
    """A shorter frame could vanish."""
    return min(table.durations) > 2 * REACH_NS


def snapped_table(stored: StoredObject, ts_offset: int, grid: str) -> FrameTable:
    """The object's table, still in its own time. The last one made is kept with the object."""
    key, table = vars(stored).get("_snapped", (None, None))
    if key != (ts_offset, grid):
        old, rate = stored.table, Fraction(grid)

        def moved(time: int) -> int:
            return snap(time + ts_offset, rate) - ts_offset

        starts = array("q", map(moved, old.timestamps))
        ends = map(moved, map(int.__add__, old.timestamps, old.durations))
        durations = array("q", map(int.__sub__, ends, starts))
        dts = array("q", map(moved, old.dts if old.has_dts else ()))
        table = FrameTable(
            [starts, durations, dts, old.flags, old.crcs, old.offsets, old.sizes], in_order=stored.in_order
        )
        vars(stored)["_snapped"] = (ts_offset, grid), table
    assert isinstance(table, FrameTable)
    return table
