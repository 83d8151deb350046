"""What flows and sources have in common: an id, and TAMS metadata that can be edited."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from framewell.model.spelling import composed
from framewell.transport.service import escape

if TYPE_CHECKING:
    from framewell._client import Client

TagValue = str | Sequence[str]
TagFilter = Mapping[str, TagValue | None]


def format_urn(name: str) -> str:
    """`video` is short for `urn:x-nmos:format:video`."""
    return name if ":" in name else f"urn:x-{'tam' if name == 'image' else 'nmos'}:format:{name}"


def filters(label: str | None, tags: TagFilter | None, format: str | None) -> dict[str, object]:
    query: dict[str, object] = {"label": label, "format": format and format_urn(format)}
    for name, wanted in (tags or {}).items():
        values = [wanted] if isinstance(wanted, str) else wanted
        # TAMS cannot ask for a value that is empty or has a comma: `has_tags` filters the reply instead.
        if values and all(value and "," not in value for value in values):
            query[f"tag.{name}"] = ",".join(values)
        else:
            query[f"tag_exists.{name}"] = True
    return query


def has_tags(metadata: Mapping[str, Any], tags: TagFilter | None) -> bool:
    def as_set(value: TagValue) -> set[str]:
        return set(map(composed, [value] if isinstance(value, str) else value))

    held = metadata.get("tags") or {}
    return all(
        name in held and (wanted is None or as_set(wanted) & as_set(held[name]))
        for name, wanted in (tags or {}).items()
    )


class Entry:
    """`metadata` is the TAMS document as it was last seen. `refresh` reads it again."""

    _collection: ClassVar[str]

    def __init__(self, client: Client, metadata: dict[str, Any]) -> None:
        self.client = client
        self.metadata = metadata
        self.id: str = metadata["id"]
        self._service = client._service
        self._path = f"/{self._collection}/{escape(self.id)}"

    @property
    def label(self) -> str | None:
        return self.metadata.get("label")

    @property
    def format(self) -> str:
        return str(self.metadata["format"])

    @property
    def tags(self) -> dict[str, Any]:
        return dict(self.metadata.get("tags") or {})

    def refresh(self) -> None:
        self.metadata = self._service.call("GET", self._path)

    def set_tag(self, name: str, value: TagValue) -> None:
        self._service.call("PUT", f"{self._path}/tags/{escape(name)}", json=value)
        self.refresh()

    def delete_tag(self, name: str) -> None:
        self._service.call("DELETE", f"{self._path}/tags/{escape(name)}")
        self.refresh()

    def _set_field(self, name: str, value: object) -> None:
        self._service.call("DELETE" if value is None else "PUT", f"{self._path}/{name}", json=value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and (self.client.url, self._path) == (other.client.url, other._path)

    def __hash__(self) -> int:
        return hash(self._path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.label!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.client, self.metadata)


E = TypeVar("E", bound=Entry)


def without_tracks(flows: Sequence[E]) -> list[E]:
    """Less the tracks of those among them that are multi flows."""
    multis = {flow.id for flow in flows if flow.format.endswith(":multi")}
    return [
        flow
        for flow in flows
        if flow.id in multis or multis.isdisjoint(flow.metadata.get("collected_by", ()))
    ]


class Source(Entry):
    """The content that one or more flows represent."""

    _collection = "sources"

    def update(self, /, **fields: str | None) -> None:
        """Set `label` or `description`. None removes it."""
        if unknown := fields.keys() - {"label", "description"}:
            raise TypeError(f"A source has a label and a description to update, but no {min(unknown)}.")
        for name, value in fields.items():
            self._set_field(name, value)
        self.refresh()
