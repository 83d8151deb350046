"""Hosts on EC2, built and destroyed by Terraform."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from framewell_loadtest.fleet import FleetError, build
from framewell_loadtest.fleet.estimate import hourly
from framewell_loadtest.fleet.experiment import Experiment, Stage
from framewell_loadtest.fleet.leftovers import Account
from framewell_loadtest.fleet.mailbox import Mailbox, role_of
from framewell_loadtest.fleet.quota import check_quota
from framewell_loadtest.fleet.site import Timeouts
from framewell_loadtest.fleet.terraform import Terraform, find_terraform
from framewell_loadtest.prices import Prices
from framewell_loadtest.results import Fleet

_LOG_POLL_SECONDS = 10


class Ec2Site:
    """Nothing is made in AWS before `provide`."""

    def __init__(
        self,
        experiment: Experiment,
        prices: Prices,
        run: str,
        deadline: float,
        out: Path,
        say: Callable[[str], None],
    ) -> None:
        find_terraform()
        build.find_uv()
        self._prices, self._run, self._deadline, self._say = prices, run, deadline, say
        self._account = Account(experiment.region or prices.region)
        # Teardown deletes everything tagged with this id, so no other run may be using it.
        if self._account.leftovers(run):
            raise FleetError(f"There is a run {run} already. Give another --id, or: {self._cure}")
        kinds = sorted({kind for stage in experiment.stages for kind, _ in stage.roles.values()})
        self._zone, described = self._zone_with(kinds), self._account.describe_kinds(kinds)
        self._kinds = {name: _host_variables(kind) for name, kind in described.items()}
        vcpus = {name: kind["VCpuInfo"]["DefaultVCpus"] for name, kind in described.items()}
        check_quota(self._account, experiment.stages, vcpus, say)
        self._folder = Path(tempfile.mkdtemp(prefix="framewell-fleet-"))
        self._terraform = Terraform(self._folder, out / "terraform.log")
        self._builds: dict[str, str] = {}
        self._applied = False
        self._next_look: dict[str, float] = {}
        self.mailbox = Mailbox(f"{self.store()}/mailbox")
        self.timeouts = Timeouts()
        self.ports: Mapping[str, int] = {"redis": 6379, "service": 8080}
        self.setting = f"S3 through a gateway endpoint, from EC2 in {self._zone}"

    @property
    def _cure(self) -> str:
        return f"framewell fleet destroy {self._run} --region {self._account.region}"

    def _zone_with(self, kinds: list[str]) -> str:
        offerings = self._account.ec2.get_paginator("describe_instance_type_offerings").paginate(
            LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": kinds}]
        )
        zones: dict[str, set[str]] = {}
        for offering in offerings.search("InstanceTypeOfferings[]"):
            zones.setdefault(offering["Location"], set()).add(offering["InstanceType"])
        # A Local Zone's name is longer than the region's and a letter.
        region = self._account.region
        fit = [zone for zone, offered in zones.items() if offered >= set(kinds) and zone[:-1] == region]
        if not fit:
            raise FleetError(f"No zone of {region} offers all of {', '.join(kinds)}. Change instance_type.")
        return min(fit)

    def provide(self, hosts: Mapping[str, str]) -> None:
        if not self._builds:
            self._say("Packing this build of Framewell for the hosts")
            for architecture in {str(kind["architecture"]) for kind in self._kinds.values()}:
                self._builds[architecture] = str(archive := self._folder / f"{architecture}.tar.gz")
                build.pack(architecture, archive)
            self._terraform.init()
        self._say(f"Starting hosts in {self._zone}. If this command is killed, run: {self._cure}")
        self._applied = True
        self._terraform.apply(
            {
                "run": self._run,
                "region": self._account.region,
                "zone": self._zone,
                "deadline": int(self._deadline),
                "python": build.PYTHON,
                "builds": self._builds,
                "hosts": {host: {"role": role_of(host), **self._kinds[kind]} for host, kind in hosts.items()},
            }
        )

    def ended(self, host: str) -> str | None:
        if time.monotonic() < self._next_look.get(host, 0):
            return None
        self._next_look[host] = time.monotonic() + _LOG_POLL_SECONDS
        return self.mailbox.log(host)

    def store(self) -> str:
        return f"s3://framewell-{self._run}"

    def describe(self, stage: Stage) -> Fleet:
        return Fleet(
            hosts=stage.hosts,
            instance_type=stage.instance_type,
            service_hosts=stage.service_hosts,
            service_instance_type=stage.service_instance_type,
            dollars_per_hour=hourly(stage, self._prices),
        )

    def close(self) -> None:
        try:
            if self._applied:
                self._destroy()
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _destroy(self) -> None:
        self._say("Destroying the fleet. This takes a few minutes.")
        try:
            # Hosts go first: they cost the most, and they would refill the bucket as it is emptied.
            self._account.end_hosts(self._run)
            self._terraform.destroy()
        except (FleetError, OSError, BotoCoreError, ClientError) as error:
            self._say(f"{error}\nRemoving the rest by tag.")
        try:
            # An interrupted apply can make things that never reach its state.
            self._account.remove(self._run)
        except (FleetError, BotoCoreError, ClientError) as error:
            raise FleetError(
                f"The fleet may still be there, and billed. {error}\nRun: {self._cure}"
            ) from None
        self._say(f"Nothing tagged framewell:run={self._run} is left.")


def _host_variables(kind: dict[str, Any]) -> dict[str, object]:
    return {
        "instance_type": kind["InstanceType"],
        "architecture": "arm64" if "arm64" in kind["ProcessorInfo"]["SupportedArchitectures"] else "x86_64",
        "burstable": kind.get("BurstablePerformanceSupported", False),
    }
