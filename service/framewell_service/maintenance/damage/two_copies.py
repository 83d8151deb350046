"""`scrub --repair --mirror`: mending the logs of a store and of its mirror, each from the other."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from framewell_service.catalogue import catalogue
from framewell_service.catalogue.snapshots import Pin, pins_of_log
from framewell_service.errors import CannotStart, Damaged, NewerFormat
from framewell_service.log.record import is_sound_copy
from framewell_service.maintenance.copy.rounds import Copier
from framewell_service.maintenance.copy.target import open_target, read_state
from framewell_service.maintenance.damage import repairing
from framewell_service.maintenance.damage.report import LogReport
from framewell_service.maintenance.damage.restoring import LogRestorer, have_forked
from framewell_service.maintenance.damage.survey import OWN_LOGS, Survey
from framewell_service.maintenance.gc import schedule
from framewell_service.mirror import read_mirror_status
from framewell_service.objects.restoring import Restorer
from framewell_service.root import check_copies, read_root
from framewell_service.services import open_offline
from framewell_service.store import Missing
from framewell_service.store.protocol import KEY


class TwoCopies:
    def __init__(self, own: Survey, mirror: Survey) -> None:
        self.own = own
        self.mirror = mirror
        self.faults = 0
        """Those that a scrub of neither store would show."""

    async def confirm(self) -> None:
        """Call before each write. A promotion ends repair in both directions."""
        own, mirror = self.own.services, self.mirror.services
        check_copies(await read_root(mirror.store), mirror.store.url, own.root, own.store.url)

    def restorer(self, survey: Survey) -> Restorer:
        """For the objects of one of the two."""
        other = self.mirror if survey is self.own else self.own
        return Restorer(survey.services.side, other.services.side, self.confirm)

    async def repair(self, wanted: Sequence[str]) -> None:
        """The store goes first, since nothing may be given up there that the mirror still has."""
        own, mirror = self.own, self.mirror
        await mirror.list_store()
        await mirror.read_catalogue()
        await repairing.repair(own, wanted, self._restore_own)
        await own.list_store()
        level_at = (await read_state(mirror.services.store)).level_at
        await self._restore_mirror(catalogue.LOG, level_at)
        await mirror.read_catalogue()
        others = [name for name in OWN_LOGS if name not in (catalogue.LOG, schedule.LOG)]
        logs = await own.find(wanted) if wanted else [*mirror.flow_logs(), *others]
        for name in logs:
            if not wanted or name in mirror.flows:
                await self._restore_mirror(name, level_at)
        await self._catch_up()

    async def _check(self, survey: Survey, name: str) -> LogReport:
        """A record whose version has rotted looks like a newer Framewell's. Only its copy can tell."""
        other, source = (self.mirror, "the mirror") if survey is self.own else (self.own, "the store")
        while True:
            try:
                return await survey.check(name)
            except NewerFormat as newer:
                key, store = newer.what, survey.services.store
                if not KEY.fullmatch(key):
                    raise
                try:
                    ours, theirs = await store.get(key), await other.services.store.get(key)
                except Missing:
                    raise newer from None
                if not is_sound_copy(theirs, of=ours):
                    raise
            await self.confirm()
            await store.put(key, theirs)
            survey.say(f"{survey.title(name)}: Put back {key}, from {source}.")

    async def _restore_own(self, name: str) -> None:
        # The mirror is read first, so that it is ahead only where the store has lost entries.
        theirs, ours = await self._check(self.mirror, name), await self._check(self.own, name)
        if await have_forked(ours, theirs):
            self.faults += 1
            self.own.say(
                f"{self.own.title(name)}: The store lost entries, and has since had others written in their "
                "place. Only the mirror has the first ones: serve it, and export what you need. Then start a "
                "new mirror in an empty place."
            )
        await self._restore(self.own, ours, theirs, theirs.end, "the mirror")

    async def _restore_mirror(self, name: str, level_at: float) -> None:
        with suppress(NewerFormat):
            ours, theirs = await self._check(self.mirror, name), await self._check(self.own, name)
            end = ours.end
            # A copy's hint says how far it had got. With that lost too, the time of the last copy does.
            if not (await ours.log.read_hint()).copied:
                with suppress(Damaged):
                    entry = await theirs.log.entry(await theirs.log.position_at(level_at))
                    end = max(end, entry.position if entry and entry.time <= level_at else 0)
            if await self._restore(self.mirror, ours, theirs, end, "the store"):
                ours = await self.mirror.check(name)
            if not ours.is_sound and not ours.loss:
                await self.confirm()
                await repairing.mend_in_place(self.mirror, ours)

    async def _restore(
        self, survey: Survey, ours: LogReport, theirs: LogReport, end: int, source: str
    ) -> bool:
        name, restored = ours.log.name, False

        def say(key: str) -> None:
            nonlocal restored
            restored = True
            survey.say(f"{survey.title(name)}: Put back {key}, from {source}.")

        await LogRestorer(ours, theirs, self.confirm, say).restore(end, await _pins(survey, name))
        return restored

    async def _catch_up(self) -> None:
        """Only a mirror that `serve` keeps. Any other copy may be wanted for what has been deleted since."""
        own, store = self.own.services, self.mirror.services.store
        status = await read_mirror_status(own.store)
        if status and status.needs_since() < math.inf and (await read_state(store)).cursor:
            # Whatever stops it is damage, which the scrubs that follow name.
            with suppress(Damaged):
                async with open_target(own, self.mirror.services.settings.store, may_create=False) as target:
                    await Copier(own, target, lambda fault: None).copy_all()


async def _pins(survey: Survey, name: str) -> list[Pin]:
    with suppress(Damaged):
        pins = await survey.services.catalogue.table.read(partial(pins_of_log, log=name))
        return [pin for pin, end in pins.items() if end is None]
    return []


@asynccontextmanager
async def with_mirror(own: Survey, url: str) -> AsyncIterator[TwoCopies]:
    settings = own.services.settings.model_copy(update={"store": url, "s3_public_endpoint": None})
    async with AsyncExitStack() as stack:
        try:
            services = await stack.enter_async_context(open_offline(settings))
            both = TwoCopies(own, Survey(services, None, lambda line: own.say(in_mirror(line))))
            await both.confirm()
        except CannotStart as error:
            raise CannotStart(f"The mirror cannot be used, so nothing was mended from it. {error}") from None
        yield both


def in_mirror(line: str) -> str:
    return line if line.startswith(" ") else f"In the mirror, {line[0].lower()}{line[1:]}"
