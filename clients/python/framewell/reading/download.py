"""Getting bytes from a signed URL or a frame's route, whatever goes wrong on the way."""

import re
import time
from collections import deque
from collections.abc import Iterator

from framewell.model.buffers import MIB, Buffers
from framewell.model.crc import RunningCrc, as_base64, crc32c
from framewell.model.elsewhere import HeldElsewhere
from framewell.model.errors import Conflict, Damaged, FramewellError, NotFound, Unavailable
from framewell.model.frame import Frame, FrameInfo
from framewell.reading.lookup import Lookup, Match
from framewell.reading.records import damaged
from framewell.transport.http import CannotConnect, Reply, TimedOut, Untrusted
from framewell.transport.service import error_of, escape

READS_AGAIN = 2
_MIN_PATIENCE = 0.1
_FIRST_PATIENCE = 0.35
_crc_of_digest = re.compile(r"crc32c=:([^:]+):").search


def _fill(reply: Reply, view: memoryview) -> Iterator[memoryview]:
    """Read in slices: a failure loses little, and each is still in the CPU's cache for its CRC."""
    for start in range(0, len(view), MIB // 2):
        piece = view[start : start + MIB // 2]
        if reply.read_into(piece) < len(piece):
            raise Unavailable("A reply was cut short. Check the health of the service and its store.")
        yield piece


class Download:
    """Ranged reads of objects, for one operation."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._service = lookup.service
        self._renewed: tuple[str, str] = "", ""

    def _patience(self, stalls: int) -> float | None:
        """How long the store may be silent before the request is made again, on another connection."""
        options = self._service.options
        if not options.hedge or stalls > 1:
            return None
        seen = sorted(self._service.store_latencies.copy())
        usual = max(4 * seen[len(seen) * 9 // 10], _MIN_PATIENCE) if seen else _FIRST_PATIENCE
        return min(usual * (3 if stalls else 1), options.timeout)

    def _renew(self, info: FrameInfo) -> str:
        url = self._lookup.again(info)._url
        self._renewed = info.object_id, url
        return url

    def size_of(self, info: FrameInfo) -> int:
        """The size of the frame's whole object."""
        return int(self.read(info, 0, memoryview(bytearray(1))).rpartition("/")[2])

    def read_again(self, info: FrameInfo, view: memoryview) -> bool:
        """For a frame that failed its CRC, which the network may have changed. True once a read passes."""
        for _ in range(READS_AGAIN):
            self.read(info, info.offset, view, crc := RunningCrc(), cached=False)
            if crc.value == info.crc32c:
                return True
        return self.read_through_service(info, info.offset, view) is not None and crc32c(view) == info.crc32c

    def read_through_service(self, info: FrameInfo, offset: int, view: memoryview) -> str | None:
        """For an object that seems damaged, which the service may mend from its mirror. None if it fails."""
        path, backoff = f"{self._lookup.path}/objects/{escape(info.object_id)}", self._service.backoff()
        headers = {"Range": f"bytes={offset}-{offset + len(view) - 1}", "Cache-Control": "no-cache"}
        cuts = 0
        while cuts <= READS_AGAIN:
            try:
                with self._service.open("GET", path, headers=headers) as reply:
                    extent, cuts = self._check(reply, info, offset, len(view)), cuts + 1
                    deque(_fill(reply, view), 0)
                    return extent
            except Unavailable as error:
                backoff.pause(error)
            except (Damaged, NotFound):
                break
        return None

    def read(
        self,
        info: FrameInfo,
        offset: int,
        view: memoryview,
        crc: RunningCrc | None = None,
        *,
        cached: bool = True,
    ) -> str:
        """Fill `view` from `offset` of the frame's object, and feed `crc`. Returns the last Content-Range."""
        if info.elsewhere:
            (absent := HeldElsewhere()).add(info.object_id, info.timestamp.ns)
            raise Conflict(str(absent), 409)
        service = self._service
        object_id, url = self._renewed
        url = url if object_id == info.object_id else info._url
        backoff = service.backoff()
        done = stalls = refusals = 0
        while True:
            if service.proxied and service.is_store(url):
                url = self._renew(info)
            store = service.is_store(url)
            patience = self._patience(stalls) if store else None
            headers = {"Range": f"bytes={offset + done}-{offset + len(view) - 1}"}
            if not cached and not store:
                headers["Cache-Control"] = "no-cache"
            if info._etag:
                headers["If-Match"] = f'"{info._etag}"'
            try:
                began, first = time.monotonic(), done
                with service.connections.send("GET", url, headers, timeout=patience) as reply:
                    if store:
                        service.store_latencies.append(time.monotonic() - began)
                    extent = self._check(reply, info, offset + done, len(view) - done)
                    for piece in _fill(reply, view[done:]):
                        done += len(piece)
                        if crc:
                            crc.update(piece)
                        backoff.reset()
                    service.tuning.note_transfer(len(view) - first, time.monotonic() - began)
                    return extent
            except (CannotConnect, Untrusted) as error:
                if not (store and not service.proxied and service.fall_back()):
                    if not isinstance(error, Unavailable):
                        raise
                    backoff.pause(error)
            except Unavailable as error:
                if patience and isinstance(error, TimedOut):
                    stalls += 1
                    continue
                if store and error.status is None and backoff.failures >= 2:
                    service.fall_back()
                backoff.pause(error)
            except FramewellError as error:
                # The URL has expired, or its frame has been deleted: the service knows which.
                refusals += 1
                if refusals > 2 and isinstance(error, Damaged):
                    if mended := self.read_through_service(info, offset + done, view[done:]):
                        if crc:
                            crc.update(view[done:])
                        return mended
                    raise
                if refusals > 2 and not (
                    error.status == 403 and store and refusals == 3 and service.fall_back()
                ):
                    raise
                url = self._renew(info)

    @staticmethod
    def _check(reply: Reply, info: FrameInfo, offset: int, size: int) -> str:
        if reply.status >= 300 and reply.status not in (404, 412, 416):
            raise error_of(reply, "The store")
        extent = reply.header("Content-Range") or ""
        if reply.status == 200 and offset == 0 and reply.header("Content-Length") == str(size):
            return f"/{size}"
        if reply.status != 206 or not extent.startswith(f"bytes {offset}-{offset + size - 1}/"):
            raise Damaged(
                f"The object that holds the frame at {info.timestamp} is missing or has changed: "
                f"the store answered {reply.status} for {size} bytes at {offset}. Run `framewell scrub`."
            )
        return extent


def get_through_service(lookup: Lookup, timestamp: str, match: Match | None) -> Frame:
    """One frame in one request. After a cut, it asks for the rest."""
    service = lookup.service
    backoff = service.backoff()
    frame, etag, digest = None, "", None
    done = crc = mismatches = 0
    while True:
        resuming = {"Range": f"bytes={done}-", "If-Range": etag} if done and etag else None
        try:
            path = f"{lookup.path}/frames/{timestamp}"
            with service.open("GET", path, {"match": match}, headers=resuming) as reply:
                if frame is None or reply.status != 206:
                    frame, etag, done, crc = (
                        _unfilled(reply, service.buffers),
                        reply.header("ETag") or "",
                        0,
                        0,
                    )
                    digest = _crc_of_digest(reply.header("Repr-Digest") or "")
                for piece in _fill(reply, frame.data[done:]):
                    done, crc = done + len(piece), crc32c(piece, crc)
                    if reply.status == 206:
                        backoff.reset()
        except Unavailable as error:
            backoff.pause(error)
            continue
        if not digest or digest[1] == as_base64(crc):
            return frame
        if mismatches == READS_AGAIN:
            raise damaged(str(frame.timestamp))
        done, mismatches = 0, mismatches + 1


def _unfilled(reply: Reply, buffers: Buffers) -> Frame:
    timestamp, duration, size = map(reply.header, ("Frame-Timestamp", "Frame-Duration", "Content-Length"))
    if not (timestamp and duration and size):
        raise FramewellError("The reply lacks a frame's headers. Check that no proxy removes them.")
    keyframe = reply.header("Frame-Keyframe") != "false"
    return Frame(timestamp, duration, reply.header("Frame-Dts"), keyframe, False, buffers.take(int(size)))
