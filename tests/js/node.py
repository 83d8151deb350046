"""Runs Node, and the test files in clients/js/test."""

import fcntl
import json
import os
import subprocess
from pathlib import Path

from tests.servers import ROOT, require, skip

PACKAGE = ROOT / "clients" / "js"


def run(program, *args, cwd=PACKAGE, env=None):
    """Its standard output. On failure, all that it printed."""
    path = require(program)
    search_path = f"{Path(require('node')).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": search_path} | (env or {})
    done = subprocess.run(
        [path, *map(str, args)], cwd=cwd, env=env, capture_output=True, text=True, timeout=850, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_sdk():
    if not (PACKAGE / "node_modules").is_dir():
        skip("The JS SDK's packages are not installed: run `npm ci` in clients/js")
    with (PACKAGE / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        built = PACKAGE / "dist" / "index.js"
        newest = max(path.stat().st_mtime for path in (PACKAGE / "src").rglob("*.ts"))
        if not built.exists() or built.stat().st_mtime < newest:
            run("npm", "run", "build:sdk")


def run_tests(name, **given):
    report = run(
        "node",
        "--test-reporter=spec",
        f"test/{name}.test.js",
        env={"FRAMEWELL_TEST_GIVEN": json.dumps(given)},
    )
    print(report)
    assert "ℹ pass 0\n" not in report
    assert "ℹ skipped 0\n" in report
