import pytest
from click.testing import CliRunner

from framewell.cli import main
from framewell.model.units import parse_duration, parse_size
from framewell_loadtest.steps import ParameterError, expand


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("10MB", 10**7),
        ("10 MiB", 10 << 20),
        ("100kb", 10**5),
        ("12.8MB", 12_800_000),
        (4096, 4096),
        ("1G", 10**9),
    ],
)
def test_sizes_read_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("500 ms", 0.5), (2, 2), ("5min", 300)]
)
def test_durations_read_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"sise": "1MB"}, "sise"),
        ({"size": "10Mb"}, "size"),
        ({"size": "90s"}, "size"),
        ({"size": "6GiB"}, "size"),
        ({"threads": 0}, "threads"),
        ({"threads": []}, "threads"),
        ({"duration": "10MB"}, "duration"),
        ({"via": "ftp"}, "framewell, store, defaults"),
    ],
)
def test_a_wrong_parameter_is_refused_by_name(parameters, named):
    with pytest.raises(ParameterError, match=named):
        expand("sweep", parameters)


def test_a_setting_that_a_route_ignores_makes_no_more_steps():
    given = {"operation": "read", "size": "1MB", "threads": [1, 8], "via": ["framewell", "defaults"]}
    steps = expand("sweep", given)
    assert [(step.via, step.threads) for step in steps] == [
        ("framewell", 1),
        ("framewell", 8),
        ("defaults", 1),
    ]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("sweep --size 10Mb", "size"),
        ("playback --preset 16k", "prores-hd"),
        ("live --link slow", "30ms,50MiB"),
        ("live --store folder --link s3", "--store minio"),
        ("live --store gs://bucket", "s3://BUCKET"),
        ("live --url nowhere", "http://"),
        ("compare s3-wrte", "--list"),
        ("compare rados --rados pool", "rados://POOL"),
    ],
)
def test_a_mistake_on_the_command_line_gets_its_cure_and_makes_nothing(words, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["bench", *words.split()])
    assert isinstance(result.exception, SystemExit)
    assert named in result.output
    assert not list(tmp_path.iterdir())
