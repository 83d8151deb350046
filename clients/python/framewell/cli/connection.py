"""The options that say which service to use, and finding a flow in it."""

import functools
import logging
import re
from collections.abc import Callable
from typing import Any

import click

from framewell import Client, Flow, FlowNotFound
from framewell.media.origins import ambiguous_label
from framewell.model.containers import is_media_file

_is_id = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE).fullmatch
_FIRST_CONTACT_SECONDS = 1


class _Warnings(logging.Handler):
    """Shows the SDK's warnings, such as of a missing track."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"Warning: {record.getMessage()}", err=True)


_WARNINGS = _Warnings(logging.WARNING)


def with_client(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the connection options to a command, and pass it `client`."""

    @click.option(
        "--url", envvar="FRAMEWELL_URL", show_envvar=True, help="The service (default http://127.0.0.1:8080)."
    )
    @click.option("--token", envvar="FRAMEWELL_TOKEN", show_envvar=True, help="An access token.")
    @click.option(
        "--transfer",
        type=click.Choice(["auto", "direct", "proxy"]),
        default="auto",
        help="Whether bytes go straight to the store or through the service (default auto).",
    )
    @functools.wraps(command)
    def connected(*args: Any, url: str | None, token: str | None, transfer: Any, **kwargs: Any) -> Any:
        logging.getLogger("framewell").addHandler(_WARNINGS)
        store = kwargs.pop("direct_store", None)  # the option of a command that has it
        with Client(url, token=token, transfer=transfer, retry_for=120, store=store) as client:
            # A wrong address fails at once, while work that has begun rides out a restart.
            client._service.first_retry_for = _FIRST_CONTACT_SECONDS
            return command(*args, client=client, **kwargs)

    return connected


def find_flow(client: Client, name: str) -> Flow:
    """The flow with this id, or the only one with this label."""
    if _is_id(name):
        try:
            return client.flow(name.lower())
        except FlowNotFound:
            pass
    flows = client.flows(label=name)
    if not flows:
        raise FlowNotFound(f"No flow has the id or label {name!r}. `framewell ls` lists the flows.")
    if len(flows) > 1:
        raise click.ClickException(ambiguous_label(name, [flow.metadata for flow in flows]))
    return flows[0]


def find_deleted(client: Client, name: str) -> list[Flow]:
    """The deleted flows with this id or label that can still come back, latest first."""
    by_id = client.deleted_flows(id=name.lower()) if _is_id(name) else []
    return by_id or client.deleted_flows(label=name)


def find_even_deleted(client: Client, name: str) -> Flow:
    """`find_flow`, or else the last flow of that name to be deleted."""
    try:
        return find_flow(client, name)
    except FlowNotFound:
        if deleted := find_deleted(client, name):
            return deleted[0]
        raise FlowNotFound(
            f"No flow has the id or label {name!r}, nor has a deleted one that can still come back. "
            "`framewell ls` and `framewell ls --deleted` list them."
        ) from None


def main_track(flow: Flow) -> Flow:
    """For a multi flow with no frames of its own, its video stands for it, or else its first track."""
    if is_media_file(flow.metadata.get("container")):
        return flow
    return first_video(flow.tracks())


def first_video(tracks: list[Flow]) -> Flow:
    return min(tracks, key=lambda track: not track.format.endswith(":video"))
