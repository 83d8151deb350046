"""A copy has its source's snapshots, however far `gc` has passed them."""

import pytest

from framewell_service.keys import object_key
from tests.api.remote import numbered, ok
from tests.copy.conftest import copy, flip, frames_in, framewell, keys
from tests.maintenance.test_snapshots import remove, take
from tests.store import raw


def test_a_snapshot_reaches_a_level_an_outrun_and_a_new_copy(paged, new_store):
    level, outrun, new = new_store(), new_store(), new_store()
    flow = paged.recorded(2)
    copy(paged.location, outrun)
    for frame in numbered(range(2, 12)):
        flow.write([frame])
    snapshot, kept = take(paged)
    copy(paged.location, level)
    flow.write(numbered([12]))
    ok(flow.request("DELETE"), 204)
    assert paged.gc(-3600).objects == 1

    for place in (level, outrun, new):
        assert copy(paged.location, place)[1] == []
        for kind in ("object", "pinned", "page"):
            assert keys(place, kind) == keys(paged.location, kind) != set()
        assert "1 flow of snapshots" in framewell("scrub", "--store", place.url)
    assert frames_in(new, kept) == numbered(range(12))

    remove(paged, snapshot)
    paged.gc(-3600)
    for place in (level, new_store()):
        assert copy(paged.location, place)[1] == []
        assert keys(place, "object", "pinned") == set()


@pytest.mark.parametrize("kind", ["object", "pinned"])
def test_damage_to_what_only_a_snapshot_keeps_is_named_until_it_is_mended(scene, target, kind):
    flow = scene.recorded(2)
    take(scene)
    first = object_key(flow.listing()[0]["object_id"])
    ok(flow.request("DELETE"), 204)
    scene.gc(-3600)
    (bad,) = [first] if kind == "object" else keys(scene.location, kind)
    sound = raw.read(scene.location, bad)
    if kind == "object":
        flip(scene.location, bad, b"frame 0")
    else:
        scene.garble(bad)
    for _ in range(2):
        (fault,) = copy(scene.location, target)[1]
        assert bad in fault
    raw.write(scene.location, bad, sound)
    assert copy(scene.location, target)[1] == []
    assert "1 flow of snapshots" in framewell("scrub", "--store", target.url)
