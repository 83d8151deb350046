"""`python -m tests.faults.soak`: a long run of the fault suite on each store."""

import contextlib
import secrets
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import pytest

from tests.faults.checker import check
from tests.faults.history import History
from tests.faults.nemesis import lanes_for
from tests.faults.run import run
from tests.servers import Ceph, MinIO, RedisSentinel, StoreLocation
from tests.servers.service import forget_own_settings

_SERVERS = {"folder": None, "s3": MinIO, "rados": Ceph}


@click.command()
@click.argument("stores", nargs=-1, type=click.Choice(list(_SERVERS)))
@click.option("--seed", type=int, help="Repeat a run's faults and requests.  [default: a new one]")
@click.option("--faults", default=200, show_default=True, help="Inject at least this many on each store.")
@click.option("--frames", default=100_000, show_default=True, help="Have at least this many acknowledged.")
@click.option("--mirror", is_flag=True, help="Keep a mirror in a folder, and in the end destroy the store.")
@click.option(
    "--check",
    "saved",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run nothing, and judge the history that a failed run saved.",
)
def soak(stores, seed, faults, frames, mirror, saved):
    """Run clients and faults on each of STORES (default: all), and check the six promises."""
    if saved:
        raise SystemExit(not report(History.load(saved)))
    forget_own_settings()
    seed = secrets.randbelow(10**6) if seed is None else seed
    try:
        passed = [_soak(kind, seed, faults, frames, mirror) for kind in stores or _SERVERS]
    except pytest.skip.Exception as absent:
        raise click.ClickException(absent.msg) from None
    raise SystemExit(not all(passed))


def _soak(kind, seed, faults, frames, has_mirror):
    def enough(history):
        return len(history.faults) >= faults and history.acknowledged() >= frames

    click.echo(f"{kind}: seed {seed}")
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="fw-soak-"))
        if server := _SERVERS[kind]:
            store = stack.enter_context(server()).new_store()
        else:
            store = StoreLocation(f"{scratch}/store")
        mirror = StoreLocation(f"{scratch}/mirror") if has_mirror else None
        redis, lanes = stack.enter_context(RedisSentinel()), lanes_for(store, has_mirror)
        history = run(
            store, redis, seed, lanes, enough, time_limit=60 + 5 * faults + frames / 100, mirror=mirror
        )
    passed = report(history, f"{kind}-{seed}")
    click.echo(f"  {time.monotonic() - began:.0f} s")
    if not enough(history):
        click.echo("  FAILED: time ran out before there were enough faults and frames.")
    return passed and enough(history)


def report(history, name=None):
    """Prints the verdict. A history that fails is saved as `name`."""
    objections = check(history)
    kinds = Counter(fault for _, fault in history.faults)
    click.echo(f"  {len(history.faults)} faults: {', '.join(f'{k} {n}' for k, n in sorted(kinds.items()))}")
    click.echo(
        f"  {history.acknowledged():,} frames acknowledged, {len(history.reads):,} reads, "
        f"{sum(write.outcome == 'conflict' for write in history.writes):,} races lost, "
        f"{len(history.refusals):,} refusals, largest process {history.peak_memory >> 20} MiB"
    )
    click.echo(
        f"  gc took {history.objects_reclaimed:,} objects and {history.log_files_reclaimed:,} log files"
    )
    click.echo(f"  {history.folds:,} folds, {history.pages_read:,} pages read")
    if disaster := history.disaster:
        frames = sum(len(read.frames) for read in history.reads if read.began > disaster.time)
        click.echo(f"  {frames:,} frames read from the mirror, after the store was destroyed")
    for objection in objections[:20]:
        click.echo(f"  FAILED, {objection.promise}: {objection.detail}")
    click.echo(f"  {len(objections)} objections")
    if objections and name:
        history.save(path := Path(tempfile.mkdtemp(prefix="fw-history-"), f"{name}.json"))
        click.echo(f"  The history is in {path}.")
    return not objections


if __name__ == "__main__":
    soak()
