"""`framewell scrub`."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import click

from framewell.cli.progress import progress
from framewell.model.words import counted
from framewell_service.commands.offline import redis_option, store_option
from framewell_service.commands.surveying import on_survey

if TYPE_CHECKING:
    from framewell_service.maintenance.damage.survey import Survey
    from framewell_service.maintenance.scrub import Scrubbed
    from framewell_service.objects.restoring import Restorer

_SECONDS_BETWEEN_LINES = 60


class _Progress:
    """A bar on a terminal. Elsewhere, as in a scheduled job's log, a line each minute."""

    def __init__(self) -> None:
        self._bar = progress("listing", None)
        self._bar.unit = " keys"
        self._keys = 0
        self._is_listing = True
        self._said = time.monotonic()

    def listed(self) -> None:
        self._keys += 1
        self._bar.update()
        if self._is_line_due():
            click.echo(f"Listed {counted(self._keys, 'key')}.", err=True)

    def checked(self, done: int, total: int) -> None:
        if self._is_listing:
            self._bar.close()
            self._bar, self._is_listing = progress("scrub", total), False
            self._bar.n = self._bar.last_print_n = self._bar.initial = done
        self._bar.total = total
        self._bar.update(done - self._bar.n)
        if self._is_line_due():
            click.echo(f"Checked {done:,} of about {total:,} bytes.", err=True)

    def close(self) -> None:
        self._bar.close()

    def _is_line_due(self) -> bool:
        if is_due := time.monotonic() - self._said > _SECONDS_BETWEEN_LINES and not sys.stderr.isatty():
            self._said = time.monotonic()
        return is_due


def _bytes_a_second(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        rate = None if text is None else int(TypeAdapter(ByteSize).validate_python(text.removesuffix("/s")))
    except ValidationError:
        rate = 0
    if rate == 0:
        raise click.BadParameter("Give the bytes to read in a second, such as 50MB.")
    return rate


@click.command()
@store_option
@click.option(
    "--flow", "flows", metavar="FLOW", multiple=True, help="Only this flow and its tracks, by id or label."
)
@click.option(
    "--rate",
    metavar="SIZE",
    callback=_bytes_a_second,
    help="The most media to read in a second, such as 50MB.",
)
@click.option(
    "--quick", is_flag=True, help="Read no media: compare sizes, and checksums where the store keeps them."
)
@click.option("--restart", is_flag=True, help="Begin anew, though an earlier scrub was interrupted.")
@click.option("--repair", is_flag=True, help="First mend the logs, wherever that gives up no frame.")
@click.option(
    "--mirror", metavar="STORE", help="With --repair: check this copy too, and mend each from the other."
)
@redis_option
def scrub(
    store: str | None,
    flows: tuple[str, ...],
    rate: int | None,
    quick: bool,
    restart: bool,
    repair: bool,
    mirror: str | None,
    redis: str | None,
) -> None:
    """Check every log, and read every frame from the store and check its CRC.

    It names what is damaged or missing, and then exits with 1. It needs no service and no Redis, is safe
    while the service runs, and resumes if it was interrupted.
    """

    if mirror is not None and not (repair and mirror):
        raise click.UsageError(
            "--mirror names a store, and needs --repair. To only check a copy, give it as --store."
        )

    async def mend(survey: Survey) -> int:
        from framewell_service.maintenance.damage import repairing, two_copies

        if not mirror:
            await repairing.repair(survey, flows)
            return 0
        async with two_copies.with_mirror(survey, mirror) as both:
            await both.repair(flows)
            return both.faults

    async def check_one(survey: Survey, wanted: Sequence[str], restorer: Restorer | None = None) -> int:
        from framewell_service.maintenance.scrub import Scrubber

        with closing(_Progress()) as shown:
            scrubber = Scrubber(survey, shown, rate=rate, quick=quick, restorer=restorer)
            found = await scrubber.run(wanted, resume=not (restart or repair))
        _describe(found, survey.say)
        return found.faults

    async def check(survey: Survey) -> tuple[int, str | None]:
        from framewell_service.maintenance.damage.two_copies import with_mirror
        from framewell_service.maintenance.gc_hold import read_hold

        if not mirror:
            return await check_one(survey, flows), await read_hold(survey.services.store)
        async with with_mirror(survey, mirror) as both:
            faults = await check_one(survey, flows, both.restorer(survey))
            await both.mirror.read_catalogue()
            copied = [log for log in await survey.find(flows) if log in both.mirror.flows]
            if copied or not flows:
                faults += await check_one(both.mirror, copied, both.restorer(both.mirror))
        return faults, await read_hold(survey.services.store)

    unmended, stopped = 0, "The repair stopped. It is safe to run again."
    if repair:
        unmended = on_survey(store, redis, mend, stopped, may_write=True, mend_record=True, mirror=mirror)
    faults, hold = on_survey(store, redis, check, "scrub stopped before the end.", may_write=False)
    if hold is not None:
        click.echo("gc is held. Once you have all that you need, run `framewell gc --confirm-repair`.")
    if faults := faults + unmended:
        neither = " Neither copy could mend them." if mirror else ""
        raise click.ClickException(f"Faults found: {faults:,}.{neither}")
    click.echo("No damage is left in either copy." if mirror else "No damage found.")


def _describe(found: Scrubbed, say: Callable[[str], None]) -> None:
    say(
        f"Checked {counted(found.frames, 'frame')} ({found.bytes:,} bytes) in {counted(found.flows, 'flow')}"
        + (f", and {counted(found.snapshot_flows, 'flow')} of snapshots" if found.snapshot_flows else "")
        + (", without reading their media." if found.quick else ".")
    )
    if found.without_crc:
        say(
            f"{found.without_crc:,} of {counted(found.objects, 'object')} had no checksum to compare, "
            "so only the size was checked, and any ETag."
        )
