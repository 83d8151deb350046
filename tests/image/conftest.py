import contextlib
import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.image.builder import Builder
from tests.image.container import Container
from tests.servers import ROOT, skip

_ASKED_FOR = os.environ.get("FRAMEWELL_TEST_DEBIAN")
RELEASE = _ASKED_FOR or "trixie"
USER = 10001


@pytest.fixture(scope="session")
def builder():
    if os.geteuid() != 0:
        skip("Building the image takes root")
    with (
        tempfile.TemporaryDirectory(prefix="fw-images-") as folder,
        contextlib.closing(Builder(Path(folder), RELEASE)) as opened,
    ):
        yield opened


@pytest.fixture(scope="session")
def image(builder):
    return builder.build(ROOT, *(["--build-arg", f"DEBIAN={RELEASE}"] if _ASKED_FOR else []))


@pytest.fixture
def volume(tmp_path):
    """Makes a folder of the image's user, with these files."""

    def make(files=None):
        (folder := tmp_path / uuid.uuid4().hex).mkdir()
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        shutil.chown(folder, USER, USER)
        return folder

    return make


@pytest.fixture
def start(tmp_path):
    """Takes a command and the arguments of `Container`. The container ends with the test."""
    with contextlib.ExitStack() as stack:

        def run(image, command=None, **options):
            container = Container(image, **options).start(tmp_path / f"{uuid.uuid4().hex}.log", command)
            stack.callback(lambda: print(container.process.log[-8000:]))
            stack.callback(container.process.kill)
            return container

        yield run
