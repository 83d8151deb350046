"""Scrubbing a store that is too large for one sitting: by flow, at a rate, without media, and in parts."""

import json
import re
import subprocess
import sys
import time

import pytest

from framewell_service.keys import object_key
from framewell_service.maintenance.scrub import last_scrub
from tests.api.remote import TICK, RemoteFlow, numbered, ok
from tests.api.wire import Frame
from tests.maintenance.conftest import Site
from tests.servers import wait_until
from tests.store import raw


def bytes_checked(done):
    return int(re.search(r"\(([\d,]+) bytes\)", done.stdout)[1].replace(",", ""))


def flip(site, flow, index=0):
    path = site.path_of_frame(flow, index)
    path.write_bytes(path.read_bytes().replace(b"frame", b"flame"))


@pytest.fixture
def s3_site(new_store, start_service, redis_server, monkeypatch):
    location = new_store("s3")
    for name, value in location.env.items():
        monkeypatch.setenv(name, value)
    return Site(location, start_service, redis_server, {})


def test_a_flow_is_found_by_label_and_checked_with_its_tracks(site):
    track, other = (site.flow().write(numbered([0])) for _ in range(2))
    fields = {"format": "urn:x-nmos:format:multi", "flow_collection": [{"id": track.id, "role": "video"}]}
    RemoteFlow.create(site.service, label="movie", **fields)
    flip(site, track)
    flip(site, other)
    done = site.command("scrub", "--flow", "movie")
    assert (done.returncode, track.id in done.stdout, other.id in done.stdout) == (1, True, False), done
    assert "Checked 1 frame " in done.stdout
    assert site.on_store(last_scrub) is None
    assert "No flow has the id or label 'film'" in site.command("scrub", "--flow", "film").stderr
    assert "such as 50MB" in site.command("scrub", "--rate", "fast").stderr


def test_a_shared_object_is_read_once_and_its_damage_is_named_for_each_flow(site):
    origin, clips = site.flow().write(numbered([0])), [site.flow() for _ in range(3)]
    size = site.path_of_frame(origin, 0).stat().st_size
    for clip in clips:
        ok(clip.post("/references", {"flow_id": origin.id, "timerange": "_"}), 201)
    flip(site, origin)
    for flows in ([origin, *clips], clips):
        done = site.command("scrub")
        named = [line.split()[1].rstrip(":") for line in done.stdout.splitlines() if line.startswith("flow ")]
        assert (bytes_checked(done), sorted(named)) == (size, sorted(flow.id for flow in flows)), done
        origin.request("DELETE")
    last = site.on_store(last_scrub)
    assert (last.faults, last.flows, len(last.first_faults), last.finished > last.started) == (3, 3, 3, True)


def test_it_keeps_to_its_rate_and_resumes_after_a_kill(site):
    flow = site.flow()
    for number in range(70):
        flow.write([Frame(number * TICK, b"frame" + bytes(10_000), TICK)])
    objects = [frame["object_id"] for frame in flow.listing()]
    first, second, *_, last = sorted(range(70), key=objects.__getitem__)
    flip(site, flow, first)
    began = time.monotonic()
    words = [sys.executable, "-m", "framewell", "scrub", "--rate", "200kB", "--store", site.settings.store]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as slow:
        (key,) = wait_until(lambda: site.keys("scrub"))
        slow.kill()
    checked = json.loads(site.path(key).read_bytes())["so_far"]["bytes"]
    assert 0 < checked <= 200_000 * (time.monotonic() - began)

    flip(site, flow, second)
    flip(site, flow, last)
    done = site.command("scrub")
    assert [objects[index] in done.stdout for index in (first, second, last)] == [True, False, True], done
    assert ("Resuming" in done.stdout, "Checked 70 frames" in done.stdout) == (True, True)
    assert key not in site.keys("scrub")
    assert "Faults found: 3" in site.command("scrub").stderr


def test_quick_goes_by_size_in_a_folder(site):
    flow = site.flow().write(numbered([0])).write(numbered([1]))
    flip(site, flow, 0)
    (cut := site.path_of_frame(flow, 1)).write_bytes(b"")
    done = site.command("scrub", "--quick")
    assert (cut.name in done.stdout, "Faults found: 1" in done.stderr) == (True, True), done


def test_quick_finds_a_replaced_object_by_the_checksum_that_s3_keeps(s3_site):
    flow, location = s3_site.flow().write(numbered([0])).write(numbered([1])), s3_site.service.store
    done = s3_site.command("scrub", "--quick")
    assert (done.returncode, "no checksum" in done.stdout) == (0, False), done
    key = object_key(flow.listing()[1]["object_id"])
    s3_site.on_store(lambda store: store.put(key, raw.read(location, key).replace(b"frame", b"flame")))
    done = s3_site.command("scrub", "--quick")
    assert (key in done.stdout, "Faults found: 1" in done.stderr) == (True, True), done


def test_it_runs_with_credentials_that_may_only_read(s3_site, monkeypatch):
    s3_site.flow().write(numbered([0]))
    location = s3_site.service.store
    statement = {"Effect": "Allow", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": "arn:aws:s3:::*"}
    sts = location.server.client("sts")
    given = sts.assume_role(
        RoleArn="arn:aws:iam::000000000000:role/reader",
        RoleSessionName="scrub",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )["Credentials"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", given["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", given["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", given["SessionToken"])
    before = raw.names(location)
    done = s3_site.command("scrub")
    assert (done.returncode, "cannot record its place" in done.stdout) == (0, True), done
    assert raw.names(location) == before
