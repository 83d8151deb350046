"""Reads through GET /stream, which carry on where they were when the connection is lost."""

import threading
from collections import Counter, deque
from collections.abc import Iterator

from framewell.model.errors import Conflict, Damaged, Unavailable
from framewell.model.frame import Frame
from framewell.model.time import TimeRange, format_ns
from framewell.reading.download import READS_AGAIN, get_through_service
from framewell.reading.lookup import Lookup
from framewell.reading.reader import Batches
from framewell.reading.records import Records
from framewell.transport.http import Reply


def _items(records: Records, mismatches: Counter[str]) -> Iterator[list[Frame] | str]:
    """A frame that fails its CRC may have changed on the way, so at first it counts as a lost connection."""
    try:
        yield from records
    except Damaged as error:
        mismatches[error.summary] += 1
        if error.status or mismatches[error.summary] > READS_AGAIN:
            raise
        raise Unavailable("A frame was damaged on its way from the service. Check the network.") from error


def _runs(records: Records, reply: Reply, mismatches: Counter[str]) -> Iterator[list[Frame]]:
    yield from (run for run in _items(records, mismatches) if not isinstance(run, str))
    reply.read()  # the end of the body frees the connection


def _after(frame: Frame, timerange: TimeRange) -> TimeRange:
    start = frame.timestamp.ns + max(frame.duration.ns, 1)
    return TimeRange.from_ns(start, timerange.end.ns if timerange.end else None)


def in_time_order(lookup: Lookup, timerange: TimeRange) -> Batches[Frame]:
    backoff, mismatches = lookup.service.backoff(), Counter[str]()
    while not timerange.is_empty:
        records = None
        try:
            with lookup.service.open(
                "GET", f"{lookup.path}/stream", {"timerange": timerange}, stream=True
            ) as reply:
                records = Records(reply.read_into, live=False)
                for run in _runs(records, reply, mismatches):
                    timerange = _after(run[-1], timerange)
                    backoff.reset()
                    yield run
            return
        except Unavailable as error:
            if backoff.failures and records and records.cut_frame is not None:
                # Cut twice with no progress. The frame's own route can resume midway, and says if the
                # frame is damaged.
                frame = get_through_service(lookup, format_ns(records.cut_frame), "exact")
                timerange = _after(frame, timerange)
                backoff.reset()
                yield [frame]
            else:
                backoff.pause(error)


def in_decode_order(lookup: Lookup, timerange: TimeRange) -> Batches[Frame]:
    """In decode order, no timerange names just the frames still to come.

    So after a lost connection this asks again from two keyframes back, and skips what it has yielded.
    """
    backoff, mismatches = lookup.service.backoff(), Counter[str]()
    keyframes: deque[Frame] = deque(maxlen=2)
    last: Frame | None = None
    while True:
        skipping = last is not None
        if len(keyframes) == 2 and keyframes[0].timestamp in timerange:
            timerange = TimeRange(keyframes[0].timestamp, timerange.end)
        params = {"timerange": timerange, "decodable": True}
        try:
            with lookup.service.open("GET", f"{lookup.path}/stream", params, stream=True) as reply:
                for run in _runs(Records(reply.read_into, live=False), reply, mismatches):
                    if skipping:
                        skipping = last not in run
                        run = [] if skipping or last is None else run[run.index(last) + 1 :]
                    if run:
                        last = run[-1]
                        keyframes.extend(frame for frame in run if frame.keyframe and not frame.discard)
                        backoff.reset()
                        yield run
        except Unavailable as error:
            backoff.pause(error)
            continue
        if skipping:
            raise Conflict(f"Flow {lookup.flow_id} changed while an interrupted read waited. Read it again.")
        return


class Follow:
    """Each frame exactly once: frames are held back until the cursor that comes after them."""

    def __init__(self, lookup: Lookup, timerange: TimeRange | None, cursor: str | None = None) -> None:
        self._lookup = lookup
        self._timerange = timerange
        self.cursor = cursor
        """The service's, after the latest batch."""
        self._stopped = threading.Event()
        self._reply: Reply | None = None

    def stop(self) -> None:
        self._stopped.set()
        if reply := self._reply:
            reply.interrupt()

    def batches(self) -> Batches[Frame]:
        """A batch for each cursor. Once the first has come, no later frame can be missed."""
        service, path = self._lookup.service, f"{self._lookup.path}/stream"
        backoff = service.backoff(self._stopped.wait)
        mismatches = Counter[str]()
        stuck = False
        while not self._stopped.is_set():
            held: list[Frame] = []
            records = None
            params = {"follow": True, "timerange": self._timerange, "cursor": self.cursor}
            try:
                with service.open("GET", path, params, stream=True) as self._reply:
                    if self._stopped.is_set():
                        return
                    records = Records(self._reply.read_into, live=True)
                    for item in _items(records, mismatches):
                        if isinstance(item, str):
                            if held or item != self.cursor or not stuck:
                                stuck = False
                                backoff = service.backoff(self._stopped.wait)
                            self.cursor, batch, held = item, held, []
                            yield batch
                        else:
                            held += item
                yield held
                return
            except Unavailable as error:
                # Every connection opens with a cursor. If that counted as progress, a frame that can
                # never be read would be retried for ever.
                stuck = bool(records and (held or records.cut_frame is not None or error.status))
                if not self._stopped.is_set():
                    backoff.pause(error)
