import uuid

import numpy as np
import pytest

from framewell import Client
from framewell.media.ingest import ingest_media
from tests.media.clips import ffmpeg, probe
from tests.media.conftest import client, clip, relay, stored

__all__ = ["client", "clip", "relay", "stored"]


@pytest.fixture(autouse=True)
def index_folder(tmp_path, monkeypatch):
    """Each test is a new host."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/framewell/indexes"


@pytest.fixture(scope="session")
def movies(service, clip):
    """One with sound, and one with open GOPs and none. Each has 90 frames. No test may change them."""
    with Client(service.url) as client:
        tags = {"h264.mp4": {"class": "cat", "only": "here"}, "open-gop.mp4": {"class": "dog"}}
        yield [
            ingest_media(client, clip(name), label=f"{name} {unique()}", tags=tags[name]).flow
            for name in tags
        ]


def unique():
    return uuid.uuid4().hex


def snapshot_of(client, flows):
    return client.create_snapshot(unique(), flows=flows)


def decoded(path, turned=False):
    """Every picture of a file, by the ffmpeg program."""
    [stream] = probe(path, "stream=width,height", "-select_streams", "v:0")["streams"]
    sides = (stream["height"], stream["width"])[:: -1 if turned else 1]
    rgb = "-an", "-fps_mode", "passthrough", "-pix_fmt", "rgb24"
    return np.frombuffer(ffmpeg("-i", path, *rgb, "-f", "rawvideo", "-"), np.uint8).reshape(-1, *sides, 3)


def as_rgb(flow):
    """Every picture of a flow, by `pictures`, which tests/media holds to the ffmpeg program."""
    times = [info.timestamp for info in flow.tracks()[0].frames() if not info.discard]
    return np.stack([picture.to_ndarray(format="rgb24") for picture in flow.pictures(times)])


def everything(dataset, key="pictures"):
    return np.stack([sample[key] for sample in dataset.__getitems__(range(len(dataset)))])
