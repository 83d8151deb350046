"""The steps of a join, in a form that a flow's tag can keep. Times are nanoseconds."""

import msgspec


class Cut(msgspec.Struct, frozen=True):
    """A track's media from exactly `start` to `end` is to be shown from `at`."""

    start: int
    end: int
    at: int


class Ending(msgspec.Struct, frozen=True):
    """A track's PCM from `start` to `old_end` is to become `samples`, which end with the picture."""

    start: int
    end: int
    old_end: int
    header: bytes
    samples: bytes
