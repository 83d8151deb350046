"""A program written against a release runs on today's service, with that release's SDK or with today's."""

import json
import shutil

import av
import pytest

from tests.compatibility.running import run_script
from tests.js.node import PACKAGE, run
from tests.media.clips import hashes
from tests.media.conftest import clip
from tests.servers import ROOT, skip

__all__ = ["clip"]


@pytest.fixture(params=["service", "s3_service"])
def url(request):
    return request.getfixturevalue(request.param).url


@pytest.fixture(params=["released-sdk", "todays-sdk"])
def sdk(request, release):
    return release if request.param == "released-sdk" else ROOT


def test_frames_are_written_read_followed_and_clipped(sdk, url, tmp_path):
    run_script(sdk, "program.py", "frames", url, cwd=tmp_path)


def test_a_sequence_is_ingested_and_exported(sdk, url, tmp_path):
    run_script(sdk, "program.py", "sequence", url, cwd=tmp_path)


def test_a_movie_is_ingested_clipped_and_exported(sdk, url, clip, tmp_path):
    if sdk != ROOT and not av.__version__.startswith("18."):
        skip("Release 0.1.0 reads media only with PyAV 18: use Python 3.11")
    shutil.copy(clip("h264.mp4"), tmp_path / "in.mp4")
    run_script(sdk, "program.py", "movie", url, cwd=tmp_path)
    source = hashes(clip("h264.mp4"))
    assert hashes(tmp_path / "whole.mp4") == source
    assert hashes(tmp_path / "clip.mp4")[0] == source[0][40:70]
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="session")
def released_js(release):
    if not (PACKAGE / "node_modules").is_dir():
        skip("The JS SDK's packages are not installed: run `npm ci` in clients/js")
    package = release / "clients/js"
    (package / "node_modules").symlink_to(PACKAGE / "node_modules")
    run("node", "node_modules/typescript/bin/tsc", "-p", "tsconfig.sdk.json", "--noCheck", cwd=package)
    return package


def test_the_released_js_sdk_passes_its_own_tests(released_js, url):
    given = {"FRAMEWELL_TEST_GIVEN": json.dumps({"url": url, "transfer": "auto"})}
    report = run("node", "--test-reporter=spec", "test/node.test.js", cwd=released_js, env=given)
    assert "ℹ pass 0\n" not in report
