"""`python -m tests.faults.launch serve|gc|scrub ...`: the real command, with its store open to sabotage.

It also shortens the minutes for which an upload may wait, so that `gc` has work within a test.
"""

import importlib
import os
import sys
import time

from framewell_service.objects import allocation
from framewell_service.store import opening
from tests.faults import weakening
from tests.faults.sabotage import Sabotaged

_connect, _time = opening._connect, time.time


async def _connect_sabotaged(*arguments):
    return Sabotaged(await _connect(*arguments), os.environ["FAULTS_RULES"])


# At import, since a worker that is spawned and not forked runs only that.
opening._connect = _connect_sabotaged
if margin := os.environ.get("FAULTS_DEADLINE_MARGIN"):
    allocation.DEADLINE_MARGIN = float(margin)
if defence := os.environ.get("FAULTS_WITHOUT"):
    getattr(weakening, f"remove_{defence}")()
if ahead := os.environ.get("FAULTS_CLOCK_AHEAD"):
    time.time = lambda: _time() + float(ahead)

if __name__ == "__main__":
    name = sys.argv.pop(1)
    getattr(importlib.import_module(f"framewell_service.commands.{name}"), name)()
