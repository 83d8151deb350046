"""What a run needs from the place where its hosts are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from framewell_loadtest.fleet.experiment import Stage
from framewell_loadtest.fleet.mailbox import Mailbox
from framewell_loadtest.results import Fleet


@dataclass(frozen=True)
class Timeouts:
    """In seconds."""

    boot: float = 600
    silence: float = 90
    work: float = 900
    """To prepare a step, or to clear up after it."""
    lead: float = 4
    """Between the order to start and the start: time for every host to read it."""


class Site(Protocol):
    mailbox: Mailbox
    timeouts: Timeouts
    setting: str
    """The store and the link, in words."""
    ports: Mapping[str, int]
    """By role. 0 is any free port."""

    def provide(self, hosts: Mapping[str, str]) -> None:
        """Makes these the only hosts that run. The values are instance types."""

    def ended(self, host: str) -> str | None:
        """A host's output, if it is known to have ended."""

    def store(self) -> str:
        """The location for the next step's data. The service uses its store/, and load hosts its direct/."""

    def describe(self, stage: Stage) -> Fleet: ...
