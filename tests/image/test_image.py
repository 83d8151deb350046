"""The image, started as `docker run`, compose.yaml and the chart start it. Only addresses are changed."""

import json
import os
import random
import re
import subprocess

import httpx
import psutil
import pytest

from framewell import Client
from tests.deploy.cluster import Cluster, Namespace
from tests.image.conftest import USER
from tests.image.container import Container
from tests.media.clips import ffmpeg
from tests.servers import ROOT, Ceph, Process, free_port, require, wait_until
from tests.store import raw

pytestmark = pytest.mark.timeout(1200)

TOKEN = "a-token-that-is-long-enough-for-tests"


def ready(container):
    container.process.wait_until(lambda: "ready at" in container.process.log)
    return container


@pytest.fixture
def camera(tmp_path):
    """The text of a feeds.toml, whose one feed is being sent."""
    url, clip = f"udp://127.0.0.1:{free_port()}", tmp_path / "clip.ts"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=160x96:r=25:d=2", "-c:v", "libx264", "-g", 10, "-bf", 0, clip)
    command = [require("ffmpeg"), "-re", "-stream_loop", 300, "-i", clip, "-c", "copy", "-f", "mpegts", url]
    sender = Process(command, tmp_path / "camera.log")
    yield f'[[feed]]\nlabel = "door"\nurl = "{url}"\nsegment = "1s"\n'
    sender.kill()


def check_recording_and_viewer(recorder, url, token):
    with Client(url, token=token) as client:

        def first_frame():
            tracks = [track for flow in client.flows(label="door") for track in flow.tracks()]
            return next(((track.id, info.timestamp) for track in tracks for info in track.frames()), None)

        flow, timestamp = recorder.process.wait_until(first_frame)
    assert recorder.stop() == 0
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
        assert http.get(f"/flows/{flow}/pictures/{timestamp}.png").content.startswith(b"\x89PNG")
        assert http.get(f"/flows/{flow}/pictures/{timestamp}.jpg").content.startswith(b"\xff\xd8")
        assets = re.findall(r'(?:src|href)="(ui/[^"]+)"', http.get("/ui").text)
        assert assets
        assert all(http.get(f"/{asset}").is_success for asset in [*assets, "docs"])


def test_it_runs_as_its_own_user_and_cannot_write_to_its_root(image):
    container = Container(image)
    assert container.output("id", "-un") == "framewell\n"
    assert container.output("stat", "-c", "%u", *image.config["Volumes"]) == f"{USER}\n"
    assert "Read-only file system" in container.run("touch", "/data/frame").stderr


def test_it_does_not_start_without_a_token(image, start, volume):
    container = start(image, mounts={"/data": volume(), "/tmp": volume()}, isolated=True)
    assert container.process.popen.wait(60) != 0
    assert "FRAMEWELL_ADMIN_TOKEN" in container.process.log


def test_with_only_a_token_it_is_healthy_and_its_volume_outlives_it(image, start, volume):
    env = {"FRAMEWELL_ADMIN_TOKEN": TOKEN, "FRAMEWELL_TOKEN": TOKEN}
    options = {"env": env, "mounts": {"/data": volume(), "/tmp": volume()}, "isolated": True}
    first = ready(start(image, **options))
    assert first.is_healthy()
    first.output("framewell", "demo")
    assert first.stop() == 0
    assert "demo" in ready(start(image, **options)).output("framewell", "ls")


def test_compose_serves_records_and_checks_its_health(image, start, volume, own_redis, camera):
    command = [require("docker-compose"), "--profile", "record", "config", "--format", "json"]
    rendered = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"FRAMEWELL_ADMIN_TOKEN": TOKEN})
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    addresses = {"redis://redis:6379": own_redis.url, "http://framewell:8080": url}

    def up(name, **env):
        service = json.loads(rendered)["services"][name]
        env |= {name: addresses.get(value, value) for name, value in service["environment"].items()}
        mounts = {target: volume() for target in service.get("tmpfs", [])}
        for mount in service["volumes"]:
            is_feeds = mount["type"] == "bind"
            mounts[mount["target"]] = volume({"feeds": camera}) / "feeds" if is_feeds else volume()
        words = image.config["Entrypoint"] + (service["command"] or image.config["Cmd"])
        return start(image, words, env=env, mounts=mounts)

    service = ready(up("framewell", FRAMEWELL_HOST="127.0.0.1", FRAMEWELL_PORT=port))
    assert service.is_healthy()
    check_recording_and_viewer(up("recorder"), url, TOKEN)

    # A worker that is killed leaves its decoder to process 1, which must collect it.
    family = service.init.children(recursive=True)
    decoder = max(family, key=lambda process: len(process.parents()))
    decoder.parent().kill()
    wait_until(lambda: not psutil.pid_exists(decoder.pid), "the decoder to be collected", 20)
    wait_until(service.is_healthy)

    assert service.stop() == 0
    assert not service.is_healthy()


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture(params=["s3", "rados"])
def store_values(request, cluster):
    """A namespace that has a store's Secret, the chart's values for that store, and the store."""
    namespace = Namespace(cluster)
    if request.param == "s3":
        store = request.getfixturevalue("minio").new_store()
        keys = {name: store.env[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        namespace.create("secrets", "store", stringData=keys)
        s3 = {"endpoint": store.server.url, "region": "us-east-1", "existingSecret": "store"}
        yield namespace, {"url": store.url, "s3": s3}, store
        return
    with Ceph(cephx=True) as ceph:
        store = ceph.new_store("main")
        files = {"ceph.conf": f"[global]\nmon_host = v2:127.0.0.1:{ceph.port}\n"}
        files["keyring"] = (ceph.directory / "keyring").read_text()
        namespace.create("secrets", "store", stringData=files)
        yield namespace, {"url": store.url, "ceph": {"user": "framewell", "existingSecret": "store"}}, store


def test_the_charts_pods_store_record_and_scrub(image, start, volume, own_redis, camera, store_values):
    namespace, values, store = store_values
    namespace.create("secrets", "feeds", stringData={"feeds.toml": camera})
    recorder = {"enabled": True, "feedsSecret": "feeds"}
    namespace.deploy({"store": values, "recorder": recorder, "redis": {"external": {"url": own_redis.url}}})
    port, token = str(free_port()), namespace.secret("framewell-auth", "admin-token")
    url = f"http://127.0.0.1:{port}"
    addresses = {"::": "127.0.0.1", "8080": port, "http://framewell:8080": url}

    def files(source):
        secret = source.get("secret", {}).get("secretName")
        keys = namespace.get("secrets", secret)["data"] if secret else ()
        return {key: namespace.secret(secret, key) for key in keys}

    def run(name):
        pod, (command, env) = namespace.pod(name), namespace.launch_spec(name, image.config["Entrypoint"])
        folders = {source["name"]: volume(files(source)) for source in pod["volumes"]}
        mounts = {each["mountPath"]: folders[each["name"]] for each in pod["containers"][0]["volumeMounts"]}
        env = {name: addresses.get(value, value) for name, value in env.items()}
        env["AWS_EC2_METADATA_DISABLED"] = "true"
        return start(image, [addresses.get(word, word) for word in command], env=env, mounts=mounts)

    # The larger is more than the container's /dev/shm holds, and goes in stripes or parts.
    frames = [random.Random(size).randbytes(size) for size in (1000, 70 << 20)]
    service = ready(run("framewell"))
    with Client(url, token=token, transfer="proxy") as client:
        flow = client.create_flow(rate="1")
        for n, data in enumerate(frames):
            flow.put(f"{n}:0", data)
    assert service.stop() == 0
    assert raw.names(store)

    own_redis.flush()
    service = ready(run("framewell"))
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert httpx.get(url + namespace.pod()["containers"][0][probe]["httpGet"]["path"]).is_success
    with Client(url, token=token, transfer="proxy") as client:
        assert [bytes(frame.data) for frame in client.flow(flow.id).read()] == frames
    check_recording_and_viewer(run("framewell-recorder"), url, token)
    assert service.stop() == 0
    assert run("framewell-scrub").process.popen.wait(120) == 0
