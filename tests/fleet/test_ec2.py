"""Terraform against LocalStack. Each apply takes tens of seconds, so each is looked at from many sides."""

import fnmatch
import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest

from framewell_loadtest.fleet import FleetError, quota
from framewell_loadtest.fleet.leftovers import Account
from framewell_loadtest.results import load_results
from tests.fleet.cloud import Cloud, tags
from tests.fleet.command import FLEET, fleet, write_experiment
from tests.servers import ROOT, LocalStack, Process

pytestmark = [pytest.mark.xdist_group("terraform"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with LocalStack() as localstack:
        cloud = Cloud(localstack, tmp_path_factory.mktemp("cloud"))
        yield cloud
        cloud.close()


def apply_and_lose_the_state(cloud):
    folder = cloud.folder / "orphan"
    folder.mkdir()
    for source in (ROOT / "infra/terraform").glob("*.tf*"):
        (folder / source.name).write_bytes(source.read_bytes())
    (folder / "build").write_text("build")
    host = {"instance_type": "t3.medium", "architecture": "x86_64", "burstable": True}
    variables = {
        "run": "orphan",
        "region": "us-east-1",
        "zone": "us-east-1a",
        "deadline": int(time.time()) + 3600,
        "python": "3.11",
        "builds": {"x86_64": str(folder / "build")},
        "hosts": {f"{role}-1": host | {"role": role} for role in ("service", "load")},
    }
    (folder / "terraform.tfvars.json").write_text(json.dumps(variables))
    for command in ("fmt -check", "init", "validate", "apply -auto-approve -parallelism=32"):
        words = ["terraform", *command.split(), "-no-color"]
        done = subprocess.run(words, cwd=folder, env=cloud.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def applying(cloud):
    """An apply is mostly waiting, so this one goes on beside the first test."""
    with ThreadPoolExecutor() as pool:
        yield pool.submit(apply_and_lose_the_state, cloud)


@pytest.fixture(scope="module")
def orphan(cloud, applying):
    applying.result()
    return cloud.instances("orphan")


@pytest.mark.long
def test_hosts_boot_the_build_and_ctrl_c_keeps_the_results_and_destroys_them(cloud, applying, tmp_path):
    experiment = write_experiment(tmp_path, "hosts = [1, 2]", 'operation = "read"')
    command = [*FLEET, "run", experiment, "--yes", "--id", "whole", "--out", tmp_path]
    run = Process(command, tmp_path / "output", cloud.env)
    run.wait_until(lambda: time.sleep(0.5) or len(cloud.instances("whole")) == 3, 400)
    assert run.log.index("at most $") < run.log.index("Starting hosts")
    for name, instance in cloud.instances("whole").items():
        cloud.boot(name, cloud.user_data(instance))

    run.wait_until(lambda: run.log.count("Starting hosts") == 2, 400)
    run.wait_until(lambda: time.sleep(0.5) or "load-2" in cloud.instances("whole"), 200)
    run.signal(signal.SIGINT)
    run.wait_until(lambda: "Destroying" in run.log, 200)
    for impatient in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        run.signal(impatient)
    assert run.popen.wait(400) == 130, run.log

    steps = load_results(tmp_path).steps
    assert [(result.step.via, result.problems) for result in steps] == [("framewell", []), ("store", [])]
    assert all(result.frames_per_second > 0 and result.fleet.dollars_per_hour > 0 for result in steps)
    assert (tmp_path / "report.html").exists()
    assert "Destroy complete!" in (tmp_path / "terraform.log").read_text()
    assert not [name for name in cloud.everything() if "whole" in name]
    assert cloud.instances("whole") == {}
    assert "Found nothing" in fleet("destroy", "whole", env=cloud.env).stdout
    assert "valkey" in cloud.hosts["redis-1"].calls[1]


def test_hosts_are_closed_to_the_outside_and_end_when_shut_down(cloud, orphan):
    assert set(orphan) == {"service-1", "load-1"}
    for instance in orphan.values():
        assert instance["MetadataOptions"]["HttpTokens"] == "required"
        assert not instance.get("PublicIpAddress")
        assert cloud.attribute(instance, "instanceInitiatedShutdownBehavior") == "terminate"
        assert int(tags(instance)["framewell:deadline"]) > time.time()
    inside = [{"Name": "vpc-id", "Values": [orphan["load-1"]["VpcId"]]}]
    groups = cloud.ec2.describe_security_groups(Filters=inside)["SecurityGroups"]
    rules = [rule for group in groups if group["GroupName"] != "default" for rule in group["IpPermissions"]]
    assert sorted(rule["FromPort"] for rule in rules) == [6379, 8080]
    assert not any(rule["IpRanges"] for rule in rules)
    [endpoint] = cloud.ec2.describe_vpc_endpoints(Filters=inside)["VpcEndpoints"]
    assert (endpoint["VpcEndpointType"], endpoint["ServiceName"]) == ("Gateway", "com.amazonaws.us-east-1.s3")
    [rule] = cloud.s3.get_bucket_lifecycle_configuration(Bucket="framewell-orphan")["Rules"]
    assert rule["Expiration"]["Days"] == 1


@pytest.mark.parametrize(
    ("action", "key", "roles"),
    [
        ("GetObject", "build/x86_64.tar.gz", "load redis service"),
        ("PutObject", "build/x86_64.tar.gz", ""),
        ("GetObject", "mailbox/orders/service/service-1", "service"),
        ("PutObject", "mailbox/orders/load/load-1", ""),
        ("PutObject", "mailbox/hosts/load-1/status", "load"),
        ("PutObject", "store/0a1b/frame", "service"),
        ("DeleteObject", "direct/bench/object", "load"),
    ],
)
def test_each_role_has_only_its_share_of_the_bucket(cloud, orphan, action, key, roles):
    def allows(role):
        policy = cloud.iam.get_role_policy(RoleName=f"framewell-orphan-{role}", PolicyName="bucket")
        return any(
            f"s3:{action}" in statement["Action"]
            and fnmatch.fnmatch(f"arn:aws:s3:::framewell-orphan/{key}", scope)
            for statement in policy["PolicyDocument"]["Statement"]
            for scope in statement["Resource"]
        )

    assert list(filter(allows, ("load", "redis", "service"))) == roles.split()


def test_a_host_sets_its_deadline_first_and_ends_rather_than_run_another_build(cloud, orphan):
    cloud.s3.put_object(Bucket="framewell-orphan", Key="build/x86_64.tar.gz", Body=b"another")
    host = cloud.boot("wrong-build", cloud.user_data(orphan["load-1"]))
    assert host.process.popen.wait(120) != 0
    assert 30 < int(host.calls[0].removeprefix("shutdown -h +")) <= 60
    assert host.calls[-1] == "shutdown -h now"
    log = cloud.s3.get_object(Bucket="framewell-orphan", Key="mailbox/hosts/load-1/log")["Body"].read()
    assert b"build.tar.gz: FAILED" in log


def test_a_host_that_boots_after_the_deadline_ends_at_once(cloud, orphan):
    deadline = tags(orphan["load-1"])["framewell:deadline"]
    host = cloud.boot("late", cloud.user_data(orphan["load-1"]).replace(deadline, "1"))
    host.process.popen.wait(120)
    assert host.calls == ["shutdown -h now"]


def test_a_run_never_takes_the_id_of_another(cloud, orphan, tmp_path):
    done = fleet("run", "smoke", "--yes", "--id", "orphan", "--out", tmp_path, env=cloud.env)
    assert "There is a run orphan already" in done.stderr
    assert cloud.instances("orphan").keys() == orphan.keys()


def test_a_fleet_beyond_what_is_free_of_the_quota_is_refused(cloud, orphan, monkeypatch):
    for name, value in cloud.env.items():
        monkeypatch.setenv(name, value)
    # The orphan's two hosts have four vCPUs. LocalStack knows of no quotas, so only that figure is given.
    account, said = Account("us-east-1"), []
    stage = SimpleNamespace(roles={"load": ("c5.large", 3), "service": ("g5.xlarge", 1)})
    check = partial(quota.check_quota, account, [stage], {"c5.large": 2, "g5.xlarge": 4}, said.append)
    check()
    assert "Cannot read the account's quota" in said.pop()
    monkeypatch.setattr(quota, "read_quota", lambda _: 10)
    check()
    monkeypatch.setattr(quota, "read_quota", lambda _: 9)
    with pytest.raises(FleetError, match="takes 6 vCPUs, and us-east-1 has 4 of its quota of 9 in use"):
        check()


def test_destroy_finds_leftovers_by_tag_and_takes_nothing_else(cloud, orphan):
    cloud.s3.create_bucket(Bucket="framewell-footage")
    copied = {"TagSet": [{"Key": "framewell:run", "Value": "orphan"}]}
    cloud.s3.put_bucket_tagging(Bucket="framewell-footage", Tagging=copied)
    [default] = cloud.ec2.describe_vpcs(Filters=[{"Name": "is-default", "Values": ["true"]}])["Vpcs"]
    subnets = cloud.ec2.describe_subnets(Filters=[{"Name": "vpc-id", "Values": [default["VpcId"]]}])
    theirs = {"framewell-footage", default["VpcId"], *(subnet["SubnetId"] for subnet in subnets["Subnets"])}
    before = cloud.everything()

    assert "Found nothing" in fleet("destroy", "--expired", "--yes", env=cloud.env).stdout
    unasked = fleet("destroy", env=cloud.env)
    assert re.match(r"orphan \(may still be running\): 2 × instance, 1 × bucket", unasked.stdout)
    assert "--yes" in unasked.stderr
    assert cloud.everything() == before

    done = fleet("destroy", "--yes", env=cloud.env)
    assert done.returncode == 0, done.stderr
    assert cloud.everything() == theirs
