"""Checks table.pml with Spin: every interleaving keeps the promises, and none of its rules can be spared."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.servers import require

MODEL = Path(__file__).with_name("table.pml")
RULES = sorted(set(re.findall(r"def (WITHOUT_\w+)", MODEL.read_text())))
# The order of a search decides only how soon it meets a fault. Most are near if the subject moves first.
ORDERS = {"WITHOUT_WITNESS_FIRST": ["-DT_REVERSE"], "WITHOUT_FLOOR_AFTER_PUT": []}


def verify(folder, without=None):
    def run(*command):
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout

    require("gcc")
    run(require("spin"), *([f"-D{without}"] if without else []), "-a", MODEL)
    # Only the whole search lasts long enough to repay the optimiser.
    options = ["-O0", *ORDERS.get(without, ["-DP_REVERSE"])] if without else ["-O2"]
    run("gcc", *options, "-DSAFETY", "-w", "-o", "pan", "pan.c")
    return run("./pan", "-w22", "-n")


def test_no_interleaving_breaks_a_promise(tmp_path):
    report = verify(tmp_path)
    assert "errors: 0" in report
    assert "Search not completed" not in report
    assert "too small" not in report


@pytest.mark.parametrize("without", RULES)
def test_taking_a_rule_away_breaks_one(tmp_path, without):
    assert re.search(r"pan:1: assertion violated (?!- invalid array)", verify(tmp_path, without))
