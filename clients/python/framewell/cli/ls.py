"""`framewell ls`."""

import json
from datetime import datetime
from typing import Any

import click

from framewell import Client, Flow, FlowNotFound, FlowSummary, Source, TimeRange
from framewell._catalogue import has_tags
from framewell.cli.connection import find_flow, with_client
from framewell.cli.ranges import Selection, with_range
from framewell.cli.report import FRAME_HEADINGS, frame_fields, frame_line, print_table, size_text
from framewell.model.moments import local_text
from framewell.sequences.layout import Layout
from framewell.transport.workers import Lanes


@click.command()
@click.argument("name", metavar="[FLOW]", required=False)
@click.option("--label", help="Only flows with this label.")
@click.option("--tag", "tags", metavar="NAME[=VALUE]", multiple=True, help="Only flows with this tag.")
@click.option(
    "--format",
    type=click.Choice(["video", "audio", "image", "data", "multi"]),
    help="Only flows of this format.",
)
@click.option("--source", metavar="ID", help="Only the flows of this source.")
@click.option("--sources", is_flag=True, help="List sources, not flows.")
@click.option("--deleted", is_flag=True, help="List the deleted flows that undo can bring back.")
@with_range
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@with_client
def ls(
    name: str | None,
    label: str | None,
    tags: tuple[str, ...],
    format: str | None,
    source: str | None,
    sources: bool,
    deleted: bool,
    selection: Selection,
    as_json: bool,
    client: Client,
) -> None:
    """List flows, or the frames of one.

    A range keeps the flows, or the frames, that overlap it. A multi flow lists its tracks.
    """
    wanted_tags = {key: value if sign else None for key, sign, value in (t.partition("=") for t in tags)}
    if deleted:
        if name is not None or source or sources or selection.given:
            raise click.UsageError("With --deleted, the filters are --label, --tag and --format.")
        flows = [flow for flow in client.deleted_flows(label=label) if format in (None, _kind(flow))]
        _list_deleted([flow for flow in flows if has_tags(flow.metadata, wanted_tags)], as_json)
        return
    if name is not None:
        if label is not None or tags or format or source or sources:
            raise click.UsageError("With a FLOW, ls lists its frames, and the only filter is a range.")
        flow = find_flow(client, name)
        if (tracks := flow.tracks()) == [flow]:
            _list_frames(flow, selection.resolve(flow), as_json)
        else:
            _list_flows(tracks, as_json)
        return
    if selection.frames is not None or selection.timecode is not None:
        raise click.UsageError("Frame numbers and timecode belong to one flow. Give a FLOW, or --timerange.")
    if sources and source:
        raise click.UsageError("--source lists a source's flows, and --sources lists sources. Give one.")
    wanted: dict[str, Any] = {"label": label, "format": format, "timerange": selection.timerange}
    wanted["tags"] = wanted_tags
    if sources:
        _list_sources(client.sources(**wanted), as_json)
    else:
        _list_flows(client.flows(source_id=source, **wanted), as_json)


def _summary(flow: Flow) -> FlowSummary | None:
    try:
        return flow.summary()
    except FlowNotFound:  # deleted since it was listed
        return None


def _list_flows(flows: list[Flow], as_json: bool) -> None:
    lanes = Lanes(lambda: 8)
    asked = [(flow, lanes.submit(_summary, flow)) for flow in flows]
    found = [(flow, held) for flow, summary in asked if (held := summary.result())]
    if as_json:
        documents = [
            flow.metadata | {"frames": held.frames, "bytes": held.bytes, "timerange": str(held.timerange)}
            for flow, held in found
        ]
        click.echo(json.dumps(documents))
    elif found:
        headings = "ID", "LABEL", "FORMAT", "RATE", "FRAMES", "SIZE", "TIMERANGE"
        print_table(
            headings, ((flow.id, flow.label, _kind(flow), *_content(flow, held)) for flow, held in found)
        )
    else:
        click.echo("No flows.", err=True)


def _list_deleted(flows: list[Flow], as_json: bool) -> None:
    def row(flow: Flow) -> tuple[object, ...]:
        was = flow.metadata
        held = (was["frames"], size_text(was["bytes"])) if was["frames"] else (None, None)
        times = (local_text(datetime.fromisoformat(was[name])) for name in ("deleted", "undo_until"))
        return flow.id, flow.label, _kind(flow), *held, *times

    if as_json:
        click.echo(json.dumps([flow.metadata for flow in flows]))
    elif flows:
        print_table(("ID", "LABEL", "FORMAT", "FRAMES", "SIZE", "DELETED", "UNDO UNTIL"), map(row, flows))
    else:
        click.echo("No deleted flows that can come back.", err=True)


def _content(flow: Flow, held: FlowSummary) -> tuple[object, ...]:
    if not held.frames:
        return flow.rate, None if flow.format.endswith(":multi") else 0, None, None
    return flow.rate, held.frames, size_text(held.bytes), held.timerange


def _kind(entry: Flow | Source) -> str:
    return entry.format.rpartition(":")[2]


def _list_sources(sources: list[Source], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([source.metadata for source in sources]))
    elif sources:
        print_table(("ID", "LABEL", "FORMAT"), ((one.id, one.label, _kind(one)) for one in sources))
    else:
        click.echo("No sources.", err=True)


def _list_frames(flow: Flow, timerange: TimeRange, as_json: bool) -> None:
    """Printed as they arrive, since a flow may have millions."""
    first, layout = True, Layout.of_flow(flow)
    for info in flow.frames(timerange):
        fields = frame_fields(layout, info)
        if as_json:
            print("[" if first else ",\n", json.dumps(fields), sep="", end="")
        else:
            print(f"{FRAME_HEADINGS}\n" if first else "", frame_line(fields), sep="")
        first = False
    if as_json:
        print("[]" if first else "]")
    elif first:
        click.echo(f"Flow {flow.id} has no frames in {timerange}.", err=True)
