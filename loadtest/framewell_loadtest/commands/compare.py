"""`framewell bench compare`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

import click
import msgspec

FOLDER = click.Path(exists=True, file_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument("rows", nargs=-1)
@click.option("--list", "only_list", is_flag=True, help="Name the rows, and run nothing.")
@click.option("--runs", type=click.IntRange(1, 99), default=3, show_default=True, help="Runs of each side.")
@click.option("--small", is_flag=True, help="Only show that the rows run: the figures mean little.")
@click.option("--check", is_flag=True, help="Exit with 1 unless every row ran and met its target.")
@click.option("--json", "json_file", type=click.File("w", lazy=False), help="Write every run to this file.")
@click.option("--scratch", type=FOLDER, help="Where the stores go.  [default: /dev/shm, if 8 GiB are free]")
@click.option("--disk", type=FOLDER, help="A folder on a real disk, for durable writes.  [default: .]")
@click.option("--rados", metavar="URL", help="rados://POOL, for the RADOS rows. CEPH_CONF names the cluster.")
def compare(
    rows: tuple[str, ...],
    only_list: bool,
    runs: int,
    small: bool,
    check: bool,
    json_file: TextIO | None,
    scratch: Path | None,
    disk: Path | None,
    rados: str | None,
) -> None:
    """Time Framewell beside baselines, and print the ratios as Markdown.

    ROWS are names, groups, or patterns such as 's3-read-*'. By default all run, in about 20 minutes
    and an hour or more for each of the groups record and viewer. Each starts its own servers on loopback.
    """
    from framewell_loadtest.compare import registry, runner, table
    from framewell_loadtest.results import describe_machine
    from framewell_loadtest.rig import Rig

    chosen = registry.select(rows)
    if only_list:
        width = max(len(row.name) for row in chosen)
        for row in chosen:
            click.echo(f"{row.group:10} {row.name:{width}}  {row.work}")
        return
    if rados and not (rados.startswith("rados://") and rados.removeprefix("rados://").partition("/")[0]):
        raise click.BadParameter("write it like rados://POOL.", param_hint="--rados")
    machine, date = describe_machine(), datetime.now(UTC).isoformat(timespec="seconds")
    outcomes = []
    try:
        for row in chosen:
            outcomes.append(runner.run_row(row, Rig(scratch, disk=disk, rados=rados), runs, small))
            click.echo(table.one_line(outcomes[-1]), err=True)
    finally:
        if json_file:
            whole = {"format": 1, "date": date, "machine": machine, "small": small, "rows": outcomes}
            print(msgspec.json.format(msgspec.json.encode(whole)).decode(), file=json_file)
        if outcomes and not (json_file and json_file.name == "<stdout>"):
            scale = " At a small scale: these figures mean little." if small else ""
            click.echo(
                f"\n{machine}. Medians of {runs}, the sides in turn.{scale}\n\n{table.markdown(outcomes)}"
            )
    bad = ("failed", "missed", "not run") if check else ("failed",)
    if any(outcome.verdict in bad for outcome in outcomes):
        raise SystemExit(1)
