"""All that a service says about a store, less what changes from one run to the next."""

import hashlib
import subprocess
import sys
import tempfile
from pathlib import Path

from framewell import Client
from tests.api.remote import RemoteFlow, http, ok


def _sha(data):
    return hashlib.sha256(data).hexdigest()


def _frames(flow, **query):
    return [[str(f.time), str(f.duration), f.keyframe, f.discard, _sha(f.data)] for f in flow.read(**query)]


def _fetched(described):
    """Signed URLs become the digest of what they give. Clients' own URLs are only repeated."""
    urls = described.pop("get_urls")
    described["sha256"] = _sha(
        ok(http().get(next(url["url"] for url in urls if url.get("presigned")))).content
    )
    described["urls"] = [url for url in urls if url["label"] != "framewell"]
    if "init_object" in described:
        _fetched(described["init_object"])
    return described


def answers(service):
    def get(path):
        return ok(http().get(service.url + path)).json()

    paths = ["/flows", "/flows?tag.show=news", "/flows?sort_by=label", "/sources", "/service/profiles"]
    found = {path: get(path) for path in [*paths, "/service/webhooks"]}
    found["name"] = get("/service")["name"]
    found["object"] = _fetched(get("/objects/reel/1"))
    for flow in (RemoteFlow(service, document["id"]) for document in found["/flows"]):
        found[flow.id] = {
            "frames": _frames(flow),
            "decodable": _frames(flow, decodable="true"),
            "segments": [_fetched(segment) for segment in flow.segments()],
        }
    return found


def answers_since_format_2(service):
    def get(path):
        return ok(http().get(service.url + path))

    found = {path: get(path).json() for path in ["/snapshots", "/flows?search=PACKED"]}
    for flow in get("/flows").json():
        found[f"history of {flow['id']}"] = [
            [removal["id"], removal["frames"]]
            for removal in get(f"/flows/{flow['id']}/history").json()["removals"]
        ]
    with Client(service.url) as client:
        found["pinned"] = [_frames(RemoteFlow(service, flow.id)) for flow in client.snapshot("kept").flows()]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "framewell", "export", "card", folder, "--url", service.url]
        subprocess.run(command, check=True, capture_output=True)
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        found["card"] = {str(path.relative_to(folder)): _sha(path.read_bytes()) for path in files}
    return found
