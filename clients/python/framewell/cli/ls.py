"""`framewell ls`."""

import contextlib
import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from framewell import Client, Flow, FlowNotFound, Source, TimeRange
from framewell._catalogue import has_tags, without_tracks
from framewell.cli.connection import find_flow, with_client
from framewell.cli.flow_table import kind_of, look_up, print_flows, summary_of
from framewell.cli.ranges import Selection, with_range
from framewell.cli.report import frame_fields, frame_headings, frame_line, print_table, size_text, tag_filter
from framewell.cli.trees import list_tree
from framewell.model.moments import local_text, range_text
from framewell.model.time import WALL_CLOCK_FROM
from framewell.sequences.layout import Layout
from framewell.transport.workers import Lanes
from framewell.trees.index import is_tree

_BEST_MATCHES = 50


@click.command()
@click.argument("name", metavar="[FLOW]", required=False)
@click.option("--search", metavar="TEXT", help="Find these words in labels, descriptions, tags and paths.")
@click.option("--reel", help="Only flows of this reel.")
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
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"At most N flows (with --search, {_BEST_MATCHES})."
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@with_client
def ls(
    name: str | None,
    search: str | None,
    reel: str | None,
    label: str | None,
    tags: tuple[str, ...],
    format: str | None,
    source: str | None,
    sources: bool,
    deleted: bool,
    selection: Selection,
    limit: int | None,
    as_json: bool,
    client: Client,
) -> None:
    """List flows, or the frames of one.

    A movie is one row, and `ls FLOW` lists its tracks. A range keeps the flows, or the frames, that overlap
    it. --search and --reel ignore case and accents, and the best match comes first.
    """
    finding = search is not None or reel is not None
    if (name is not None or deleted or sources) and (finding or limit):
        raise click.UsageError("--search, --reel and --limit do not go with a FLOW, --deleted or --sources.")
    wanted_tags = tag_filter(tags)
    if deleted:
        if name is not None or source or sources or selection.given:
            raise click.UsageError("With --deleted, the filters are --label, --tag and --format.")
        flows = [flow for flow in client.deleted_flows(label=label) if format in (None, kind_of(flow.format))]
        _list_deleted([flow for flow in flows if has_tags(flow.metadata, wanted_tags)], as_json)
        return
    if name is not None:
        if label is not None or tags or format or source or sources:
            raise click.UsageError("With a FLOW, ls lists its frames, and the only filter is a range.")
        flow = find_flow(client, name)
        if is_tree(flow) and not selection.given:
            list_tree(flow, as_json)
        elif (tracks := flow.tracks()) == [flow]:
            _list_frames(flow, selection.resolve(flow), as_json)
        else:
            # A stock TAMS client may keep the media in the multi flow itself.
            _list_flows([flow, *tracks] if "container" in flow.metadata else tracks, as_json)
        return
    if selection.frames is not None:
        raise click.UsageError("Frame numbers belong to one flow. Give a FLOW, or another kind of range.")
    finding = finding or selection.timecode is not None
    if sum(map(bool, (sources, source, finding))) > 1:
        raise click.UsageError("Give only one of --sources, --source, and --search, --reel or --timecode.")
    timerange = selection.timerange
    if timerange and selection.by_clock and timerange.start is None:
        timerange = TimeRange(WALL_CLOCK_FROM, timerange.end)  # footage that starts at 0:0 is not from 1970
    wanted: dict[str, Any] = {"label": label, "format": format, "tags": wanted_tags}
    if sources:
        _list_sources(client.sources(timerange=timerange, **wanted), as_json)
        return
    if search is not None:
        limit = limit or _BEST_MATCHES
    known: list[Flow] = []
    if finding:
        most = limit + 1 if limit and not timerange else None
        flows = client.find(search, reel=reel, timecode=selection.timecode, limit=most, **wanted)
        flows = _within(flows, timerange)
    elif as_json or source or format:
        flows = client.flows(source_id=source, timerange=timerange, **wanted)
    elif label is not None or tags:
        flows = _within(without_tracks(known := client.flows(**wanted)), timerange)
    else:
        known = client.flows(timerange=timerange)
        flows = without_tracks(_with_collectors(known) if timerange else known)
    _list_flows(flows[:limit], as_json, known)
    if selection.timecode is not None and not flows:
        click.echo("Recordings are found by the time of day: give --from and --to, or a FLOW.", err=True)
    if limit and len(flows) > limit:
        click.echo(f"There are more than these {limit:,}. --limit sets how many are listed.", err=True)


def _within(flows: list[Flow], timerange: TimeRange | None) -> list[Flow]:
    """The service cannot do this: to it a multi flow lies in no range, and only its tracks do."""
    return [one.flow for one in look_up(flows) if one.overlaps(timerange)] if timerange else flows


def _with_collectors(flows: list[Flow]) -> list[Flow]:
    """Each flow, after the multi flows that collect it."""
    found: dict[str, Flow] = {}
    for flow in flows:
        for collector in flow.metadata.get("collected_by", ()):
            with contextlib.suppress(FlowNotFound):
                if collector not in found and kind_of((one := flow.client.flow(collector)).format) == "multi":
                    found[collector] = one
        found[flow.id] = flow
    return list(found.values())


def _list_flows(flows: list[Flow], as_json: bool, known: Sequence[Flow] = ()) -> None:
    if as_json:
        lanes = Lanes(lambda: 8)
        asked = [(flow, lanes.submit(summary_of, flow)) for flow in flows]
        documents = [
            flow.metadata | {"frames": held.frames, "bytes": held.bytes, "timerange": str(held.timerange)}
            for flow, summary in asked
            if (held := summary.result())
        ]
        click.echo(json.dumps(documents))
    elif listed := look_up(flows, known):
        print_flows(listed)
    else:
        click.echo("No flows.", err=True)


def _list_deleted(flows: list[Flow], as_json: bool) -> None:
    def row(flow: Flow) -> tuple[object, ...]:
        was = flow.metadata
        held = (was["frames"], size_text(was["bytes"])) if was["frames"] else (None, None)
        times = (local_text(datetime.fromisoformat(was[name])) for name in ("deleted", "undo_until"))
        return flow.id, flow.label, kind_of(flow.format), *held, *times

    if as_json:
        click.echo(json.dumps([flow.metadata for flow in flows]))
    elif flows:
        print_table(("ID", "LABEL", "FORMAT", "FRAMES", "SIZE", "DELETED", "UNDO UNTIL"), map(row, flows))
    else:
        click.echo("No deleted flows that can come back.", err=True)


def _list_sources(sources: list[Source], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps([source.metadata for source in sources]))
    elif sources:
        print_table(("ID", "LABEL", "FORMAT"), ((one.id, one.label, kind_of(one.format)) for one in sources))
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
            print(f"{frame_headings(fields)}\n" if first else "", frame_line(fields), sep="")
        first = False
    if as_json:
        print("[]" if first else "]")
    elif first:
        click.echo(f"Flow {flow.id} has no frames in {range_text(timerange)}.", err=True)
