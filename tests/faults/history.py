"""What the clients of a run asked and were told. A slot is a frame's number; a value, its bytes' hash."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec

Outcome = Literal["created", "repeated", "stored", "conflict", "unknown"]
"""201; 200; one of the two, in a batch; 409; a 503, or no answer."""
ACKNOWLEDGED = ("created", "repeated", "stored")
NEVER = 1e18
"""When a request ended, if its client gave up waiting."""


class Write(NamedTuple):
    flow: str
    slot: int
    value: str
    began: float
    ended: float
    outcome: Outcome


class Delete(NamedTuple):
    flow: str
    first: int
    stop: int
    began: float
    ended: float
    done: bool


class Read(NamedTuple):
    flow: str
    first: int
    stop: int
    began: float
    ended: float
    frames: list[tuple[int, str]]
    outcome: Literal["whole", "failed", "damaged"] = "whole"
    final: bool = False
    """Made after the loss of every process and all of Redis."""


class Follow(NamedTuple):
    """All that one follower got, over many connections, from the flow's start to after its last write."""

    flow: str
    frames: list[tuple[int, str]]


class Refusal(NamedTuple):
    """A reply that was no answer to the question."""

    request: str
    status: int
    body: str
    retry_after: bool
    began: float = 0
    ended: float = 0
    noisy: bool = False
    """The request took a relay that flips bits."""


@dataclass
class Loss:
    """From the moment that log entries were removed or garbled, to the end of the repair."""

    flow: str
    log: str
    began: float
    ended: float = NEVER


class Disaster(NamedTuple):
    """The primary was destroyed. Every later read is of the mirror."""

    level: float
    """The last lag that the service stated covered all that was acknowledged by this time."""
    time: float
    scrub: str = ""
    """What `scrub` said of the mirror, if it found fault."""


class Recovery(NamedTuple):
    """From the end of a fault of the network."""

    fault: str
    seconds: dict[str, float]
    """Until each activity worked again."""


@dataclass
class History:
    seed: int = 0
    writes: list[Write] = field(default_factory=list)
    deletes: list[Delete] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    follows: list[Follow] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    faults: list[tuple[float, str]] = field(default_factory=list)
    recoveries: list[Recovery] = field(default_factory=list)
    disaster: Disaster | None = None
    peak_memory: int = 0
    folds: int = 0
    pages_read: int = 0
    objects_reclaimed: int = 0
    log_files_reclaimed: int = 0

    def acknowledged(self):
        return len({(write.flow, write.slot) for write in self.writes[:] if write.outcome in ACKNOWLEDGED})

    def save(self, path):
        path.write_bytes(msgspec.json.encode(self))

    @staticmethod
    def load(path):
        return msgspec.json.decode(path.read_bytes(), type=History)
