"""Telling apart flows that have one label, by where and when they came in."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from framewell.media import _tags
from framewell.model.moments import local_text

_MOST_NAMED = 10


def ambiguous_label(label: str, documents: Sequence[Mapping[str, Any]]) -> str:
    """A message with a line for each flow."""
    lines = [f"{len(documents):,} flows have the label {label!r}. Give one of these ids:"]
    for document in documents[:_MOST_NAMED]:
        tags, created = document.get("tags") or {}, datetime.fromisoformat(document["created"])
        facts = [document["id"], f"stored {local_text(created)}"]
        facts += [
            f"{word} {tags[tag]!r}"
            for word, tag in (("reel", _tags.REEL), ("from", _tags.PATH))
            if tag in tags
        ]
        lines.append("  " + "  ".join(facts))
    if len(documents) > _MOST_NAMED:
        lines.append("`framewell ls --label` lists them all.")
    return "\n".join(lines)
