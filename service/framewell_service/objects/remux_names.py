"""Names for what is remuxed from a stock segment's object. `remuxing` makes and reads it."""

from typing import NamedTuple

from framewell_service.keys import spread

_MARK = "~"


def remux_key(object_name: str) -> str:
    return spread(f"remux.{object_name}")


def is_remuxed(name: str) -> bool:
    return _MARK in name


class RemuxName(NamedTuple):
    """That of one track's object. It says all that any process needs to make the same bytes again."""

    source: str
    prefix: str
    """The object that is read before `source`, for its parameters. Empty if there is none."""
    track: str
    crc: str

    def __str__(self) -> str:
        return _MARK.join(self)

    @staticmethod
    def parse(name: str) -> "RemuxName":
        return RemuxName(*name.split(_MARK))
