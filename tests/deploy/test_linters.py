"""The files that a container engine or GitHub reads. tests/image builds and runs the image."""

import json
import os
import subprocess

from tests.servers import ROOT, require


def run(*command, **env):
    return subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)


def test_dockerfile_passes_lint():
    done = run(require("dockerfile-utils"), "lint", "Dockerfile")
    assert (done.returncode, done.stdout.strip()) == (0, "")


def test_compose_file_needs_a_token_and_publishes_on_loopback_only():
    command = require("docker-compose"), "config", "--format", "json"
    refused = run(*command)
    assert refused.returncode != 0
    assert "FRAMEWELL_ADMIN_TOKEN" in refused.stderr
    services = json.loads(run(*command, FRAMEWELL_ADMIN_TOKEN="t").stdout)["services"].values()
    assert [port["host_ip"] for service in services for port in service.get("ports", [])] == ["127.0.0.1"]


def test_compose_file_records_only_when_asked_and_keeps_the_spool():
    def services(*profile):
        done = run(
            require("docker-compose"), *profile, "config", "--format", "json", FRAMEWELL_ADMIN_TOKEN="t"
        )
        return json.loads(done.stdout)["services"]

    assert "recorder" not in services()
    recorder = services("--profile", "record")["recorder"]
    mounts = {mount["target"]: mount["type"] for mount in recorder["volumes"]}
    assert mounts == {recorder["command"][1]: "bind", os.path.split(recorder["command"][-1])[0]: "volume"}
    assert recorder["environment"]["FRAMEWELL_TOKEN"] == "t"


def test_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github/workflows").glob("*.yml"))
    done = run(require("actionlint"), "-shellcheck", require("shellcheck"), *workflows)
    assert done.returncode == 0, done.stdout + done.stderr
