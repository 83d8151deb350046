"""Telling a tree's movies and sequences from its other files, by their names."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from framewell.files.tags import name_text
from framewell.sequences.formats import is_movie, picture_type
from framewell.sequences.names import NumberedName
from framewell.trees.walk import Found

Stills = list[tuple[NumberedName, Found]]
"""The files of one sequence, by rising number."""


@dataclass
class Sorted:
    movies: list[Found] = field(default_factory=list)
    sequences: list[Stills] = field(default_factory=list)
    plain: list[Found] = field(default_factory=list)


def sort_files(files: Iterable[Found]) -> Sorted:
    found = Sorted()
    families: defaultdict[tuple[bytes, tuple[str, str]], dict[int, tuple[NumberedName, Found]]]
    families = defaultdict(dict)
    for file in files:
        folder, _, raw = file.path.rpartition(b"/")
        name = os.fsdecode(raw)
        # A hidden file, such as macOS's ._C0001.MP4, is only named like media.
        is_media = file.size and not name.startswith(".")
        numbered = is_media and picture_type(name) and name_text(name) == name and NumberedName.parse(name)
        if is_media and is_movie(name):
            found.movies.append(file)
        elif numbered and numbered.number not in (family := families[folder, numbered.family]):
            family[numbered.number] = numbered, file
        else:
            found.plain.append(file)
    for family in families.values():
        stills = [family[number] for number in sorted(family)]
        if len(stills) > 1:
            found.sequences.append(stills)
        else:
            found.plain.append(stills[0][1])
    return found
