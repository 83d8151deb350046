"""What a worker and its child say to each other. Each message is a length, and then that many bytes.

The worker sends a `Call`, the data in any number of messages, and an empty one. The child sends a `Reply`.
Nothing is pickled, so a child that a file has subverted cannot run code in the worker.
"""

import struct

import msgspec

LENGTH = struct.Struct("<Q")


class Call(msgspec.Struct, array_like=True):
    function: str
    """As `module:name`."""
    arguments: list[object] | None
    """None only imports the function."""


class Result(msgspec.Struct, array_like=True, tag=True):
    value: msgspec.Raw


class Refusal(msgspec.Struct, array_like=True, tag=True):
    """The data is at fault."""

    cause: str


class OutOfMemory(msgspec.Struct, array_like=True, tag=True):
    pass


class Bug(msgspec.Struct, array_like=True, tag=True):
    traceback: str


Reply = Result | Refusal | OutOfMemory | Bug
