"""Finding the flow whose past is meant, by a label that may have passed from one flow to another."""

from contextlib import suppress
from datetime import datetime

from framewell import Client, Flow, FlowNotFound
from framewell.cli.connection import find_deleted, find_even_deleted


def _namesakes(client: Client, name: str) -> list[Flow]:
    return [*client.flows(label=name), *find_deleted(client, name)]


def find_last_to_lose(client: Client, name: str, removal: str | None = None) -> Flow:
    """The one with the latest removal that can be undone, or with that `removal`."""
    losses: list[tuple[bool, datetime, Flow]] = []
    for flow in flows if len(flows := _namesakes(client, name)) > 1 else ():
        with suppress(FlowNotFound):
            pending = (one for one in flow.history() if not one.undone and removal in (None, one.id))
            # As in one flow, a removal by hand comes before retention's cuts.
            losses += [(one.id != "retention", one.time, flow) for one in pending]
    return max(losses, key=lambda loss: loss[:2])[2] if losses else find_even_deleted(client, name)


def find_as_of(client: Client, name: str, moment: datetime) -> Flow:
    """The one that existed at that time."""

    def existed(flow: Flow) -> bool:
        created, deleted = flow.metadata["created"], flow.metadata.get("deleted")
        return datetime.fromisoformat(created) <= moment and not (
            "undo_until" in flow.metadata and datetime.fromisoformat(str(deleted)) <= moment
        )

    found = list(filter(existed, _namesakes(client, name)))
    return found[0] if len(found) == 1 else find_even_deleted(client, name)
