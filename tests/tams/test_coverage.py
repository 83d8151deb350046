import os
import re
import subprocess
import sys

import pytest

from tests.api.remote import http
from tests.servers import ROOT


def shape_of(operation):
    return re.sub(r"\{.*?\}", "{}", operation)


def test_every_operation_has_a_route_that_takes_its_query(tams, spec):
    paths = http().get(f"{tams.service.url}/openapi.json").json()["paths"]
    routes = {shape_of(f"{m.upper()} {path}"): route for path in paths for m, route in paths[path].items()}
    assert len(spec.operations) > 80
    assert {shape_of(name) for name in spec.operations} - routes.keys() == set()
    for name, operation in spec.operations.items():
        wanted = {p["name"] for p in operation.get("parameters", []) if p.get("in") == "query"}
        taken = {p["name"] for p in routes[shape_of(name)].get("parameters", [])}
        # OpenAPI cannot describe a parameter whose name holds a tag's.
        assert {parameter for parameter in wanted - taken if "{" not in parameter} == set(), name


def test_every_operation_has_a_test_that_calls_it(spec, expect_calls):
    expect_calls(spec.operations)


@pytest.mark.parametrize(
    ("expected", "options", "status"),
    [
        ("ABC", ["--numprocesses=2", "--dist=loadfile"], 1),
        ("ABC", [], 1),
        ("AB", ["--numprocesses=2", "--dist=loadfile"], 0),
        ("ABC", ["-k", "not test_b"], 0),
        ("ABC", ["test_a.py", "test_all.py"], 0),
    ],
)
def test_an_uncalled_operation_fails_a_whole_run_but_not_a_partial_one(expected, options, status, tmp_path):
    for name in "ab":
        test = f"from tests.tams.coverage import called\ndef test_{name}(): called.add({name.upper()!r})"
        (tmp_path / f"test_{name}.py").write_text(test)
    (tmp_path / "test_all.py").write_text(f"def test_all(expect_calls): expect_calls({expected!r})")
    command = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-p", "tests.tams.coverage", *options]
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    assert ("No test had a 2xx from: C\n" in done.stdout) == bool(status)
