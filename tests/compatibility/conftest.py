import io
import subprocess
import tarfile

import pytest

from tests.servers import ROOT, require, skip

RELEASES = {"0.1.0": "db9a79da8248501d3c07117e3622025e9d255150"}


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the source of each release in turn, taken from the git history."""
    parts = ["pyproject.toml", "clients", "service", "loadtest"]
    command = [require("git", "install git"), "archive", RELEASES[request.param], *parts]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, check=False)
    if done.returncode:
        skip(f"Release {request.param} needs a git clone with its whole history: {done.stderr.decode()}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as tar:
        tar.extractall(folder)
    return folder
