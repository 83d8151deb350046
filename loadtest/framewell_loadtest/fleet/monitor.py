"""Which hosts are alive, and waiting for them."""

import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor

from framewell_loadtest.fleet import FleetError
from framewell_loadtest.fleet.mailbox import Order, Status
from framewell_loadtest.fleet.site import Site

_THREADS = 32


class HostMonitor:
    def __init__(self, site: Site, on_death: Callable[[str, str, str | None], None], deadline: float) -> None:
        """`on_death` gets a host's name, the cause and its output. `deadline` is by `time.time()`."""
        self._site, self._on_death, self._deadline = site, on_death, deadline
        # Each host's own clock in its newest status, and ours when we first saw that.
        self._last_seen: dict[str, tuple[float, float]] = {}
        self.dead: set[str] = set()

    def give(self, orders: Mapping[str, Order]) -> None:
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(self._site.mailbox.give, orders, orders.values()))

    def hosts_time(self, hosts: Collection[str]) -> float:
        """The time by the hosts' clocks, which agree with each other but need not agree with ours."""
        heard = (self._last_seen[host] for host in hosts)
        return max(clock + time.monotonic() - seen for clock, seen in heard)

    def wait(
        self, hosts: Collection[str], done: Callable[[Status], object], seconds: float
    ) -> dict[str, Status]:
        """Returns once each host is done or dead, with the statuses of those that are done."""
        began = time.monotonic()
        finished: dict[str, Status] = {}
        with ThreadPoolExecutor(_THREADS) as pool:
            while waiting := [host for host in hosts if host not in finished and host not in self.dead]:
                if time.time() > self._deadline:
                    raise FleetError("The run reached its deadline. Give the experiment a later deadline.")
                for host, (output, status) in zip(waiting, pool.map(self._poll, waiting), strict=True):
                    if status and done(status):
                        finished[host] = status
                    else:
                        self._check(host, output, began, seconds)
                if not finished.keys() >= set(waiting):
                    time.sleep(self._site.mailbox.poll_seconds)
        return finished

    def check_alive(self, hosts: Collection[str]) -> None:
        """Notices the death of hosts that nothing waits for."""
        for host in set(hosts) - self.dead:
            output, _ = self._poll(host)
            self._check(host, output, 0, float("inf"))

    def _poll(self, host: str) -> tuple[str | None, Status | None]:
        # In this order, so that the last status of a host that has ended is not missed.
        output, status = self._site.ended(host), self._site.mailbox.status(host)
        if status and (host not in self._last_seen or self._last_seen[host][0] != status.clock):
            self._last_seen[host] = status.clock, time.monotonic()
        return output, status

    def _check(self, host: str, output: str | None, began: float, seconds: float) -> None:
        now, silence = time.monotonic(), self._site.timeouts.silence
        if output is not None:
            cause = "it ended"
        elif host in self._last_seen and now - self._last_seen[host][1] > silence:
            cause = f"it was silent for {silence:g} s"
        elif now - began > seconds:
            cause = f"it was not done after {seconds:g} s"
        else:
            return
        self.dead.add(host)
        self._on_death(host, cause, output)
