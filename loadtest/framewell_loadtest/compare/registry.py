"""Finds the rows, and picks those that were asked for."""

import importlib
import pkgutil
from collections.abc import Sequence
from fnmatch import fnmatchcase

from framewell_loadtest.compare import rows
from framewell_loadtest.compare.row import Row

_FIRST = ("s3", "folder", "frame", "memory", "rados", "link", "tuning", "scale")


def all_rows() -> list[Row]:
    names = [module.name for module in pkgutil.iter_modules(rows.__path__) if module.name[0] != "_"]
    found: list[Row] = [
        row for name in names for row in importlib.import_module(f"{rows.__name__}.{name}").ROWS
    ]
    groups = list(dict.fromkeys([*_FIRST, *(row.group for row in found)]))
    return sorted(found, key=lambda row: groups.index(row.group))


def select(wanted: Sequence[str]) -> list[Row]:
    """Each of `wanted` is a row's name, a group, or a pattern such as `s3-read-*`. None means all."""
    every = all_rows()
    chosen = set()
    for pattern in wanted or ["*"]:
        matches = {row.name for row in every if row.group == pattern or fnmatchcase(row.name, pattern)}
        if not matches:
            groups = ", ".join(dict.fromkeys(row.group for row in every))
            raise ValueError(
                f"{pattern!r} is not a row or a group. The groups are {groups}; --list names the rows."
            )
        chosen |= matches
    return [row for row in every if row.name in chosen]
