"""`framewell edit`."""

import contextlib
import json
from typing import Any

import click

from framewell import Client, FlowNotFound, NotFound, Source
from framewell.cli.connection import find_flow, with_client
from framewell.cli.retention import confirm_retention


@click.command()
@click.argument("name", metavar="FLOW")
@click.option("--label", help="Set the label. An empty one removes it.")
@click.option("--description", help="Set the description. An empty one removes it.")
@click.option("--tag", "tags", metavar="NAME=VALUE", multiple=True, help="Set a tag.")
@click.option("--remove-tag", "removed", metavar="NAME", multiple=True, help="Remove a tag.")
@click.option("--read-only/--writable", default=None, help="Refuse or allow writes and deletes.")
@click.option(
    "--source", "of_source", is_flag=True, help="Edit the flow's source. FLOW may be a source's id."
)
@click.option("--yes", "-y", is_flag=True, help="Do not ask before retention deletes footage at once.")
@with_client
def edit(
    name: str,
    tags: tuple[str, ...],
    removed: tuple[str, ...],
    read_only: bool | None,
    of_source: bool,
    yes: bool,
    client: Client,
    **texts: str | None,
) -> None:
    """Change a flow's or a source's metadata, and print all of it."""
    pairs = [tag.partition("=") for tag in tags]
    if not all(key and sign for key, sign, _ in pairs) or not all(removed):
        raise click.UsageError("Write --tag NAME=VALUE and --remove-tag NAME, with a name that is not empty.")
    if of_source and read_only is not None:
        raise click.UsageError("Only a flow can be read-only. Leave out --source.")
    entry: Any = _find_source(client, name) if of_source else find_flow(client, name)
    if not of_source:
        given = {key: value for key, _, value in pairs}
        confirm_retention(entry, given, unlocking=read_only is False, yes=yes)
    if read_only is False:
        entry.update(read_only=False)
    # Tags go first, so that a retention tag has the least time to act on a flow that was just unlocked.
    for key in removed:
        entry.delete_tag(key)
    for key, _, value in pairs:
        entry.set_tag(key, value)
    entry.update(**{field: text or None for field, text in texts.items() if text is not None})
    if read_only:
        entry.update(read_only=True)
    click.echo(json.dumps(entry.metadata, indent=2))


def _find_source(client: Client, name: str) -> Source:
    try:
        return client.source(find_flow(client, name).metadata["source_id"])
    except FlowNotFound:
        with contextlib.suppress(NotFound):
            return client.source(name)
        raise
