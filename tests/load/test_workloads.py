import json
from functools import partial

import pytest
from click.testing import CliRunner

from framewell import Client
from framewell.cli import main
from framewell_loadtest import workloads
from framewell_loadtest.results import load_results
from framewell_loadtest.rig import CannotRun, Rig, Shape
from framewell_loadtest.steps import Cameras, Frametest, Live, Playback, Sweep
from framewell_loadtest.workloads import Target, run_step

BRIEF = {"warmup": 0, "duration": 0.3}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig


@pytest.fixture(scope="module")
def store(rig):
    return rig.folder()


@pytest.fixture(scope="module")
def target(rig, store):
    return Target(rig.serve(store, workers=1).url, bucket=rig.folder())


@pytest.fixture(scope="module")
def bucket(rig):
    try:
        return rig.minio()
    except CannotRun as error:
        pytest.skip(str(error))


def damage(folder):
    for path in folder.rglob("*"):
        if path.is_file() and path.stat().st_size > 50_000:
            with path.open("r+b") as file:
                for offset in range(1000, path.stat().st_size, 50_000):
                    file.seek(offset)
                    file.write(b"damage")


@pytest.mark.parametrize(
    "step",
    [
        *(
            Sweep(operation=operation, via=via, size=100_000, threads=2, **BRIEF)
            for operation in ("write", "read")
            for via in ("framewell", "store", "defaults")
        ),
        Frametest(operation="read", preset="2k", **BRIEF),
        Playback(streams=2, cache="warm", buffer=900, **BRIEF),
        Cameras(streams=2, **BRIEF),
        Live(followers=3, fps=5, warmup=0, duration=1),
    ],
    ids=str,
)
def test_a_workload_measures_and_removes_only_what_it_made(step, target):
    with Client(target.url) as client:
        theirs = client.create_flow(label="framewell bench")
        theirs.put("0:0", b"precious")
        result = run_step(step, target)
        assert (result.failure, result.first_error) == (None, None)
        assert result.bytes > 0
        assert result.histogram
        assert result.client_cpu > 0
        assert result.service_cpu is not None
        assert [flow.id for flow in client.flows()] == [theirs.id]
        assert theirs.get("0:0").data == b"precious"
        assert not list(target.bucket.iterdir())
        theirs.destroy()


def test_going_straight_to_a_bucket_leaves_only_what_was_there(target, bucket):
    s3, mine = bucket.client(), bucket.under("straight")
    s3.put_object(Bucket=bucket.name, Key="straight/bench/theirs", Body=b"precious")
    step = Sweep(operation="write", via="store", size=100_000, threads=2, **BRIEF)
    result = run_step(step, Target(target.url, bucket=mine))
    assert (result.failure, result.first_error) == (None, None)
    assert result.bytes > 0
    listed = s3.list_objects_v2(Bucket=bucket.name, Prefix="straight/")["Contents"]
    assert [item["Key"] for item in listed] == ["straight/bench/theirs"]


@pytest.mark.long
def test_a_slowed_store_drops_frames(rig, bucket):
    link = rig.link(bucket.endpoint, Shape())
    service = rig.serve(bucket.under("slowed"), workers=1, env={"FRAMEWELL_S3_PUBLIC_ENDPOINT": link.url})
    step, target = Playback(streams=1, buffer=120, warmup=0, duration=0.09), Target(service.url)
    quick = run_step(step, target)
    slow = run_step(step, target, start=lambda: link.reshape(Shape(latency=4.2)))
    assert (quick.failure, quick.errors, quick.dropped) == (None, 0, 0)
    assert (slow.failure, slow.errors, slow.dropped) == (None, 0, 3)


def test_a_corrupted_frame_fails_the_run(target, store, tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "run_step", partial(run_step, start=partial(damage, store)))
    words = f"bench playback --url {target.url} --streams 1 --duration 0.2 --warmup 0 --buffer 900"
    result = CliRunner().invoke(main, [*words.split(), "--out", str(tmp_path)])
    assert result.exit_code == 1
    assert "corrupt" in result.output
    assert load_results(tmp_path).steps[0].hosts[0].corrupt
    assert "void" in (tmp_path / "report.html").read_text()


def test_corruption_is_noticed_without_the_help_of_the_sdk(target):
    step = Sweep(operation="read", via="store", size=100_000, threads=1, **BRIEF)
    result = run_step(step, target, start=partial(damage, target.bucket))
    assert result.corrupt
    assert result.bytes == 0


def test_a_step_that_cannot_run_still_reaches_the_starting_line(target):
    started = []
    step = Sweep(operation="read", via="store", size=100_000, threads=1)
    result = run_step(step, Target(target.url), start=lambda: started.append(True))
    assert "--store" in result.failure
    assert started == [True]


def test_an_interruption_removes_the_flows(target):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_step(Cameras(streams=2, **BRIEF), target, start=interrupt)
    with Client(target.url) as client:
        assert client.flows() == []


def test_bench_starts_a_service_of_its_own_and_leaves_only_a_report(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    words = ["bench", "cameras", "--streams", "1", "--duration", "300ms", "--warmup", "0"]
    result = CliRunner().invoke(main, [*words, "--scratch", str(scratch), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    [step] = json.loads((tmp_path / "out/report.json").read_text())["steps"]
    assert (step["workload"], step["errors"]) == ("cameras", 0)
    assert step["mb_per_second"] > 0
    assert not list(scratch.iterdir())
