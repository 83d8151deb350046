"""`gc` as `serve` runs it. It takes its settings from the environment, and ends when its input is closed."""

import asyncio
import os
import sys

from framewell.model.words import counted
from framewell_service.errors import CannotStart, ServiceError
from framewell_service.index.connection import connect
from framewell_service.index.feed import Feed
from framewell_service.maintenance.child_process import end_with_parent
from framewell_service.maintenance.gc import Collector, Report
from framewell_service.services import open_offline
from framewell_service.settings import Settings

_RUNS_PER_FULL_PASS = 7 * 24


async def collect(settings: Settings) -> Report:
    """Redis only says which logs have changed, and how far. All else is read from the store."""
    assert settings.redis
    async with open_offline(settings) as services:
        redis = await connect(settings.redis.get_secret_value())
        try:
            return await Collector(services, settings.gc_grace, redis=redis).run_scheduled(
                Feed(redis, services.tables.namespace), _RUNS_PER_FULL_PASS * settings.upkeep_interval
            )
        finally:
            await redis.close()


def _main() -> int:
    try:
        report = asyncio.run(collect(Settings()))
    except (CannotStart, ServiceError) as error:
        print(f"stopped: {error}")
        return 1
    print(f"reclaimed {report}, from {'all ' * report.is_full}{counted(report.logs, 'log')}")
    for reason in report.shortened().skipped.values():
        print(f"Skipped {reason}")
    return bool(report.skipped)


if __name__ == "__main__":
    end_with_parent()
    os.nice(10)
    sys.exit(_main())
