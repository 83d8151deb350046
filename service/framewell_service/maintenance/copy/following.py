"""The copier of `serve --mirror`: rounds without end, over the logs that the feed names.

It keeps printing its status, for the leader that started it.
"""

import asyncio
import gc
import logging
import math
import time
from contextlib import suppress
from functools import lru_cache

import msgspec
import uvloop
from msgspec.structs import replace

from framewell_service.allocator import keep_freed_memory
from framewell_service.errors import CannotStart, ServiceError
from framewell_service.index.connection import connect
from framewell_service.index.feed import Feed
from framewell_service.log.floor import elapsed
from framewell_service.maintenance.child_process import end_with_parent
from framewell_service.maintenance.copy.lacking import retry_lacking
from framewell_service.maintenance.copy.rounds import Copier
from framewell_service.maintenance.copy.sweeping import abort_uploads, sweep_if_due
from framewell_service.maintenance.copy.target import Target, open_target
from framewell_service.maintenance.copy.together import for_each
from framewell_service.mirror import MirrorStatus, read_mirror_status, write_mirror_status
from framewell_service.services import Services, open_offline
from framewell_service.settings import Settings
from framewell_service.telemetry import configure_logging

_ROUND_SECONDS = 1.0
"""Rounds begin no closer together, since each costs a few requests for every log that is changing."""
_BUSY_SECONDS = 5.0
"""A log that changed this lately is looked at in each round, whatever the feed says."""
_QUIET_SECONDS = 30.0
"""A log that has not changed for this long gets a last, full look."""
_CHORE_SECONDS = 10.0
_CHORE_PAUSE_FACTOR = 20
_RETRY_SECONDS = 3.0
_SAVE_SECONDS = 3.0
_IDLE_SAVE_SECONDS = 30.0
_LOGS_AT_ONCE = 8

_logger = logging.getLogger("framewell.mirror")


@lru_cache(4096)
def _log_once(fault: str) -> None:
    _logger.error("The mirror leaves out %s", fault)


class _Follower:
    """Lasts for as long as the mirror can be reached."""

    def __init__(self, source: Services, target: Target, feed: Feed, status: MirrorStatus) -> None:
        self._target = target
        self._feed = feed
        self._status = status
        self._copier = Copier(source, target, _log_once)
        self._chores = Copier(source, target, _log_once)
        """Works beside the rounds, so that a long sweep adds nothing to the lag."""
        self._chores.behind = self._copier.behind
        self._changed_at: dict[str, float] = {}
        self._quiet: set[str] = set()
        self._round_ended = 0.0
        self._lacking = 0
        self.news_at = -math.inf
        """When a round last copied anything."""

    async def run(self) -> None:
        state = self._target.state
        was_killed, state.is_running = state.is_running, True
        await self._target.save_state()
        await self._round(retried=list(state.behind))
        if was_killed:
            await abort_uploads(self._target)
        await for_each([self._keep_level, self._do_chores], lambda work: work(), 2)

    async def _keep_level(self) -> None:
        saved_at = -math.inf
        while True:
            started = elapsed()
            await self._round(retried=[])
            if _is_save_due(saved_at, self.news_at):
                saved_at = elapsed()
                await self._target.save_state()
            await asyncio.sleep(started + _ROUND_SECONDS - elapsed())

    async def _round(self, retried: list[str]) -> None:
        state, status, copier, started = self._target.state, self._status, self._copier, time.time()
        entries = copier.tally.entries
        # Race: a commit is acknowledged before its mark reaches the feed. Until then it has an intent.
        pending = await self._feed.pending()
        changed = await self._feed.changes(state.cursor)
        named = {**dict.fromkeys([*pending.logs, *retried], 0), **changed.logs}
        # Race: Redis drops a camera's latest marks, and its writer has yet to notice.
        busy = {log: 0 for log, at in self._changed_at.items() if elapsed() - at < _BUSY_SECONDS}
        if changed.everything:
            await copier.copy_all()
        elif logs := busy | named:
            await copier.copy_changed(logs)
            self._changed_at |= dict.fromkeys(named, elapsed())
        # With nothing to copy, this is what notices that the mirror has gone or been promoted.
        await self._target.confirm(within=_CHORE_SECONDS)
        for log in [log for log, at in self._changed_at.items() if elapsed() - at > _QUIET_SECONDS]:
            del self._changed_at[log]
            copier.forget(log)
            self._quiet.add(log)

        state.behind = {log: state.behind.get(log, state.level_at) for log in copier.behind}
        state.cursor, state.faults = changed.cursor, len(copier.behind) + self._lacking
        # A feed that has been lost proves nothing, until the leader has listed the store.
        if changed.everything or pending.whole_in == changed.cursor.epoch:
            state.level_at = started
        if copier.tally.entries > entries or not self._round_ended:
            self.news_at = elapsed()
        if status.error:
            _logger.warning("The mirror is back.")
        status.level_at, status.behind, status.faults = state.level_at, state.behind, state.faults
        status.error, self._round_ended = "", time.time()

    async def _do_chores(self) -> None:
        chores = self._chores
        while True:
            started = elapsed()
            logs, self._quiet = self._quiet | chores.behind.keys(), set()
            await for_each(logs, chores.finish, _LOGS_AT_ONCE)
            self._lacking = await retry_lacking(chores, noted_before=self._round_ended)
            await chores.copy_gc_hold()
            pause = _CHORE_PAUSE_FACTOR * (elapsed() - started) if self._lacking else 0
            await sweep_if_due(chores)
            await asyncio.sleep(max(_CHORE_SECONDS, pause))


def _is_save_due(saved_at: float, news_at: float) -> bool:
    return elapsed() - saved_at >= (_SAVE_SECONDS if news_at >= saved_at else _IDLE_SAVE_SECONDS)


class _Mirroring:
    def __init__(self, source: Services, feed: Feed, status: MirrorStatus) -> None:
        self._source = source
        self._feed = feed
        self._status = status
        self._follower: _Follower | None = None

    async def run(self) -> None:
        # First of all, so that `gc` waits for a mirror that has never been reached.
        await self._save()
        await for_each([self._report, self._follow], lambda work: work(), 2)

    async def _follow(self) -> None:
        source, status = self._source, self._status
        while True:
            try:
                async with open_target(source, status.url, may_create=not status.exists) as target:
                    status.exists = True
                    await self._save()
                    self._follower = _Follower(source, target, self._feed, status)
                    await self._follower.run()
            except (CannotStart, ServiceError) as error:
                if status.error != str(error):
                    status.error = str(error)
                    _logger.error("The mirror has stopped, and will be tried again. %s", error)
                    await self._save()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _report(self) -> None:
        saved_at = elapsed()
        while True:
            print(msgspec.json.encode(replace(self._status, behind={})).decode(), flush=True)
            await asyncio.sleep(_ROUND_SECONDS / 4)
            if _is_save_due(saved_at, self._follower.news_at if self._follower else -math.inf):
                saved_at = elapsed()
                await self._save()

    async def _save(self) -> None:
        # A source that is full needs its mirror no less.
        with suppress(ServiceError):
            await write_mirror_status(self._source.store, self._status)


async def follow(settings: Settings) -> None:
    assert settings.mirror and settings.redis
    async with open_offline(settings, may_write=False) as source:
        status = await read_mirror_status(source.store)
        if status is None or status.url != settings.mirror:
            status = MirrorStatus(settings.mirror, settings.mirror_max_lag)
        status.max_lag, status.error = settings.mirror_max_lag, ""
        redis = await connect(settings.redis.get_secret_value())
        try:
            await _Mirroring(source, Feed(redis, source.tables.namespace), status).run()
        finally:
            await redis.close()


if __name__ == "__main__":
    end_with_parent()
    keep_freed_memory()
    configure_logging(Settings())
    gc.freeze()
    try:
        uvloop.run(follow(Settings()))
    except (CannotStart, ServiceError) as error:
        _logger.error("The mirror has stopped. %s", error)
        raise SystemExit(1) from None
