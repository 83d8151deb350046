"""Damage to what only a snapshot keeps, and to the catalogue that names it."""

from framewell_service.keys import object_key
from tests.api.remote import numbered, ok, refused
from tests.cli.running import Command
from tests.maintenance.test_gc import LATER
from tests.maintenance.test_snapshots import flows_of, listed, remove, take


def test_scrub_names_the_snapshot_whose_object_page_or_root_is_lost(paged):
    flow = paged.recorded(12)
    snapshot, kept = take(paged)
    first = object_key(flow.listing()[0]["object_id"])
    ok(flow.request("DELETE"), 204)
    paged.gc(LATER)
    assert "and 1 flow of snapshots" in paged.run("scrub")

    (root,), page = paged.names("pinned", flow.log), paged.names("page", flow.log)[0]
    put_back = paged.lose(first, page)
    said = paged.run("scrub", 1)
    assert f"snapshot 'v1', flow {flow.id}: {page} is missing" in said
    put_back()
    paged.path(first).write_bytes(paged.path(first).read_bytes().replace(b"frame 0", b"frame X"))
    assert f"snapshot 'v1', flow {flow.id}: The frame at 0:0" in paged.run("scrub", 1)
    assert "the last scrub found the faults above" in Command(paged.service.url)("status").stdout

    paged.lose(root)
    paged.forget()
    refused(kept.get(0), 500, "Damaged", root)
    assert (paged.gc(LATER).objects, len(paged.keys("object"))) == (0, 12)
    remove(paged, snapshot)
    assert paged.gc(LATER).objects == 12


def test_a_rebuilt_catalogue_has_its_snapshots_back_and_says_so(scene):
    origin, clip = scene.recorded(2), scene.flow()
    ok(clip.post("/references", {"flow_id": origin.id}), 201)
    removed, _ = take(scene, "removed", flows=[origin.id])
    remove(scene, removed)
    _, kept = take(scene, flows=[clip.id])
    for flow in (origin, clip):
        ok(flow.request("DELETE"), 204)
    scene.gc(LATER)
    scene.lose_log("catalogue")
    scene.forget()

    assert "The snapshot 'v1' is put back from the flows' logs, with 1 flow." in scene.run("scrub --repair")
    assert "Reclaimed 0 objects" in scene.run("gc --confirm-repair --grace 0")
    (snapshot,) = listed(scene)
    assert [flow.id for flow in flows_of(scene, snapshot)] == [kept.id]
    assert kept.read() == numbered(range(2))
