"""Damage that costs no frame in use must not cost the copy a whole pack."""

import pytest

from framewell_service.keys import object_key
from tests.api.remote import TICK, numbered, ok
from tests.api.wire import span
from tests.copy.conftest import clip, copy, flip, frames_in, framewell, keys
from tests.maintenance.test_snapshots import remove, take
from tests.store import raw


def pack(scene):
    flow = scene.flow().write(numbered(range(10)))
    (name,) = {frame["object_id"] for frame in flow.listing()}
    return flow, object_key(name)


def delete_frame_3(flow):
    ok(flow.delete(span(3 * TICK, 4 * TICK)), 204)


@pytest.mark.parametrize("place", ["deleted frame", "header"])
def test_a_pack_whose_frames_in_use_are_sound_is_copied_and_restored(scene, target, new_store, place):
    flow, key = pack(scene)
    if place == "header":
        data = bytearray(raw.read(scene.location, key))
        data[data.index(b"frame 3") - 1] ^= 1
        raw.write(scene.location, key, bytes(data))
    else:
        flip(scene.location, key, b"frame 3")
        delete_frame_3(flow)
    sound = numbered(n for n in range(10) if n != 3 or place == "header")

    for source, copied in ((scene.location, target), (target, new_store())):
        assert copy(source, copied)[1] == []
        assert frames_in(copied, flow) == sound
        assert "No damage found" in framewell("scrub", "--store", copied.url)

    scene.lose(key)
    assert "No damage is left in either copy" in scene.run(f"scrub --repair --mirror {target.url}")
    assert flow.read() == sound


def test_a_pack_is_left_out_while_a_flow_a_clip_or_a_snapshot_uses_its_bad_frame(scene, target):
    def is_left_out():
        faults = copy(scene.location, target)[1]
        assert faults and all(f"{key} fails its CRC" in fault for fault in faults)
        assert key not in keys(target)

    flow, key = pack(scene)
    clipped = clip(scene.flow(), flow)
    flip(scene.location, key, b"frame 3")
    is_left_out()
    delete_frame_3(flow)
    is_left_out()
    snapshot, *_ = take(scene)
    delete_frame_3(clipped)
    is_left_out()

    remove(scene, snapshot)
    assert copy(scene.location, target)[1] == []
    assert frames_in(target, clipped) == numbered(n for n in range(10) if n != 3)
