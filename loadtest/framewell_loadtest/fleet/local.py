"""Hosts as processes on this machine, over a scratch folder."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from framewell_loadtest.fleet.experiment import Experiment, Stage
from framewell_loadtest.fleet.mailbox import Mailbox
from framewell_loadtest.fleet.site import Timeouts
from framewell_loadtest.results import Fleet
from framewell_loadtest.rig.process import family

AGENT = (sys.executable, "-m", "framewell_loadtest.fleet.agent")
_HOST_MEMORY = 300e6
_FRESH_STORE_AFTER = 1e9
_STOP_SECONDS = 20


def for_this_machine(experiment: Experiment) -> Experiment:
    """Fleets that differ only in their instance types are the same here."""
    stages = [Stage("", "", "", stage.service_hosts, stage.hosts) for stage in experiment.stages]
    most, room = max(stage.hosts for stage in stages), int(psutil.virtual_memory().total / 2 / _HOST_MEMORY)
    if most > room:
        raise ValueError(f"fleet.hosts is {most}, and this machine has memory for {room}. Try --hosts 1,2.")
    return replace(experiment, stages=list(dict.fromkeys(stages)))


class LocalSite:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="framewell-fleet-"))
        self._agents: dict[str, subprocess.Popen[bytes]] = {}
        self._stores = 0
        self.mailbox = Mailbox(str(self._folder / "mailbox"))
        self.timeouts = Timeouts(lead=0.5)
        self.ports: Mapping[str, int] = {"redis": 0, "service": 0}
        self.setting = f"A folder in {self._folder.parent}, with every host a process on one machine"

    def provide(self, hosts: Mapping[str, str]) -> None:
        self._stop(self._agents.keys() - hosts.keys())
        # The user's own settings could point the service at their real Redis or bucket.
        env = {name: value for name, value in os.environ.items() if not name.startswith("FRAMEWELL_")}
        for host in hosts.keys() - self._agents.keys():
            with (self._folder / f"{host}.log").open("wb") as log:
                self._agents[host] = subprocess.Popen(
                    [*self._agent_command(host), "--exit-with-runner", "--name", host],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=self._folder,
                    env=env,
                    start_new_session=True,
                )

    def _agent_command(self, host: str) -> list[str]:
        return [*AGENT, "--mailbox", str(self._folder / "mailbox"), "--address", "127.0.0.1"]

    def ended(self, host: str) -> str | None:
        alive = self._agents[host].poll() is None
        return None if alive else (self._folder / f"{host}.log").read_text(errors="replace")

    def store(self) -> str:
        """A deleted flow keeps its space until `gc`, so a long run moves on to an empty store."""
        folder = self._folder / f"data-{self._stores}"
        if _bytes_in(folder) > _FRESH_STORE_AFTER:
            shutil.rmtree(folder, ignore_errors=True)
            self._stores += 1
            folder = self._folder / f"data-{self._stores}"
        (folder / "direct").mkdir(parents=True, exist_ok=True)
        return str(folder)

    def describe(self, stage: Stage) -> Fleet:
        return Fleet(hosts=stage.hosts, service_hosts=stage.service_hosts)

    def close(self) -> None:
        self._stop(self._agents)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _stop(self, hosts: Iterable[str]) -> None:
        agents = [self._agents.pop(host) for host in list(hosts)]
        running = [member for agent in agents if agent.poll() is None for member in family(agent.pid)]
        for agent in agents:
            # Signal the process group: a killed agent leaves the server that it started there.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(agent.pid, signal.SIGTERM)
        for agent in agents:
            with suppress(subprocess.TimeoutExpired):
                agent.communicate(timeout=_STOP_SECONDS)
        for member in running:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
