"""Which documents a caller reaches, and what it may do to their classes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from framewell.model.projects import AUTH_CLASSES, classes_of
from framewell_service.errors import Forbidden


def with_classes(document: dict[str, Any], classes: Iterable[str]) -> dict[str, Any]:
    """With no classes, it has no tag for them."""
    if (wanted := frozenset(classes)) == classes_of(document):
        return document
    tags = {name: value for name, value in document.get("tags", {}).items() if name != AUTH_CLASSES}
    return document | {"tags": tags | ({AUTH_CLASSES: sorted(wanted)} if wanted else {})}


@dataclass(frozen=True, slots=True)
class Reach:
    classes: frozenset[str] | None
    """None reaches everything, and may change any class."""

    @property
    def is_limited(self) -> bool:
        return self.classes is not None

    def includes(self, classes: Iterable[str]) -> bool:
        return self.classes is None or not self.classes.isdisjoint(classes)

    def admits(self, document: Mapping[str, Any]) -> bool:
        return self.classes is None or self.includes(classes_of(document))

    def held(self, classes: frozenset[str]) -> frozenset[str]:
        return classes if self.classes is None else classes & self.classes

    def for_new(self, document: dict[str, Any]) -> dict[str, Any]:
        """With the caller's classes, or those of them that it names. A clip names all of its origin's."""
        if self.classes is None:
            return document
        named = classes_of(document)
        if named and not self.includes(named):
            raise Forbidden(
                f"The tag {AUTH_CLASSES} has none of this token's classes ({_listed(self.classes)}). "
                "Name one of those, or leave the tag out."
            )
        return with_classes(document, self.held(named) or self.classes)

    def for_replacement(self, old: Mapping[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        """A client that knows nothing of classes replaces all the tags, and must not lock itself out."""
        is_left_out = self.is_limited and AUTH_CLASSES not in new.get("tags", {})
        return with_classes(new, classes_of(old)) if is_left_out else new

    def check_change(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        if self.classes is None:
            return
        if others := (classes_of(old) ^ classes_of(new)) - self.classes:
            raise Forbidden(
                f"This token may add and remove only its own classes ({_listed(self.classes)}), and not "
                f"{_listed(others)}. Use a token that has those too, or one with no classes."
            )
        if not (self.admits(old) and self.admits(new)):
            raise Forbidden(
                f"Keep one of this token's classes in the tag {AUTH_CLASSES}, or it loses its reach."
            )

    def check_has_all(self, document: Mapping[str, Any], action: str) -> None:
        if others := classes_of(document) - self.held(classes_of(document)):
            raise Forbidden(
                f"{action} needs a token with all its classes, and this one lacks {_listed(others)}."
            )


EVERYTHING = Reach(None)


def _listed(classes: Iterable[str]) -> str:
    return ", ".join(sorted(classes))[:200]
