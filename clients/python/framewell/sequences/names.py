"""File names that hold a frame number, and the patterns that stand for them."""

from __future__ import annotations

import re
from dataclasses import dataclass

_extension = re.compile(r"\.[0-9]*[A-Za-z][A-Za-z0-9]*\Z").search
# A minus is a sign only where it cannot be the separator: a.-002 is frame -2, and a-0002 is frame 2.
_last_number = re.compile(r"((?:(?<![^._])-)?(?<![0-9])[0-9]+)[^0-9]*\Z").search
_placeholders = re.compile(r"%(?:0?[0-9]{1,2})?d|#+|@+").finditer
_is_number = re.compile(r"-?[0-9]+").fullmatch


@dataclass(frozen=True, slots=True)
class NumberedName:
    prefix: str
    digits: str
    suffix: str

    @classmethod
    def parse(cls, name: str) -> NumberedName | None:
        """The last run of digits is the frame. Those of an extension, as in .jp2, do not count."""
        extension = _extension(name)
        match = _last_number(name[: extension.start()] if extension else name)
        return cls(name[: match.start(1)], match[1], name[match.end(1) :]) if match else None

    def __str__(self) -> str:
        return self.prefix + self.digits + self.suffix

    @property
    def number(self) -> int:
        return int(self.digits)

    @property
    def family(self) -> tuple[str, str]:
        """What all the names of one sequence share."""
        return self.prefix, self.suffix.lower()

    @property
    def pattern(self) -> Pattern:
        if self.number == 0 and self.digits.startswith("-"):
            return Pattern(self.prefix + "-", len(self.digits) - 1, self.suffix)
        return Pattern(self.prefix, len(self.digits), self.suffix)


@dataclass(frozen=True, slots=True)
class Pattern:
    """`width` counts a minus sign, as printf does. A lone # or @ has width 0, and matches any padding."""

    prefix: str
    width: int
    suffix: str

    @classmethod
    def parse(cls, name: str) -> Pattern | None:
        """The longest placeholder is the frame number. The rest is literal, as in take#2.%04d.dpx."""
        found = max(_placeholders(name), key=lambda match: (len(match[0]), match.start()), default=None)
        if found is None:
            return None
        text = found[0]
        width = int(text[1:-1] or 1) if text[0] == "%" else len(text) if len(text) > 1 else 0
        return cls(name[: found.start()], width, name[found.end() :])

    def __str__(self) -> str:
        placeholder = {0: "#", 1: "%d"}.get(self.width, f"%0{self.width}d")
        return self.prefix + placeholder + self.suffix

    def name(self, number: int) -> str:
        return self.prefix + str(number).zfill(self.width) + self.suffix

    def split(self, name: str) -> NumberedName | None:
        """The parts of a name that fits, whatever its padding and the case of its extension."""
        end = len(name) - len(self.suffix)
        digits = name[len(self.prefix) : end]
        if name.startswith(self.prefix) and name[end:].lower() == self.suffix.lower() and _is_number(digits):
            return NumberedName(self.prefix, digits, name[end:])
        return None

    def pads_like(self, name: NumberedName) -> bool:
        # Programs disagree on whether the sign counts towards the width.
        widths = (self.width, self.width + (name.number < 0))
        return self.width == 0 or any(name.digits == str(name.number).zfill(width) for width in widths)
