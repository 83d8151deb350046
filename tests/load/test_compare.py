import json
import time
import urllib.request
from dataclasses import replace

import pytest
from click.testing import CliRunner

from framewell.cli import main
from framewell_loadtest.compare import registry
from framewell_loadtest.compare.row import Measure, Row, Trial, at_least, at_most
from framewell_loadtest.compare.runner import run_row
from framewell_loadtest.rig import CannotRun, Rig, Shape


def scripted(ours, theirs, calls=None, **fields):
    def side(name, values):
        values = iter(values)
        return lambda: (calls is not None and calls.append(name)) or Measure(next(values), 2e9, 1)

    trial = Trial(side("ours", ours), theirs and side("theirs", theirs))
    return replace(Row("row", "group", "Work", "base", "MB/s", at_least(2), lambda *_: trial), **fields)


def raising(error):
    def prepare(*_):
        raise error

    return scripted([], [], prepare=prepare)


def test_the_sides_take_turns_and_the_medians_leave_out_the_warm_up():
    calls = []
    outcome = run_row(scripted([999, 30, 10, 20], [1, 4, 5, 100], calls), Rig())
    assert calls == ["ours", "theirs"] * 4
    assert (outcome.ours.value, outcome.baseline.value, outcome.ratio) == (20, 5, 4)
    assert outcome.ours.client_cpu_per_gb == 0.5


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        (scripted([2], [1]), "met"),
        (scripted([1.9], [1]), "missed"),
        (scripted([1], [2], lower_is_better=True), "met"),
        (scripted([2], [1], lower_is_better=True), "missed"),
        (scripted([301], None, target=at_most(300)), "missed"),
        (scripted([1], [1], target=None), "measured"),
        (scripted([1], [0]), "failed"),
        (raising(CannotRun("Install it.")), "not run"),
        (raising(OSError("It broke.")), "failed"),
    ],
)
def test_verdicts(row, verdict):
    assert run_row(row, Rig(), runs=1, small=True).verdict == verdict


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--check"], 1)])
def test_a_missed_target_is_printed_and_fails_only_a_check(flags, code, monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "all_rows", lambda: [scripted([3] * 4, [2] * 4)])
    result = CliRunner().invoke(main, ["bench", "compare", "--json", str(tmp_path / "rows.json"), *flags])
    assert result.exit_code == code
    cells = [cell.strip() for cell in result.stdout.splitlines()[5].split("|")]
    assert cells[1:9] == ["row", "Work", "base", "3 MB/s", "2 MB/s", "1.5× (1.5–1.5)", "≥ 2×", "missed"]
    assert len(json.loads((tmp_path / "rows.json").read_text())["rows"][0]["ours"]["runs"]) == 3


def test_rows_are_chosen_by_name_group_or_pattern():
    names = [row.name for row in registry.all_rows()]
    assert len(set(names)) == len(names)
    chosen = registry.select(["rados", "s3-*-tls", "folder-durable", "rados-read"])
    expected = ["s3-write-tls", "s3-read-tls", "folder-durable", "rados-write", "rados-read"]
    assert [row.name for row in chosen] == [*expected, "rados-read-direct"]


def run_small(name, rig):
    outcome = run_row(registry.select([name])[0], rig, runs=1, small=True)
    if outcome.verdict == "not run":
        pytest.skip(outcome.reason)
    assert outcome.verdict != "failed", outcome.reason
    assert outcome.ours.value > 0
    assert not list(rig.scratch.iterdir())


QUICK_ROWS = [
    "folder-get-100kb",
    "frame-one-flow",
    "memory-2gb-folder",
    "scale-key-spread",
    "years-simulated",
    "idle-list",
    "search",
    "project-lists",
    "overload-playback",
]
LONG_ROWS = [
    "s3-write-tls",
    "link-read-latency",
    "floor-frame-one-flow",
    "camera-followed",
    "card-clip-requests",
    "mirror-lag",
    "dataset-pixels",
    "viewer-step",
    "files-seek",
    "mount-link",
]


@pytest.mark.parametrize(
    "name", QUICK_ROWS + [pytest.param(row, marks=pytest.mark.long) for row in LONG_ROWS]
)
def test_a_real_row_runs_and_leaves_nothing(name, tmp_path, forked_services):
    run_small(name, Rig(tmp_path))


@pytest.mark.long
def test_the_rados_row_runs(ceph, tmp_path, monkeypatch):
    for name, value in ceph.env.items():
        monkeypatch.setenv(name, value)
    run_small("rados-write", Rig(tmp_path, rados=f"rados://{ceph.pool}"))


def test_a_link_is_no_faster_than_its_shape_and_counts_what_crosses_it(tmp_path):
    with Rig(tmp_path) as rig:
        (root := rig.folder()).joinpath("file").write_bytes(data := bytes(range(256)) * 4000)
        try:
            link = rig.link(rig.nginx(root), Shape(latency=0.1, bandwidth=5e6))
        except CannotRun as error:
            pytest.skip(str(error))
        began = time.monotonic()
        with urllib.request.urlopen(f"{link.url}/file") as reply:
            assert reply.read() == data
        assert time.monotonic() - began > 0.1 + len(data) / 5e6 - 0.02
        traffic = link.traffic()
        assert traffic.requests == 1
        assert len(data) < traffic.received < len(data) + 1000


def test_a_service_that_does_not_start_fails_its_row_with_the_reason(tmp_path):
    row = scripted([], [], prepare=lambda rig, _: rig.serve("ftp://nowhere"))
    outcome = run_row(row, Rig(tmp_path))
    assert outcome.verdict == "failed"
    assert "--store" in outcome.reason
