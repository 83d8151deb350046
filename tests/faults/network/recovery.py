"""Measures how soon everything works again.

Both SDKs work through the balancer. Since that can hide a broken instance, each is also used directly. And
since followers also poll, only Redis can tell that an instance has subscribed again.
"""

import contextlib
import re
import sys
import time
from collections import defaultdict

import redis

from tests.faults.checker import RECOVERY_LIMIT
from tests.faults.history import NEVER
from tests.js.node import PACKAGE, build_sdk
from tests.servers import ROOT, Process, require
from tests.servers.service import clean_environment

_IN_A_ROW, _LONGEST_GAP = 3, 5
_PATIENCE = 2 * RECOVERY_LIMIT
_SUCCESS = re.compile(r"^(\S+ (?:write|read|follow)) ([\d.]+) ([\d.]+)\n", re.MULTILINE)


def back_at(successes, since):
    """When the first of a steady run of successes ended, all begun after `since`. One alone may be luck."""
    ends = [ended for began, ended in successes if began >= since]
    for at in range(len(ends) - _IN_A_ROW + 1):
        if all(ends[n + 1] - ends[n] < _LONGEST_GAP for n in range(at, at + _IN_A_ROW - 1)):
            return ends[at]
    return NEVER


class Probes(contextlib.ExitStack):
    def __init__(self, site):
        super().__init__()
        build_sdk()
        self._site, self._processes = site, []
        self._names = ["python", "node", *(instance.host.name for instance in site.instances)]

    def start(self):
        site, ca = self._site, str(self._site.balancer.certificates.ca)
        env = clean_environment() | {"SSL_CERT_FILE": ca, "NODE_EXTRA_CA_CERTS": ca, "PYTHONPATH": str(ROOT)}
        python = [sys.executable, "-m", "tests.faults.network.probe"]
        for name, program in [("python", python), ("node", [require("node"), PACKAGE / "test/probe.js"])]:
            self._start(name, [*site.clients[name].prefix, *program, f"{name}={site.balancer.url}"], env)
        direct = [f"{instance.host.name}={instance.url}" for instance in site.instances]
        self._start("instances", [*python, *direct], env)

    def _start(self, name, command, env):
        self._processes.append(process := Process(command, self._site.balancer.directory / name, env))
        self.callback(process.kill)

    def seconds_until_back(self):
        """From now, for each activity."""
        since, successes = time.time(), defaultdict(list)
        activities = [
            f"{name} {activity}" for name in self._names for activity in ("write", "read", "follow")
        ]
        back = dict.fromkeys([*activities, "balancer", "subscriptions"], NEVER)
        while NEVER in back.values() and time.time() < since + _PATIENCE:
            time.sleep(0.3)
            successes.clear()
            for process in self._processes:
                assert process.running, f"An SDK failed:\n{process.log[-3000:]}"
                for activity, began, ended in _SUCCESS.findall(process.log[-40_000:]):
                    successes[activity].append((float(began), float(ended)))
            found = {activity: back_at(successes[activity], since) for activity in activities}
            found["balancer"] = time.time() if self._site.balancer.uses_every_instance() else NEVER
            found["subscriptions"] = time.time() if self._are_subscribed(since) else NEVER
            back = {activity: min(at, found[activity]) for activity, at in back.items()}
        return {activity: min(at - since, NEVER) for activity, at in back.items()}

    def _are_subscribed(self, since):
        with contextlib.suppress(redis.RedisError):
            listed = self._site.redis.primary.client.client_list("pubsub")
            heard = {c["addr"].partition(":")[0] for c in listed if int(c["idle"]) + 1 < time.time() - since}
            return all(instance.host.address in heard for instance in self._site.instances)
        return False
