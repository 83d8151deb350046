"""The bytes of frames that an index names: from the disk cache, or by URLs that are renewed as needed."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from framewell import Client, Damaged, Flow, FrameInfo, FrameNotFound
from framewell.datasets.cache import PAGE, DiskCache
from framewell.datasets.index import Placed
from framewell.media._stored_headers import headers
from framewell.media.index_format import MOST_URLS, IndexedObject, Urls, WantedUrl
from framewell.model.buffers import Chunk
from framewell.model.crc import crc32c
from framewell.model.stream_format import HAS_CRC
from framewell.model.time import format_ns
from framewell.reading.fetch import Fetch
from framewell.reading.lookup import Lookup
from framewell.transport.service import escape

_MOST_KEPT_URLS = 8192
_USED_LIFETIME = 0.75

_Wanted = tuple[str, IndexedObject]
"""A flow's id, and one of its objects."""


class Fetcher:
    """Threads share it. It holds no lock, so a fork at any moment is safe."""

    def __init__(self, client: Client, cache: DiskCache | None) -> None:
        self._client, self._service, self._cache = client, client._service, cache
        self._urls: dict[_Wanted, tuple[float, tuple[str, str] | None]] = {}

    def prepare(self, reads: Iterable[tuple[str, Sequence[Placed]]]) -> None:
        """Ask in one request for the URLs that these reads will need."""
        if len(self._urls) > _MOST_KEPT_URLS:
            self._urls = {}
        cache, wanted = self._cache, dict[_Wanted, None]()
        for flow_id, frames in reads:
            for stored, some in _by_object(frames):
                is_cached = cache and all(cache.has(stored.name, page) for page in _pages(some))
                if not (is_cached or self._urls.get((flow_id, stored), (0,))[0] > time.monotonic()):
                    wanted[flow_id, stored] = None
        listed = list(wanted)
        for at in range(0, len(listed), MOST_URLS):
            self._sign(listed[at : at + MOST_URLS])

    def _sign(self, wanted: list[_Wanted]) -> list[tuple[str, str] | None]:
        asked = [WantedUrl(flow_id, stored.name, stored.size, stored.ticket) for flow_id, stored in wanted]
        query = {"proxy": self._service.proxied or None}
        reply: Urls = self._service.call("POST", "/frame-index/urls", query, asked, Urls)
        until = time.monotonic() + reply.expires_in * _USED_LIFETIME
        self._urls.update(
            (one, (until if url else 0, url)) for one, url in zip(wanted, reply.urls, strict=True)
        )
        return reply.urls

    def url_of(self, flow_id: str, stored: IndexedObject, *, renew: bool = False) -> tuple[str, str]:
        """With its ETag."""
        until, url = self._urls.get((flow_id, stored), (0, None))
        if renew or until <= time.monotonic():
            [url] = self._sign([(flow_id, stored)])
        if url is None:
            raise FrameNotFound(
                "Its frames are gone: they have been deleted since the data set was made, or its snapshot "
                "has been removed, or the token no longer reaches them.",
                404,
            )
        return url

    def read(self, flow_id: str, frames: Sequence[Placed]) -> list[Chunk]:
        """Each has passed its CRC."""
        lookup = _Renewing(self, self._client, flow_id, frames)
        # The store itself is read only for frames that come with their CRCs.
        if not (self._cache or self._service.direct_store) and (together := _read_together(lookup, frames)):
            return together
        found = self._read_cached(self._cache, lookup, frames) if self._cache else {}
        if rest := [frame for frame in dict.fromkeys(frames) if frame not in found]:
            fetched = Fetch(lookup).unordered([lookup.info(frame) for frame in rest])
            found.update(zip(rest, (frame.data for frame in fetched), strict=True))
        return [found[frame] for frame in frames]

    def header(self, flow_id: str, frame: Placed) -> bytes:
        """The index lacks one that was damaged when it was made. It may have been repaired since."""
        if frame.header:
            return frame.header
        flow = Flow(self._client, {"id": flow_id})
        flow._lookup = lookup = _Renewing(self, self._client, flow_id, [frame])
        return next(headers(flow, [lookup.info(frame)]))

    def _read_cached(
        self, cache: DiskCache, lookup: "_Renewing", frames: Sequence[Placed]
    ) -> dict[Placed, Chunk]:
        """Fills the cache too. Leaves out the frames that fail their CRC even then, and those with none."""
        found: dict[Placed, Chunk] = {}
        lacking: dict[tuple[IndexedObject, int], Placed] = {}
        for stored, some in _by_object([frame for frame in frames if frame.flags & HAS_CRC]):
            for page, neighbours in groupby(some, lambda frame: _pages([frame])):
                near = list(neighbours)
                start, end = min(f.offset for f in near), max(f.offset + f.size for f in near)
                pieces = (cache.read(stored.name, n, *_within(n, start, end)) or b"" for n in page)
                found |= (intact := _intact(near, b"".join(pieces), start))
                if len(intact) < len(set(near)):
                    lacking |= {(stored, n): near[0] for n in page}
        ranges = [(lookup.info(f), n * PAGE, min(PAGE, s.size - n * PAGE)) for (s, n), f in lacking.items()]
        try:
            pages = dict(zip(lacking, (data for [data] in Fetch(lookup).ranges(ranges)), strict=True))
        except Damaged:
            return found  # An object that is cut short may still have these frames.
        suspect: set[tuple[IndexedObject, int]] = set()
        for frame in (frame for frame in frames if frame.flags & HAS_CRC and frame not in found):
            own = [(frame.object, n) for n in _pages([frame])]
            data = b"".join(
                pages[key][slice(*_within(key[1], frame.offset, frame.offset + frame.size))] for key in own
            )
            found |= _intact([frame], data, frame.offset)
            suspect.update(() if frame in found else own)
        for (stored, number), page_data in pages.items():
            cache.drop(stored.name, number)
            if (stored, number) not in suspect:
                cache.put(stored.name, number, page_data)
        return found


class _Renewing(Lookup):
    """Gives a download new URLs by the index's own route."""

    def __init__(self, fetcher: Fetcher, client: Client, flow_id: str, frames: Sequence[Placed]) -> None:
        super().__init__(client._service, flow_id, f"/flows/{escape(flow_id)}")
        self._fetcher = fetcher
        self._objects = {frame.object.name: frame.object for frame in frames}
        self._urls: dict[str, tuple[str, str]] = {}

    def info(self, frame: Placed) -> FrameInfo:
        name, crc = frame.object.name, frame.crc if frame.flags & HAS_CRC else None
        info = FrameInfo(format_ns(frame.pts), "0:0", frame.size, name, crc32c=crc, offset=frame.offset)
        if name not in self._urls:
            self._urls[name] = self._fetcher.url_of(self.flow_id, frame.object)
        info._url, info._etag = self._urls[name]
        return info

    def again(self, info: FrameInfo) -> FrameInfo:
        url, _ = self._fetcher.url_of(self.flow_id, self._objects[info.object_id], renew=True)
        return replace(info, _url=url)


def _read_together(lookup: _Renewing, frames: Sequence[Placed]) -> list[Chunk] | None:
    """Neighbours in one object, as a GOP's frames are, fetched as one. None if they are not, or one fails."""
    first, start, end = frames[0], frames[0].offset, frames[0].offset
    for frame in frames:
        if frame.object is not first.object or frame.offset != end or not frame.flags & HAS_CRC:
            return None
        end += frame.size
    try:
        data = Fetch(lookup).one(replace(lookup.info(first), size=end - start, crc32c=None))
    except Damaged:
        return None  # Read one by one, the error names the frame.
    pieces: list[Chunk] = [data[frame.offset - start : frame.offset - start + frame.size] for frame in frames]
    return pieces if list(map(crc32c, pieces)) == [frame.crc for frame in frames] else None


def _by_object(frames: Sequence[Placed]) -> Iterator[tuple[IndexedObject, list[Placed]]]:
    return ((stored, list(some)) for stored, some in groupby(frames, lambda frame: frame.object))


def _pages(frames: Sequence[Placed]) -> list[int]:
    spans = {
        (frame.offset // PAGE, -(-(frame.offset + frame.size) // PAGE)) for frame in frames if frame.size
    }
    return sorted({page for span in spans for page in range(*span)})


def _within(page: int, start: int, end: int) -> tuple[int, int]:
    """A range of an object, as far as it lies in a page."""
    return max(start - page * PAGE, 0), min(end - page * PAGE, PAGE)


def _intact(frames: Iterable[Placed], data: bytes, start: int) -> dict[Placed, Chunk]:
    view = memoryview(data)
    pieces = ((frame, view[frame.offset - start :][: frame.size]) for frame in frames)
    return {
        frame: piece for frame, piece in pieces if len(piece) == frame.size and crc32c(piece) == frame.crc
    }
