"""Writes a small store with every kind of record, and what this version says about it."""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import uuid
from pathlib import Path

from framewell import Client
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok
from tests.api.wire import Frame, span, stamp
from tests.compatibility.answers import answers, answers_since_format_2
from tests.servers import Service


def _frames_api(service):
    packed = RemoteFlow.create(service, label="packed", rate="25", tags={"show": ["news", "é"]})
    packed.write(numbered(range(-5, 20)))
    ok(packed.delete(span(5 * TICK, 8 * TICK)), 204)
    files = RemoteFlow.create(service, label="files", rate="25", container="image/x-dpx")
    for frame in numbered(range(8)):
        ok(files.put(frame.time, frame.data), 201)
    coded = RemoteFlow.create(service, rate="30000/1001")
    for order, n in enumerate([0, 3, 1, 2]):
        coded.write([Frame(n * 1001 * 10**9 // 30000, b"coded %d" % n, None, n == 0, (order - 1) * 33366666)])
    clip = RemoteFlow.create(service, label="clip", rate="30000/1001")
    reference = {"flow_id": coded.id, "timerange": "[0:40000000]", "ts_offset": "0:33366666"}
    ok(clip.post("/references", reference), 201)
    ok(coded.request("DELETE"), 204)
    members = [{"id": packed.id, "role": "one"}, {"id": files.id}]
    RemoteFlow.create(service, format="urn:x-nmos:format:multi", flow_collection=members, read_only=True)
    return files


def _tams(service):
    ok(http().post(f"{service.url}/service", json={"name": "The archive"}))
    technical = {"format": "urn:x-nmos:format:audio", "codec": "audio/aac", "container": "audio/mp4"}
    technical["essence_parameters"] = {"sample_rate": 48000, "channels": 2, "init_segments": True}
    profile = {"id": str(uuid.uuid4()), "flow_metadata": technical}
    ok(http().post(f"{service.url}/service/profiles/{profile['id']}", json=profile), 201)
    flow = RemoteFlow.create(service, profile_id=profile["id"])
    for allocated in ok(flow.post("/storage", {"object_ids": ["reel/1", "init"]}), 201).json()[
        "media_objects"
    ]:
        ok(http().put(allocated["put_url"]["url"], content=allocated["object_id"].encode()))
    segment = {"object_id": "reel/1", "init_object_id": "init", "timerange": "[10:0_11:0]", "sample_count": 9}
    ok(flow.post("/segments", segment | {"get_urls": [{"url": "https://a.invalid/1", "label": "b"}]}), 201)
    webhook = {"url": "https://a.invalid/", "events": ["flows/created"], "status": "disabled"}
    ok(http().post(f"{service.url}/service/webhooks", json=webhook), 201)


def _framewell(*words):
    subprocess.run([sys.executable, "-m", "framewell", *map(str, words)], check=True)


def _card(service):
    """A tree with a movie and its original, a sequence and a plain file. Its path is stored with it."""
    card = Path(tempfile.gettempdir(), "card")
    (card / "stills").mkdir(parents=True)
    try:
        source = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "testsrc2=s=32x32:r=25:d=0.2"]
        subprocess.run([*source, "-f", "lavfi", "-i", "sine=d=0.2", card / "take.mp4"], check=True)
        subprocess.run([*source, card / "stills/%d.png"], check=True)
        (card / "notes.txt").write_text("Take one.")
        _framewell("ingest", "--recursive", card, "--url", service.url)
    finally:
        shutil.rmtree(card)


def _snapshots(service):
    with Client(service.url) as client:
        [packed] = client.flows(label="packed")
        client.create_snapshot("kept", flows=[packed])
        pinned = client.create_flow(label="pinned", rate=25)
        pinned.put("0:0", b"only in a snapshot")
        client.create_snapshot("of a deleted flow", flows=[pinned])
        pinned.destroy()


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def record(name):
    archive = Path(__file__).with_name(f"{name}.tar.gz")
    with Service(env={"FRAMEWELL_TAIL_SIZE": "2KiB", "FRAMEWELL_TAIL_IDLE": 1}) as service:
        files = _frames_api(service)
        _tams(service)
        _card(service)
        _snapshots(service)
        _framewell("gc", "--grace", "0", "--store", service.store.url)
        _framewell("scrub", "--store", service.store.url)
        # Above the floor: a removal that can be undone, and enough entries for pages.
        _framewell("rm", "packed", "--timerange", span(12 * TICK, 14 * TICK), "--url", service.url)
        for frame in numbered(range(8, 34)):
            ok(files.request("PUT", f"/frames/{stamp(frame.time)}", content=frame.data), 201)
        said = answers(service) | answers_since_format_2(service)
        service.stop()
        with tarfile.open(archive, "x:gz") as tar:
            tar.add(service.store.url, "store", filter=_anonymous)
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in said.items())
    archive.with_name(f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    record(sys.argv[1])
