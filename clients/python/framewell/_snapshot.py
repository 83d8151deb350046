"""A snapshot: many flows, as they were when it was taken."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from framewell._flow import Flow
from framewell.transport.service import escape

if TYPE_CHECKING:
    from framewell._client import Client


class Snapshot:
    """Get one from `Client.create_snapshot`, `Client.snapshot` or `Client.snapshots`.

    `metadata` says when it was `created`, and counts its `flows` (tracks too), `frames` and `bytes`.
    """

    def __init__(self, client: Client, metadata: dict[str, Any]) -> None:
        self.client = client
        self.metadata = metadata
        self.id: str = metadata["id"]
        self.label: str = metadata["label"]
        self._service = client._service
        self._path = f"/snapshots/{escape(self.id)}"

    def flows(self) -> list[Flow]:
        """Those that were chosen, in the order given, or else oldest first. A multi flow has its tracks.

        They read like any flow, and refuse writes. Each has an `id` of its own, beside its `original_id`.
        """
        pages = self._service.pages(f"{self._path}/flows", {})
        return [Flow(self.client, item) for page in pages for item in page]

    def flow(self, id: str) -> Flow:
        """A flow or a track as it was, by its original id."""
        return Flow(self.client, self._service.call("GET", f"{self._path}/flows/{escape(str(id))}"))

    def remove(self) -> None:
        """After its grace period, `gc` reclaims what only this snapshot kept."""
        self._service.call("DELETE", self._path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and (self.client.url, self.id) == (other.client.url, other.id)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Snapshot {self.label!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.client, self.metadata)
