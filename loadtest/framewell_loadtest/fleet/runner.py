"""Takes a fleet through an experiment: each step on each stage, with all hosts starting together."""

import itertools
import secrets
from collections.abc import Callable, Iterator, Mapping

import msgspec

from framewell_loadtest.fleet import FleetError
from framewell_loadtest.fleet.experiment import Experiment, Stage
from framewell_loadtest.fleet.mailbox import Order, RunStep, StartRedis, StartService, role_of
from framewell_loadtest.fleet.monitor import HostMonitor
from framewell_loadtest.fleet.site import Site
from framewell_loadtest.results import HostResult, StepResult, merge
from framewell_loadtest.steps import Step


class Runner:
    def __init__(
        self, experiment: Experiment, site: Site, monitor: HostMonitor, say: Callable[[str], None]
    ) -> None:
        self._experiment, self._site, self._monitor, self._say = experiment, site, monitor, say
        self._token = secrets.token_hex(24)
        self._orders = itertools.count(1)
        self._serials = {role: itertools.count(1) for role in ("redis", "service", "load")}
        self._hosts: dict[str, str] = {}
        self._urls: dict[str, str] = {}
        self._serving: dict[str, tuple[str, str]] = {}

    def run(self) -> Iterator[StepResult]:
        stages = self._experiment.stages
        for number, stage in enumerate(stages, 1):
            fleet = self._site.describe(stage)
            load = f"{stage.hosts} × {fleet.instance_type or 'load'}"
            service = f"{stage.service_hosts} × {fleet.service_instance_type or 'service'}"
            self._say(f"Fleet {number} of {len(stages)}: {load} against {service}")
            self._provision(stage)
            for step in self._experiment.steps:
                results = self._run_step(step)
                servers = self._named("redis") + self._named("service")
                self._monitor.check_alive(servers)
                yield merge(step, results | dict.fromkeys(self._monitor.dead.intersection(servers)), fleet)
                self._require(servers)
                if not any(results.values()):
                    raise FleetError("Every load host is dead, so the run cannot go on.")

    def _named(self, role: str) -> list[str]:
        return [host for host in self._hosts if role_of(host) == role]

    def _require(self, hosts: list[str]) -> None:
        if lost := sorted(self._monitor.dead.intersection(hosts)):
            raise FleetError(f"The run cannot go on without {', '.join(lost)}.")

    def _provision(self, stage: Stage) -> None:
        """Keeps live hosts of the right type. A name is never reused, or a host would find old orders."""
        hosts: dict[str, str] = {}
        for role, (kind, count) in stage.roles.items():
            fit = [host for host in self._named(role) if self._hosts[host] == kind]
            kept = [host for host in fit if host not in self._monitor.dead][:count]
            new = [f"{role}-{next(self._serials[role])}" for _ in range(count - len(kept))]
            hosts |= dict.fromkeys(kept + new, kind)
        self._hosts = hosts
        self._site.provide(hosts)
        self._monitor.wait(hosts, lambda _: True, self._site.timeouts.boot)

    def _start(self, hosts: list[str], order: Order) -> None:
        self._monitor.give(dict.fromkeys(hosts, order))
        started = self._monitor.wait(hosts, lambda status: status.order == order.id, self._site.timeouts.boot)
        self._require(hosts)
        self._urls |= {host: str(status.url) for host, status in started.items()}

    def _serve(self, store: str) -> list[str]:
        [redis], services, ports = self._named("redis"), self._named("service"), self._site.ports
        if redis not in self._urls:
            self._start([redis], StartRedis(next(self._orders), ports["redis"], secrets.token_hex(24)))
        if stale := [host for host in services if self._serving.get(host) != (store, redis)]:
            order = StartService(next(self._orders), ports["service"], store, self._urls[redis], self._token)
            self._start(stale, order)
            self._serving |= dict.fromkeys(stale, (store, redis))
        return [self._urls[host] for host in services]

    def _run_step(self, step: Step) -> dict[str, HostResult | None]:
        store, timeouts, monitor = self._site.store(), self._site.timeouts, self._monitor
        urls = dict(zip(self._named("load"), itertools.cycle(self._serve(f"{store}/store"))))
        number, transfer = next(self._orders), self._experiment.transfer

        def order(host: str, start_at: float | None) -> RunStep:
            return RunStep(number, step, urls[host], self._token, transfer, f"{store}/direct", start_at)

        monitor.give({host: order(host, None) for host in urls if host not in monitor.dead})
        prepared = monitor.wait(urls, lambda status: status.order == number, timeouts.work)
        if prepared:
            start_at = monitor.hosts_time(prepared) + timeouts.lead
            monitor.give({host: order(host, start_at) for host in prepared})
        finished = monitor.wait(prepared, lambda status: status.result, step.seconds + timeouts.work)
        results = {host: status.result for host, status in finished.items() if status.result}
        return dict.fromkeys(urls) | _with_whole_service_cpu(results, urls)


def _with_whole_service_cpu(
    results: Mapping[str, HostResult], urls: Mapping[str, str]
) -> dict[str, HostResult]:
    """Each load host measures only its own service host's CPU time. Gives each the sum over all."""
    seen: dict[str, float] = {}
    for host, result in results.items():
        if result.service_cpu is not None:
            seen[urls[host]] = max(seen.get(urls[host], 0), result.service_cpu)
    total = sum(seen.values()) if seen.keys() == {urls[host] for host in results} else None
    return {host: msgspec.structs.replace(result, service_cpu=total) for host, result in results.items()}
