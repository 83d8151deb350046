"""A movie as one file: its original while that holds all of it, and otherwise its tracks, muxed."""

import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from framewell import Client, Flow, FlowNotFound, FramewellError, Unavailable
from framewell.media.export.movie import movie_suffix, open_movie
from framewell.mount.blocks import cuts
from framewell.mount.dates import changed_ns
from framewell.mount.listing import ingested_suffix
from framewell.mount.names import Shown
from framewell.mount.nodes import Block, File
from framewell.mount.original import Original, find_holder, open_original

_KEPT_OPEN = 4
_MOST_REMUXED_FOR_STAT = 32 << 20
"""A stock TAMS client's movie has a size only once all of it is remuxed. `ls -l` must not cost that."""
_ESTIMATE_MARGIN = 1.125
"""For the file's index. A program that believes too large a size meets the file's end, and has every byte."""


@dataclass(frozen=True, slots=True)
class Described:
    suffix: str
    size: int | None
    modified_ns: int
    is_exact: bool = True


def describe(client: Client, shown: Shown) -> Described:
    """What `stat` needs, with no media read and no list of frames.

    A movie that cannot be a file, such as an empty one, has no size. Opening it gives the reason.
    """
    flow, suffix = Flow(client, {"id": shown.id}), shown.muxed_suffix
    try:
        if original := _whole_original(find_holder(flow)):
            return Described(shown.original_suffix, original.size, original.modified_ns)
        if shown.is_stock:
            stock = client.flow(shown.id)
            stored = sum(one.summary().bytes for one in {stock, *stock.tracks()})
            if stored > _MOST_REMUXED_FOR_STAT:
                estimate = int(stored * _ESTIMATE_MARGIN)
                return Described(movie_suffix(stock) or suffix, estimate, shown.changed_ns, is_exact=False)
        if (size := _muxed_size(flow, suffix)) is None:
            # The listing has only a guess at the codecs of a stock TAMS client's segments.
            suffix = movie_suffix(client.flow(shown.id)) or suffix
            size = None if suffix == shown.muxed_suffix else _muxed_size(flow, suffix)
    except Unavailable:
        raise
    except FramewellError:
        size = None
    return Described(suffix, size, shown.changed_ns, is_exact=size is not None)


def _muxed_size(flow: Flow, suffix: str) -> int | None:
    try:
        _, reply = flow._service.exchange("HEAD", f"{flow._path}/file{suffix}")
    except Unavailable:
        raise
    except FramewellError:
        return None
    return int(reply.header("Content-Length") or 0)


def _whole_original(holder: Flow | None) -> Original | None:
    """None if its tracks have more frames than it, as after an `append`, or do not have them all yet."""
    if not (original := holder and open_original(holder)):
        return None
    try:
        counts = {id: Flow(holder.client, {"id": id}).frame_count() for id in original.frames}
    except FlowNotFound:
        return None
    return original if counts == original.frames else None


class Movies:
    """Opens each as it is now. Programs open a movie several times over, so the last few are kept."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._opened: OrderedDict[tuple[object, ...], File] = OrderedDict()
        self._lock = threading.Lock()

    def open(self, flow_id: str, suffix: str) -> File:
        flow = self._client.flow(flow_id)
        holder = find_holder(flow) if suffix == ingested_suffix(flow.tags) else None
        documents = [one.metadata for one in (flow, *flow.tracks(), holder) if one]
        version = flow_id, suffix, *map(changed_ns, documents)
        file = self._opened.get(version) or _whole_original(holder)
        file = file or _Muxed(flow, suffix, max(map(changed_ns, documents)))
        with self._lock:
            self._opened[version] = file
            self._opened.move_to_end(version)
            if len(self._opened) > _KEPT_OPEN:
                self._opened.popitem(last=False)
        return file


class _Muxed(File):
    def __init__(self, flow: Flow, suffix: str, modified_ns: int) -> None:
        self._movie = open_movie(flow, suffix)
        self._name = flow.id, suffix, self._movie.digest
        self.size, self.modified_ns = self._movie.size, modified_ns

    def blocks(self, offset: int) -> Iterator[Block]:
        for start, end in cuts(self._movie.into_frame, self.size, offset):
            yield Block((self._name, start, end), start, end, partial(self._load, start, end))

    def _load(self, start: int, end: int) -> memoryview:
        return memoryview(bytearray().join(self._movie.read(start, end)))
