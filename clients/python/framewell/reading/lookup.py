"""Asking the service where frames are."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from framewell.model.compact_lookup import CompactFrame, CompactReply
from framewell.model.errors import FrameNotFound
from framewell.model.frame import FrameInfo
from framewell.model.stream_format import DISCARD, KEYFRAME
from framewell.model.time import Time, TimeRange, Timestamp
from framewell.transport.service import Params, Service

Match = Literal["exact", "before", "after", "nearest"]
PAGE = 1000


def texts(timestamps: Iterable[Time]) -> list[str]:
    if isinstance(timestamps, str):
        raise TypeError(f"Give a list of timestamps, such as [{timestamps!r}], not one string.")
    return [str(Timestamp(timestamp)) for timestamp in timestamps]


def _info(reply: CompactReply, row: CompactFrame, hidden: bool = False) -> FrameInfo:
    stored, keyframe, discard = reply.objects[row.object], row.flags & KEYFRAME > 0, row.flags & DISCARD > 0
    return FrameInfo(
        *(row.timestamp, row.duration, row.size, stored.id, keyframe, row.crc32c, hidden or discard),
        *(row.offset, row.dts, stored.url, stored.etag, None, stored.elsewhere),
    )


def _groups(reply: CompactReply) -> list[list[FrameInfo] | None]:
    """Groups that begin alike share their descriptions."""
    runs = [[_info(reply, row, hidden=True) for row in run] for run in reply.runs]
    for run in runs:
        for info in run:
            info._needed_by = run[-1]._timestamp
    return [one and [*runs[one[1]][: one[2]], _info(reply, one[0])] for one in reply.found]


class Lookup:
    """Descriptions of one flow's frames, each with a signed URL."""

    def __init__(self, service: Service, flow_id: str, path: str) -> None:
        self.service = service
        self.flow_id = flow_id
        self.path = path

    def _signing(self) -> dict[str, object]:
        return {"presigned": True, "proxy": self.service.proxied or None}

    def _ask(self, question: dict[str, Any], shape: Any) -> Any:
        """A service of release 0.1.0 has no compact form, and answers in `shape`."""
        asked = {key: value for key, value in question.items() if value is not None}
        query = self._signing() | {"compact": True}
        reply = self.service.call("POST", f"{self.path}/frames/lookup", query, asked, shape | CompactReply)
        if not isinstance(reply, CompactReply):
            return reply
        return (
            _groups(reply) if "decodable" in asked else [one and _info(reply, one[0]) for one in reply.found]
        )

    def missing(self, where: str) -> FrameNotFound:
        return FrameNotFound(f"Flow {self.flow_id} has no frame {where}.", 404)

    def at(self, timestamps: list[str], match: Match | None) -> list[FrameInfo | None]:
        found: list[FrameInfo | None] = []
        for start in range(0, len(timestamps), PAGE):
            question = {"timestamps": timestamps[start : start + PAGE], "match": match}
            found += self._ask(question, list[FrameInfo | None])
        return found

    def all_at(self, timestamps: list[str], match: Match | None) -> list[FrameInfo]:
        found = self.at(timestamps, match)
        for timestamp, info in zip(timestamps, found, strict=True):
            if info is None:
                raise self.missing(f"at {timestamp}" + (f" (match={match})" if match else ""))
        return [info for info in found if info is not None]

    def nth(self, index: int) -> FrameInfo:
        info: FrameInfo | None = self._ask({"indexes": [index]}, list[FrameInfo | None])[0]
        if info is None:
            raise self.missing(f"with index {index}")
        return info

    def decodable(self, timestamps: list[str], match: Match | None) -> list[list[FrameInfo] | None]:
        found: list[list[FrameInfo] | None] = []
        step = PAGE // 10  # each answer may be a whole group of pictures
        for start in range(0, len(timestamps), step):
            question = {"timestamps": timestamps[start : start + step], "match": match, "decodable": True}
            found += self._ask(question, list[list[FrameInfo] | None])
        for needs in filter(None, found):
            if not needs[0]._needed_by:
                for info in needs:
                    info._needed_by = needs[-1]._timestamp
        return found

    def again(self, info: FrameInfo) -> FrameInfo:
        """A description with a new URL for the same object."""
        if info._needed_by:
            candidates = [*(self.decodable([info._needed_by], "exact")[0] or [])]
        else:
            candidates = [*filter(None, self.at([info._timestamp], "exact"))]
        for candidate in candidates:
            if candidate.object_id == info.object_id:
                return candidate
        raise self.missing(f"at {info._timestamp} any more: it was deleted during the read")

    def first_page(
        self, timerange: TimeRange, limit: int, reverse: bool = False
    ) -> tuple[list[FrameInfo], Params | None]:
        params = {"timerange": timerange, "limit": limit, "reverse_order": reverse or None, **self._signing()}
        return self.service.page(f"{self.path}/frames", params, list[FrameInfo])

    def later_pages(self, query: Params | None) -> Iterator[list[FrameInfo]]:
        params = query and {**query, "limit": PAGE, **self._signing()}
        return self.service.pages(f"{self.path}/frames", params, list[FrameInfo])
