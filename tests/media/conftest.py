import re
import shlex
import uuid

import pytest

from framewell.media.ingest import ingest_media
from tests.cli.conftest import client, framewell, relay
from tests.media.clips import LAYOUTS, RECIPES, ffmpeg

__all__ = ["client", "framewell", "relay"]


@pytest.fixture(scope="session")
def clip(request, tmp_path_factory):
    """The path of a clip or a public sample, by name. A test file may have recipes of its own."""
    folders = {}

    def make(name, recipes=RECIPES | LAYOUTS):
        if name not in recipes:
            return request.getfixturevalue("shared_dir") / "samples" / name
        folder = folders.get(id(recipes)) or folders.setdefault(id(recipes), tmp_path_factory.mktemp("clips"))
        path = folder / name
        if not path.exists():
            recipe = re.sub(r"\{(.*?)\}", lambda other: str(make(other[1], recipes)), recipes[name])
            ffmpeg(*shlex.split(recipe, posix=False), path)
        return path

    return make


@pytest.fixture
def stored(client, clip):
    """Ingests a clip, or any path, as new flows."""

    def ingest(name, **options):
        path = clip(name) if isinstance(name, str) else name
        result = ingest_media(client, path, label=uuid.uuid4().hex, **options)
        assert result.problems == []
        return result.flow

    return ingest
