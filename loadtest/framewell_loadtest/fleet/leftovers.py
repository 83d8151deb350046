"""Finds and removes what runs have made, by tag, with no need of Terraform's state."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from framewell_loadtest.fleet import FleetError

_RUN, _DEADLINE = "framewell:run", "framewell:deadline"
_IAM_PATH = "/framewell/"
_RETRY_SECONDS = 3

Tags = list[dict[str, str]]
_Found = Iterator[tuple[str, str, Tags, Callable[[], object]]]


@dataclass(frozen=True)
class Leftover:
    run: str
    deadline: float
    kind: str
    id: str
    remove: Callable[[], object]


class Account:
    """One region of an AWS account."""

    def __init__(self, region: str) -> None:
        session = boto3.Session(region_name=region)
        self.region = region
        self.ec2, self._s3, self._iam = (session.client(name) for name in ("ec2", "s3", "iam"))
        self.quotas = session.client("service-quotas")

    def describe_kinds(self, kinds: Collection[str]) -> dict[str, dict[str, Any]]:
        """What EC2 says of each instance type."""
        if not kinds:
            return {}
        pages = self.ec2.get_paginator("describe_instance_types").paginate(InstanceTypes=list(kinds))
        return {kind["InstanceType"]: kind for kind in pages.search("InstanceTypes[]")}

    def leftovers(self, run: str | None = None) -> list[Leftover]:
        """Of one run or of all, in an order in which they can be removed."""
        found = []
        for look in (self._instances, self._buckets, self._network, self._identities):
            for kind, name, tags, remove in look(run):
                tagged = {tag["Key"]: tag["Value"] for tag in tags}
                if _RUN in tagged and run in (None, tagged[_RUN]):
                    deadline = float(tagged.get(_DEADLINE, 0))
                    found.append(Leftover(tagged[_RUN], deadline, kind, name, remove))
        return found

    def end_hosts(self, run: str) -> None:
        if instances := [name for _, name, _, _ in self._instances(run)]:
            self.ec2.terminate_instances(InstanceIds=instances)

    def remove(self, run: str, seconds: float = 900) -> None:
        """Tries until nothing is left: a subnet, for one, cannot go until its hosts have."""
        give_up, refusal = time.monotonic() + seconds, None
        self.end_hosts(run)
        left = self.leftovers(run)
        while left:
            if time.monotonic() > give_up:
                names = ", ".join(f"{item.kind} {item.id}" for item in left)
                raise FleetError(f"These could not be removed: {names}. {refusal or ''}")
            for item in left:
                try:
                    item.remove()
                except (BotoCoreError, ClientError) as error:
                    refusal = error
            if left := self.leftovers(run):
                time.sleep(_RETRY_SECONDS)

    def _described(self, operation: str, key: str, run: str | None) -> Iterator[Any]:
        tagged = {"Name": f"tag:{_RUN}", "Values": [run]} if run else {"Name": "tag-key", "Values": [_RUN]}
        yield from self.ec2.get_paginator(operation).paginate(Filters=[tagged]).search(key)

    def _instances(self, run: str | None) -> _Found:
        for host in self._described("describe_instances", "Reservations[].Instances[]", run):
            if host["State"]["Name"] != "terminated":
                end = partial(self.ec2.terminate_instances, InstanceIds=[host["InstanceId"]])
                yield "instance", host["InstanceId"], host["Tags"], end

    def _network(self, run: str | None) -> _Found:
        ec2 = self.ec2
        for endpoint in self._described("describe_vpc_endpoints", "VpcEndpoints[]", run):
            if endpoint["State"].lower() != "deleted":
                remove = partial(ec2.delete_vpc_endpoints, VpcEndpointIds=[endpoint["VpcEndpointId"]])
                yield "endpoint", endpoint["VpcEndpointId"], endpoint["Tags"], remove
        for group in self._described("describe_security_groups", "SecurityGroups[]", run):
            remove = partial(self._remove_group, group["GroupId"])
            yield "security group", group["GroupId"], group["Tags"], remove
        for table in self._described("describe_route_tables", "RouteTables[]", run):
            yield "route table", table["RouteTableId"], table["Tags"], partial(self._remove_table, table)
        for subnet in self._described("describe_subnets", "Subnets[]", run):
            remove = partial(ec2.delete_subnet, SubnetId=subnet["SubnetId"])
            yield "subnet", subnet["SubnetId"], subnet["Tags"], remove
        for vpc in self._described("describe_vpcs", "Vpcs[]", run):
            yield "VPC", vpc["VpcId"], vpc["Tags"], partial(ec2.delete_vpc, VpcId=vpc["VpcId"])

    def _remove_group(self, group: str) -> None:
        # The groups name each other in their rules, which keeps each from being deleted.
        ec2 = self.ec2
        rules = ec2.describe_security_group_rules(Filters=[{"Name": "group-id", "Values": [group]}])
        for rule in rules["SecurityGroupRules"]:
            if "ReferencedGroupInfo" in rule:
                revoke = (
                    ec2.revoke_security_group_egress
                    if rule["IsEgress"]
                    else ec2.revoke_security_group_ingress
                )
                revoke(GroupId=group, SecurityGroupRuleIds=[rule["SecurityGroupRuleId"]])
        ec2.delete_security_group(GroupId=group)

    def _remove_table(self, table: dict[str, Any]) -> None:
        for association in table["Associations"]:
            self.ec2.disassociate_route_table(AssociationId=association["RouteTableAssociationId"])
        self.ec2.delete_route_table(RouteTableId=table["RouteTableId"])

    def _buckets(self, run: str | None) -> _Found:
        prefix = f"framewell-{run or ''}"
        listed = self._s3.get_paginator("list_buckets").paginate(Prefix=prefix, BucketRegion=self.region)
        for name in listed.search("Buckets[].Name"):
            tags = _unless_gone(partial(self._s3.get_bucket_tagging, Bucket=name)).get("TagSet", [])
            # A tag copied to a bucket of footage must not be enough to delete it.
            if {"Key": _RUN, "Value": name.removeprefix("framewell-")} in tags:
                yield "bucket", name, tags, partial(self._remove_bucket, name)

    def _remove_bucket(self, name: str) -> None:
        for page in self._s3.get_paginator("list_objects_v2").paginate(Bucket=name):
            if keys := [{"Key": item["Key"]} for item in page.get("Contents", ())]:
                self._s3.delete_objects(Bucket=name, Delete={"Objects": keys, "Quiet": True})
        self._s3.delete_bucket(Bucket=name)

    def _identities(self, run: str | None) -> _Found:
        iam = self._iam
        for kind, key, remove in (
            ("instance_profile", "InstanceProfile", self._remove_profile),
            ("role", "Role", self._remove_role),
        ):
            listed = iam.get_paginator(f"list_{kind}s").paginate(PathPrefix=f"{_IAM_PATH}{self.region}/")
            for item in listed.search(f"{key}s[]"):
                name = item[f"{key}Name"]
                if name.startswith(f"framewell-{run or ''}"):
                    tags = _unless_gone(partial(getattr(iam, f"list_{kind}_tags"), **{f"{key}Name": name}))
                    yield kind.replace("_", " "), name, tags.get("Tags", []), partial(remove, item)

    def _remove_profile(self, profile: dict[str, Any]) -> None:
        name = profile["InstanceProfileName"]
        for role in profile["Roles"]:
            self._iam.remove_role_from_instance_profile(InstanceProfileName=name, RoleName=role["RoleName"])
        self._iam.delete_instance_profile(InstanceProfileName=name)

    def _remove_role(self, role: dict[str, Any]) -> None:
        for policy in self._iam.list_role_policies(RoleName=role["RoleName"])["PolicyNames"]:
            self._iam.delete_role_policy(RoleName=role["RoleName"], PolicyName=policy)
        self._iam.delete_role(RoleName=role["RoleName"])


def _unless_gone(ask: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    try:
        return ask()
    except ClientError as error:
        # A bucket that we may not look at is not one that a run made.
        if error.response["Error"]["Code"] in (
            "NoSuchTagSet",
            "NoSuchBucket",
            "NoSuchEntity",
            "AccessDenied",
        ):
            return {}
        raise
