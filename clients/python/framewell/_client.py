"""The SDK's entry point."""

import os
import uuid
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, Self

from framewell._catalogue import Source, TagFilter, filters, format_urn, has_tags, without_tracks
from framewell._flow import Flow
from framewell._snapshot import Snapshot
from framewell.model.arrays import ArrayType
from framewell.model.errors import FlowNotFound, NotFound, WriteFailed
from framewell.model.rate import parse_rate
from framewell.model.time import TimeRange
from framewell.transport.service import Options, Params, Service, Transfer, escape
from framewell.transport.stores.direct import parse_store
from framewell.transport.tokens import TokenSource
from framewell.writing.writer import unfinished_writers


class Client:
    """A connection to a Framewell service. It may be shared between threads, forked and pickled.

    `url` and `token` default to FRAMEWELL_URL and FRAMEWELL_TOKEN. `token` may be a function that gives a
    fresh one: it is called for the first request, and whenever the service refuses the token.
    `transfer` says whether bytes go straight to the store or through the service.
    A request fails after `timeout` seconds of silence, and is tried again for `retry_for` seconds.
    `hedge` repeats a read that the store is unusually slow to answer.
    `part_size` and `concurrency` override the SDK's own choices.
    `store` is where this host sees the service's folder, or its rados://pool/namespace. Frames are then read
    straight from there and checked. What cannot be is asked of the service, with a warning.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: TokenSource | None = None,
        transfer: Transfer = "auto",
        timeout: float = 30.0,
        retry_for: float = 30.0,
        hedge: bool = True,
        part_size: int | None = None,
        concurrency: int | None = None,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        url = (url or os.environ.get("FRAMEWELL_URL") or "http://127.0.0.1:8080").rstrip("/")
        token = os.environ.get("FRAMEWELL_TOKEN") if token is None else token
        store = None if store is None else parse_store(store)
        self.__setstate__(
            Options(url, token, transfer, timeout, retry_for, hedge, part_size, concurrency, store)
        )

    def __getstate__(self) -> Options:
        return self._service.options

    def __setstate__(self, options: Options) -> None:
        self._service = Service(options)

    @property
    def url(self) -> str:
        return self._service.options.url

    def create_flow(
        self,
        /,
        *,
        id: str | None = None,
        label: str | None = None,
        rate: str | int | float | Fraction | None = None,
        dtype: Any = None,
        tracks: Mapping[str, Flow | str] | None = None,
        **fields: Any,
    ) -> Flow:
        """`fields` are `codec`, `width`, `height`, `container`, `tags`, or any other field of a TAMS flow.

        With a numpy `dtype`, each frame is an array of that type and of `shape`, by default one number.
        With `tracks`, it is a multi flow that collects those flows, each under its role.
        """
        if dtype is not None:
            if tracks is not None or format_urn(fields.get("format") or "data") != format_urn("data"):
                raise ValueError("Only a data flow has a dtype. Leave out tracks and format.")
            essence = {"data_type": ArrayType.of(dtype, fields.pop("shape", ())).urn}
            fields |= {"format": "data", "essence_parameters": fields.get("essence_parameters", {}) | essence}
        if tracks is not None:
            if not isinstance(tracks, Mapping):
                raise TypeError('tracks gives each flow a role, as in {"top": camera, "state": joints}.')
            members = [{"id": str(getattr(flow, "id", flow)), "role": role} for role, flow in tracks.items()]
            fields |= {"format": "multi", "flow_collection": members}
        # An id chosen here makes a retry safe.
        fields |= {"id": str(id or uuid.uuid4()), "label": label}
        fields["rate"] = None if rate is None else str(parse_rate(rate))
        fields["format"] = fields.get("format") and format_urn(fields["format"])
        given = {name: value for name, value in fields.items() if value is not None}
        return Flow(self, self._service.call("POST", "/flows", json=given))

    def flow(self, id: str) -> Flow:
        try:
            return Flow(self, self._service.call("GET", f"/flows/{escape(str(id))}"))
        except NotFound as error:
            if isinstance(error, FlowNotFound):
                raise
            raise FlowNotFound(f"{self.url} has no flow with the id {id!r}.", 404) from None

    def flows(
        self,
        *,
        label: str | None = None,
        tags: TagFilter | None = None,
        format: str | None = None,
        timerange: str | TimeRange | None = None,
        source_id: str | None = None,
    ) -> list[Flow]:
        """The flows that pass every filter. A tag's value may be a list of choices, or None for any."""
        query = filters(label, tags, format) | {"source_id": source_id}
        query["timerange"] = None if timerange is None else TimeRange.parse(timerange)
        pages = self._service.pages("/flows", query)
        return [Flow(self, item) for page in pages for item in page if has_tags(item, tags)]

    def find(
        self,
        text: str | None = None,
        *,
        reel: str | None = None,
        timecode: str | None = None,
        label: str | None = None,
        tags: TagFilter | None = None,
        format: str | None = None,
        limit: int | None = None,
    ) -> list[Flow]:
        """The footage that passes every filter, best match first. A movie comes once, without its tracks.

        Each word of `text` is sought in labels, descriptions, tags and paths. It and `reel` ignore case and
        accents. `timecode` is one, or a range such as `01:00:00:00-01:00:09:24`, that the flow must overlap.
        """
        query: Params | None = filters(label, tags, format) | {
            "search": text,
            "reel": reel,
            "timecode": timecode,
            "limit": limit or 1000,
        }
        found: dict[str, Flow] = {}
        while query is not None and (limit is None or len(found) < limit):
            page, query = self._service.page("/flows", query)
            found |= {item["id"]: Flow(self, item) for item in page if has_tags(item, tags)}
            found = {flow.id: flow for flow in without_tracks(list(found.values()))}
        return list(found.values())[:limit]

    def deleted_flows(self, *, id: str | None = None, label: str | None = None) -> list[Flow]:
        """Those that can still come back, latest first. Each has `undo`, `history` and `clip(as_of=)`.

        Their `metadata` also has `deleted`, `undo_until`, `frames`, `bytes` and `timerange`.
        """
        pages = self._service.pages("/deleted-flows", {"id": id, "label": label})
        found = [Flow(self, item) for page in pages for item in page]
        return sorted(found, key=lambda flow: flow.metadata["deleted"], reverse=True)

    def source(self, id: str) -> Source:
        return Source(self, self._service.call("GET", f"/sources/{escape(str(id))}"))

    def sources(
        self,
        *,
        label: str | None = None,
        tags: TagFilter | None = None,
        format: str | None = None,
        timerange: str | TimeRange | None = None,
    ) -> list[Source]:
        """As `flows`. A source is in `timerange` if one of its flows is."""
        pages = self._service.pages("/sources", filters(label, tags, format))
        sources = [Source(self, item) for page in pages for item in page if has_tags(item, tags)]
        if timerange is None:
            return sources
        present = {flow.metadata["source_id"] for flow in self.flows(timerange=timerange)}
        return [source for source in sources if source.id in present]

    def create_snapshot(
        self, label: str, *, tags: TagFilter | None = None, flows: Iterable[Flow | str] | None = None
    ) -> Snapshot:
        """Keep `flows`, or those with `tags`, or else all, as they are now, and their tracks too.

        Raises Conflict if a snapshot has the label already.
        """
        if isinstance(flows, str):
            raise TypeError("flows is a list of flows, or of their ids.")
        ids = None if flows is None else [str(getattr(flow, "id", flow)) for flow in flows]
        wanted = {name: v if v is None or isinstance(v, str) else list(v) for name, v in (tags or {}).items()}
        wish = {"label": label, "tags": wanted, "flows": ids}
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        # The service holds each request for a while, and answers with no body if it is still at work.
        while (taken := self._service.call("POST", "/snapshots", json=wish, headers=headers)) is None:
            pass
        return Snapshot(self, taken)

    def snapshot(self, label: str) -> Snapshot:
        for found in self.snapshots(label=label):
            return found
        raise NotFound(f"No snapshot has the label {label!r}. `framewell snapshot --list` lists them.", 404)

    def snapshots(self, *, label: str | None = None) -> list[Snapshot]:
        """Newest first."""
        pages = self._service.pages("/snapshots", {"label": label})
        return [Snapshot(self, item) for page in pages for item in page]

    def request(
        self, method: str, path: str, *, json: Any = None, params: Mapping[str, object] | None = None
    ) -> Any:
        """Call any JSON route of the service, with this client's token, retries and errors."""
        if not path.startswith("/"):
            raise ValueError(f"{path!r} is not a path of the service. Begin it with a slash.")
        # The key lets the service tell a retry from a second request, where nothing else would.
        headers = {"Idempotency-Key": str(uuid.uuid4())} if method == "POST" else None
        return self._service.call(method, path, params, json, headers=headers)

    def close(self) -> None:
        """Finish any writer that has frames to account for, and drop idle connections and buffers."""
        failures = []
        for writer in unfinished_writers(self._service):
            try:
                writer.close()
            except WriteFailed as error:
                failures += error.failures
        self._service.connections.close()
        self._service.buffers.release()
        if self._service.direct_store:
            self._service.direct_store.close()
        if failures:
            raise WriteFailed(failures)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Client {self.url}>"
