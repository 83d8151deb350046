"""The tags that a user gives to all that one command ingests."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framewell import Flow

_PLACEHOLDER = re.compile(r"\{(parent|name)\}")


def name_text(name: str) -> str:
    """A file's name as a label or a tag can hold it."""
    return name.encode(errors="replace").decode()


def tags_for(path: Path, tags: Mapping[str, str]) -> dict[str, str]:
    if not has_placeholders(tags):
        return dict(tags)
    names = {"parent": name_text(Path(os.path.abspath(path)).parent.name), "name": name_text(path.name)}  # noqa: PTH100
    return {tag: _PLACEHOLDER.sub(lambda found: names[found[1]], value) for tag, value in tags.items()}


def has_placeholders(tags: Mapping[str, str]) -> bool:
    return any(map(_PLACEHOLDER.search, tags.values()))


def add_tags(flow: Flow, tags: Mapping[str, Any]) -> None:
    if (merged := flow.tags | dict(tags)) != flow.tags:
        flow.update(tags=merged)
