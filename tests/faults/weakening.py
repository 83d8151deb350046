"""Takes one defence out of a service process, from outside, to show that the checker misses it."""

from contextlib import suppress
from unittest.mock import patch

from framewell_service.log import Log, LogDamaged


def remove_checksums():
    """The service sees neither Content-Digest nor Url-Digest."""
    patch("framewell_service.api.digests._header", lambda *_: None).start()


def remove_chain():
    """Any entry may follow any other, and the first that is absent is the log's end."""
    from framewell_service.index.state import State

    apply, replay = State.apply, Log.replay

    def apply_unlinked(state, entry):
        entry.previous = state.tip.commit
        apply(state, entry)

    async def replay_to_first_gap(*arguments, **options):
        with suppress(LogDamaged):
            async for entry in replay(*arguments, **options):
                yield entry

    async def find_nothing(*_):
        pass

    patch.object(State, "apply", apply_unlinked).start()
    patch.multiple(Log, replay=replay_to_first_gap, check_no_gap=find_nothing, check_has=find_nothing).start()
    patch.object(State, "check_reaches", lambda *_: None).start()


def remove_honest_lag():
    """Once the mirror has ended a round, it is said to have no lag."""
    from framewell_service.mirror import MirrorStatus

    patch.object(MirrorStatus, "lag_at", lambda *_: 0).start()


def remove_redis_timeouts():
    """A connection to Redis is waited on for as long as TCP keeps it."""
    for module in ("pipeline", "subscriber"):
        patch(f"framewell_service.index.connection.{module}.TIMEOUT_SECONDS", 1e6).start()
