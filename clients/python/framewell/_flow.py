"""A flow: one timeline of frames."""

from __future__ import annotations

import importlib
import itertools
import math
import operator
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, cast

from framewell import _editing, _history
from framewell._flow_entry import FlowEntry
from framewell.model import stream_format
from framewell.model.arrays import ArrayType
from framewell.model.buffers import KIB, MIB, BytesLike, byte_view
from framewell.model.crc import ObjectCrc, crc32c, digest_header
from framewell.model.errors import FlowNotFound
from framewell.model.frame import Frame, FrameInfo
from framewell.model.rate import frame_start_ns, nearest_frame, required_rate
from framewell.model.removal import Removal, Undone
from framewell.model.time import Time, TimeRange, Timestamp, to_ns
from framewell.model.tree import TREE
from framewell.model.units import parse_duration
from framewell.reading import streaming
from framewell.reading.download import get_through_service
from framewell.reading.fetch import Fetch
from framewell.reading.follower import Follower
from framewell.reading.lookup import PAGE, Match, texts
from framewell.reading.reader import Batches, Reader
from framewell.transport.tracing import span
from framewell.writing.commit import commit
from framewell.writing.upload import NewObject, Uploads, describe
from framewell.writing.writer import Writer

if TYPE_CHECKING:
    import av
    from numpy.typing import NDArray

LinkKind = Literal["file", "hls", "viewer", "original"]

_TINY = 16 * KIB
"""Below this, a frame's description costs more than its passage through the service."""
_SMALL = 256 * KIB
"""Below this, a second round trip costs more than a frame's passage through the service."""
_LARGE = 4 * MIB
"""From this size, parallel requests pay."""
_FIRST_PAGE = 128
_MAX_STREAMS = 32


class Flow(FlowEntry):
    """Get one from `Client.create_flow`, `Client.flow` or `Client.flows`."""

    _last_size: int | None = None
    """Of the frame that `get` last returned."""

    # Metadata

    def update(self, /, **fields: Any) -> None:
        """Set TAMS fields, such as `label`. None removes one. `tags` replaces all the tags.

        On a multi flow, `read_only` and `status` are set on its tracks too.
        """
        _editing.update(self, fields)

    def tracks(self) -> list[Flow]:
        """The flows that a multi flow collects. Any other flow is its own only track.

        A track that no longer exists is left out, and named in a warning to the logger `framewell`.
        """
        return [track for track in self._members() if track] or [self]

    def track(self, role: str) -> Flow:
        """The first track of a multi flow that has this role, such as "video" or "audio" for a movie."""
        members = self.metadata.get("flow_collection", ()) if self.format.endswith(":multi") else ()
        for member in members:
            if member.get("role") == role:
                return self.client.flow(member["id"])
        roles = ", ".join(repr(member["role"]) for member in members if "role" in member)
        cure = f"Its roles are {roles}." if roles else "It has no tracks with roles."
        raise FlowNotFound(f"Flow {self.id} has no track with the role {role!r}. {cure}", 404)

    def frame_count(self) -> int:
        return self.summary().frames

    def timestamp_of(self, number: int) -> Timestamp:
        """When frame `number` starts, at the flow's rate."""
        return Timestamp.from_ns(frame_start_ns(operator.index(number), required_rate(self.rate, self.id)))

    def number_of(self, timestamp: Time) -> int:
        """The frame number whose start is nearest."""
        return nearest_frame(to_ns(timestamp), required_rate(self.rate, self.id))

    # Writing

    @property
    def _packed(self) -> bool:
        return bool(self.metadata.get("container", stream_format.MEDIA_TYPE) == stream_format.MEDIA_TYPE)

    def _encoded(self, data: BytesLike) -> BytesLike:
        array_type = ArrayType.stated_in(self.metadata)
        return array_type.encode(data) if array_type else data

    def _puts_directly(self, size: int) -> bool:
        service = self._service
        if service.options.transfer != "auto" or service.proxied or size < _LARGE:
            return service.options.transfer == "direct"
        return bool(self._summary()["direct"] if service.signs_for_store is None else service.signs_for_store)

    def put(
        self,
        timestamp: Time,
        data: BytesLike,
        *,
        duration: str | Timestamp | None = None,
        keyframe: bool = True,
        dts: Time | None = None,
    ) -> None:
        """Store one frame durably. A repeat is harmless; other bytes at that time raise Conflict."""
        view = byte_view(self._encoded(data))
        row, _ = describe(timestamp, len(view), 0, duration, keyframe, dts)
        with span("framewell.put", None, flow=self.id):
            if self._puts_directly(len(view)):
                new, measured = NewObject.for_frames(self._packed), ObjectCrc(view)
                new.add(
                    *describe(timestamp, len(view), measured.value, duration, keyframe, dts), view, measured
                )
                new.finish()
                object_id = Uploads(self._service, self._path).send(new, alone=True)
                if failures := commit(self._service, self._path, {object_id: new}):
                    raise failures[0].error
                return
            params = {"duration": row.duration, "keyframe": None if keyframe else False, "dts": row.dts}
            headers = {"Content-Digest": digest_header(crc32c(view))}
            self._service.exchange("PUT", f"{self._path}/frames/{row.timestamp}", params, [view], headers)

    def writer(self, *, pack_size: int | None = None, pack_delay: float | None = None) -> Writer:
        """Small frames share an object, until it has `pack_size` bytes or is `pack_delay` seconds old.

        By default that is 0.1 s, or 2 s on S3 while nobody follows the flow.
        """
        array_type = ArrayType.stated_in(self.metadata)
        return Writer(self._service, self._path, self._packed, pack_size, pack_delay, array_type=array_type)

    def delete(self, timerange: str | TimeRange) -> None:
        """Remove the frames that lie wholly inside `timerange`. A multi flow's are in its tracks."""
        _editing.delete(self, TimeRange.parse(timerange))

    def destroy(self) -> None:
        """Remove the flow and all its frames. Its clips, and the tracks that it collects, stay.

        A tree takes its movies and sequences with it, and their tracks.
        """
        if TREE in self.tags:
            _editing.destroy_tree(self)
        else:
            _editing.destroy(self)

    def history(self, *, limit: int = 100) -> list[Removal]:
        """The latest removals from this flow and its tracks, newest first, until `gc` collects them."""
        return _history.history(self, limit)

    def undo(self, removal: str | None = None, *, drop_retention: bool = False) -> Undone:
        """Put back what the last removal took, or the one with this id: frames, or the flow and its tracks.

        Frames that were written since stay. If retention would at once delete it all again, this raises
        Conflict, unless `drop_retention` lets it remove the retention tags.
        """
        return _history.undo(self, removal, drop_retention)

    def clip(
        self,
        timerange: str | TimeRange = "_",
        *,
        label: str | None = None,
        as_of: _history.Moment | None = None,
    ) -> Flow:
        """A new flow with the frames that overlap `timerange`, at the same times. No media is copied.

        With `as_of`, they are the frames that this flow had at that time, even if it has been deleted since.
        """
        moment = None if as_of is None else _history.moment_text(as_of)
        return cast(Flow, _editing.clip(self, TimeRange.parse(timerange), label, moment))

    def append(self, other: Flow, timerange: str | TimeRange = "_") -> TimeRange:
        """Place a range of `other` after this flow's last frame, and say where.

        Ingested sound is cut where the pictures are. No media is copied but the PCM at a cut.
        If it fails half-way, the same call again completes it.
        """
        return _editing.append(self, other, TimeRange.parse(timerange))

    # Reading

    def get(self, timestamp: Time, *, match: Match | None = None) -> Frame:
        """The frame that covers `timestamp`. With `match`, start times are compared instead."""
        service, text = self._service, str(Timestamp(timestamp))
        # A flow's frames tend to be alike, so the last one's size chooses the route for the next.
        small = _LARGE if service.signs_for_store is False and not service.direct_store else _SMALL
        one_trip = (
            service.options.transfer == "auto" and self._last_size is not None and self._last_size < small
        )
        with span("framewell.get", None, flow=self.id):
            if service.proxied or one_trip:
                frame = get_through_service(self._lookup, text, match)
            else:
                found = self._lookup.all_at([text], match)
                service.signs_for_store = service.is_store(found[0]._url)
                [frame] = Fetch(self._lookup).unordered(found)
        self._last_size = len(frame.data)
        return frame

    def nth(self, index: int) -> Frame:
        """The frame at `index` in time order, counting from 0 and passing over holes. -1 is the last."""
        with span("framewell.nth", None, flow=self.id):
            return Fetch(self._lookup).unordered([self._lookup.nth(operator.index(index))])[0]

    def get_many(self, timestamps: Iterable[Time], *, match: Match | None = None) -> list[Frame]:
        """`get` for each timestamp, in parallel, in the order asked."""
        with span("framewell.get_many", None, flow=self.id):
            return Fetch(self._lookup).unordered(self._lookup.all_at(texts(timestamps), match))

    def read(self, timerange: str | TimeRange = "_", *, decodable: bool = False) -> Reader[Frame]:
        """The frames that overlap `timerange`, in time order.

        `decodable` gives decode order, and adds the frames that decoding needs, flagged `discard`.
        """
        wanted = TimeRange.parse(timerange)
        return Reader(streaming.in_decode_order(self._lookup, wanted) if decodable else self._read(wanted))

    def _read(self, timerange: TimeRange) -> Batches[Frame]:
        fetch = Fetch(self._lookup)  # now, since a player's clock is already running
        first, more = self._lookup.first_page(timerange, _FIRST_PAGE)
        # One stream costs least for small frames. Large ones need several connections, on either route.
        smallest = _LARGE if self._service.proxied else _TINY
        small = sum(info.size for info in first) < smallest * len(first)
        # A stream keeps its connection until the user has read it all, so a client has only so many.
        streams = self._service.range_streams
        if small and self._service.options.transfer != "direct" and len(streams) < _MAX_STREAMS:
            batches = streaming.in_time_order(self._lookup, timerange)
            streams.add(batches)
            yield from batches
        else:
            pages = itertools.chain([first], self._lookup.later_pages(more))
            yield from fetch.those_here(itertools.chain.from_iterable(pages))

    def follow(self, timerange: str | TimeRange | None = None, *, cursor: str | None = None) -> Follower:
        """The frames in `timerange`, then new ones as they are committed, each exactly once.

        With no timerange, it gives the frames committed after this call. With an earlier follower's `cursor`,
        it carries on where that was. Close it to stop.
        """
        return Follower(self._lookup, None if timerange is None else TimeRange.parse(timerange), cursor)

    def frames(self, timerange: str | TimeRange = "_", *, reverse: bool = False) -> Reader[FrameInfo]:
        """Descriptions of the frames that overlap `timerange`, without their bytes."""
        wanted = TimeRange.parse(timerange)

        def pages() -> Batches[FrameInfo]:
            first, more = self._lookup.first_page(wanted, PAGE, reverse)
            yield first
            yield from self._lookup.later_pages(more)

        return Reader(pages())

    def lookup(self, timestamps: Iterable[Time], *, match: Match | None = None) -> list[FrameInfo | None]:
        """A description for each timestamp, or None where there is no frame."""
        return self._lookup.at(texts(timestamps), match)

    def lookup_decodable(
        self, timestamps: Iterable[Time], *, match: Match | None = None
    ) -> list[list[FrameInfo] | None]:
        """For each timestamp, the frames that decoding it needs, in decode order."""
        return self._lookup.decodable(texts(timestamps), match)

    def fetch(self, frames: Iterable[FrameInfo]) -> Reader[Frame]:
        """The frames that these descriptions stand for, in the order given."""
        return Reader(Fetch(self._lookup).frames(frames))

    def fetch_ranges(self, ranges: Iterable[tuple[FrameInfo, int, int | None]]) -> Reader[memoryview]:
        """For each (frame, offset, size), those bytes of the frame's object. No size means to its end."""
        return Reader(Fetch(self._lookup).ranges(ranges))

    def url(
        self,
        timerange: str | TimeRange = "_",
        *,
        kind: LinkKind = "file",
        expires: str | float | timedelta | None = None,
    ) -> str:
        """A link that needs no token, and opens `timerange` of this flow and its tracks, and nothing else.

        It `expires` after a text such as "12h", a number of seconds or a `timedelta`: by default, a day.
        """
        if isinstance(expires, str):
            expires = parse_duration(expires)
        elif isinstance(expires, timedelta):
            expires = expires.total_seconds()
        if expires is not None and not 0 < expires < math.inf:
            raise ValueError("A link must last for some time. Give one such as 90s, 12h or 7d.")
        body = {"timerange": str(TimeRange.parse(timerange)), "as": kind, "expires_in": expires}
        return str(self._service.call("POST", f"{self._path}/links", json=body)["url"])

    def array(self, timestamp: Time, *, match: Match | None = None) -> NDArray[Any]:
        """`get`, for a flow that was created with a `dtype`."""
        return self._array_type().decode([self.get(timestamp, match=match).data])[0, ...]

    def arrays(self, timerange: str | TimeRange = "_") -> NDArray[Any]:
        """`read`, for a flow that was created with a `dtype`: one array, with a row for each frame."""
        return self._array_type().decode([frame.data for frame in self.read(timerange)])

    def _array_type(self) -> ArrayType:
        if array_type := ArrayType.stated_in(self.metadata):
            return array_type
        raise ValueError(
            f"Flow {self.id} was not created with a dtype, so it has no arrays. `get` gives bytes."
        )

    def picture(self, timestamp: Time) -> av.VideoFrame:
        """The decoded picture at `timestamp`, for a flow of ingested media."""
        with self.pictures([timestamp]) as pictures:
            return next(pictures)

    def pictures(self, timestamps: Iterable[Time]) -> Reader[av.VideoFrame]:
        """`picture` for each timestamp, in the order asked."""
        asked = [Timestamp(text) for text in texts(timestamps)]

        def decoded() -> Batches[av.VideoFrame]:
            # Imported here, since av is slow to load, and the media package is built on this one.
            for picture in importlib.import_module("framewell.media.pictures").pictures(self, asked):
                yield [picture]

        return Reader(decoded())


def tracks_at(tracks: list[Flow], timestamps: list[str | Timestamp]) -> list[Flow]:
    """For each time, the first track with a frame there, or else the first. A recording's take turns."""
    found = [track.lookup(timestamps) for track in tracks] if len(tracks) > 1 else []
    return [
        next((track for track, frames in zip(tracks, found, strict=False) if frames[n]), tracks[0])
        for n in range(len(timestamps))
    ]
