"""Refuses a fleet that the account's quota of vCPUs would stop part-way."""

import re
from collections.abc import Callable, Iterable, Mapping

from botocore.exceptions import BotoCoreError, ClientError

from framewell_loadtest.fleet import FleetError
from framewell_loadtest.fleet.experiment import Stage
from framewell_loadtest.fleet.leftovers import Account

_STANDARD_QUOTA = "L-1216C47A"
_is_standard = re.compile(r"(?:[acdhimrtz]|i[ms])\d").match
"""The families that this quota covers. Those with accelerators, for one, have their own."""


def check_quota(
    account: Account, stages: Iterable[Stage], vcpus: Mapping[str, int], say: Callable[[str], None]
) -> None:
    """`vcpus` is by instance type."""
    needed = max(
        sum(vcpus[kind] * count for kind, count in stage.roles.values() if _is_standard(kind))
        for stage in stages
    )
    try:
        quota = read_quota(account)
    except (BotoCoreError, ClientError):
        say(
            "Cannot read the account's quota, which needs servicequotas:GetServiceQuota. "
            f"The fleet takes {needed} vCPUs."
        )
        return
    if needed > quota - (used := _in_use(account)):
        raise FleetError(
            f"The largest fleet takes {needed} vCPUs, and {account.region} has {used} of its quota of "
            f"{quota} in use. Use fewer or smaller hosts, or ask Service Quotas to raise {_STANDARD_QUOTA}."
        )


def read_quota(account: Account) -> int:
    reply = account.quotas.get_service_quota(ServiceCode="ec2", QuotaCode=_STANDARD_QUOTA)
    return int(reply["Quota"]["Value"])


def _in_use(account: Account) -> int:
    running = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
    pages = account.ec2.get_paginator("describe_instances").paginate(Filters=running)
    kinds = [
        host["InstanceType"]
        for host in pages.search("Reservations[].Instances[]")
        if _is_standard(host["InstanceType"]) and host.get("InstanceLifecycle") != "spot"
    ]
    described = account.describe_kinds(set(kinds))
    return sum(described[kind]["VCpuInfo"]["DefaultVCpus"] for kind in kinds)
