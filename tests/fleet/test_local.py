import json
import signal
from pathlib import Path

import psutil
import pytest

from framewell_loadtest.fleet import FleetError
from framewell_loadtest.fleet.local import LocalSite
from framewell_loadtest.fleet.mailbox import Status
from framewell_loadtest.fleet.monitor import HostMonitor
from framewell_loadtest.fleet.site import Timeouts
from framewell_loadtest.results import load_results
from tests.fleet.command import FLEET, write_experiment
from tests.servers import Process, wait_until
from tests.servers.service import clean_environment, is_alive


class Run(Process):
    def __init__(self, folder, experiment, *options):
        self.scratch, self.out = folder / "scratch", folder / "out"
        self.scratch.mkdir()
        # A run must not use the service that its user has set up.
        env = clean_environment() | {"TMPDIR": str(self.scratch), "FRAMEWELL_STORE": "rados://not/this"}
        command = [*FLEET, "run", experiment, "--local", "--out", self.out, *options]
        super().__init__(command, folder / "output", env)

    def after_first_step(self):
        self.wait_until((self.out / "results.json").exists, 200)
        return psutil.Process(self.pid).children(recursive=True)


def agent(processes, name):
    return next(process for process in processes if is_alive(process) and name in process.cmdline())


def assert_all_end(processes):
    wait_until(lambda: not any(map(is_alive, processes)), "every host and server to end")


def test_a_growing_fleet_runs_from_start_to_report(tmp_path):
    run = Run(tmp_path, write_experiment(tmp_path, "hosts = [1, 2]\nservice_hosts = 2"))
    processes = run.after_first_step()
    assert run.popen.wait(250) == 0, run.log

    steps = load_results(run.out).steps
    fleets = [(step.fleet.hosts, step.fleet.service_hosts, step.step.operation) for step in steps]
    assert fleets == [(1, 1, "write"), (1, 1, "read"), (2, 2, "write"), (2, 2, "read")]
    for step in steps[2:]:
        first, second = step.hosts
        assert first.frames > 0 < second.frames
        assert step.latency.count >= max(first.frames, second.frames) - 2
        assert abs(first.started - second.started) < 3
    assert {"report.html", "report.json", "report.csv"} <= {path.name for path in run.out.iterdir()}
    assert_all_end(processes)
    assert not list(run.scratch.glob("framewell-fleet-*"))


def test_a_dead_load_host_is_named_and_a_dead_service_ends_the_run(tmp_path):
    sweep = 'via = "framewell"\noperation = "write"\nconcurrency = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]'
    run = Run(tmp_path, write_experiment(tmp_path, sweep=sweep))
    processes = run.after_first_step()
    agent(processes, "load-2").kill()
    run.wait_until(lambda: "load-2 gave no result" in run.log)
    agent(processes, "service-1").kill()
    assert run.popen.wait(250) == 1

    assert "cannot go on without service-1" in run.log
    steps = load_results(run.out).steps
    assert steps[0].dead_hosts == []
    assert steps[-1].dead_hosts == ["load-2", "service-1"]
    assert [host.host for host in steps[-1].hosts] == ["load-1"]
    assert "load-2" in (run.out / "report.html").read_text()
    assert_all_end(processes)


def test_hosts_end_themselves_if_the_runner_is_killed(tmp_path):
    run = Run(tmp_path, write_experiment(tmp_path, "hosts = 1", "concurrency = [1, 2, 3, 4, 5, 6]"))
    processes = run.after_first_step()
    run.signal(signal.SIGKILL)
    assert len(processes) > 4
    assert_all_end(processes)


@pytest.mark.parametrize(("size", "reason"), [(100_000, "sweep"), (999, "No step could be compared")])
def test_a_regression_or_nothing_to_compare_fails_the_run(tmp_path, size, reason):
    experiment = write_experiment(tmp_path, "hosts = 1", 'via = "store"\noperation = "write"')
    step = {"workload": "sweep", "operation": "write", "via": "store", "size": size, "threads": 1}
    host = {"host": "load-1", "seconds": 5, "frames": 1e9, "bytes": 1e14, "series": [2e13] * 5}
    earlier = {"format": 1, "name": "earlier", "steps": [{"step": step, "fleet": {}, "hosts": [host]}]}
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    run = Run(tmp_path, experiment, "--against", tmp_path / "earlier.json")
    assert run.popen.wait(250) == 1, run.log
    assert reason in run.log.partition("The run failed")[2]


@pytest.fixture
def site(monkeypatch):
    """Its hosts never end, and say only what a test posts for them."""
    site = LocalSite()
    monkeypatch.setattr(site, "ended", lambda host: None)
    yield site
    site.close()


def test_a_silent_host_and_one_that_never_starts_are_dead(site):
    site.timeouts, deaths = Timeouts(silence=0.1), {}
    monitor = HostMonitor(site, lambda host, cause, output: deaths.update({host: cause}), float("inf"))
    site.mailbox.post("load-1", Status(order=2))
    site.mailbox.post("load-2", Status(order=1))
    done = monitor.wait(["load-1", "load-2", "load-3"], lambda status: status.order == 2, 0.5)
    assert list(done) == ["load-1"]
    assert deaths == {"load-2": "it was silent for 0.1 s", "load-3": "it was not done after 0.5 s"}


def test_the_start_is_set_by_the_clocks_of_the_hosts(site, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("time.time", lambda: 1000)
        site.mailbox.post("load-1", Status())
    monitor = HostMonitor(site, None, float("inf"))
    assert 1000 <= monitor.hosts_time(monitor.wait(["load-1"], lambda status: True, 60)) < 1060


def test_nothing_is_waited_for_past_the_deadline(site):
    with pytest.raises(FleetError, match="deadline"):
        HostMonitor(site, None, 0).wait(["load-1"], lambda status: True, 60)


def test_a_full_scratch_store_is_replaced(site):
    first = Path(site.store())
    assert site.store() == str(first)
    with (first / "direct/large").open("wb") as sparse:
        sparse.truncate(2 << 30)
    assert site.store() != str(first)
    assert not first.exists()
