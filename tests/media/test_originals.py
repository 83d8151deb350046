"""An ingested file comes back byte for byte, and goes when any of its frames does."""

import os
import random
import shutil
import uuid

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framewell import Client, FlowNotFound
from framewell.media.containers.segment import Sample
from framewell.media.ingest import ingest_media, original
from framewell.model.crc import crc32c
from framewell.model.original import ORIGINAL_OF, Description, Part, TrackFrame, encode, original_id
from framewell.model.pieces import Pieces, Stored
from framewell_service.keys import object_key
from tests.cli.running import Command
from tests.maintenance.conftest import make_site, site

__all__ = ["make_site", "site"]


def get(service, flow, method="GET", **headers):
    return httpx.request(method, f"{service.url}/flows/{flow.id}/original", headers=headers, timeout=60)


@given(st.lists(st.tuples(st.booleans(), st.binary(max_size=5))), st.integers(0, 30), st.integers(0, 30))
def test_a_range_of_pieces_is_that_range_of_their_bytes(parts, start, end):
    pieces = Pieces([Stored(b"?" + data, 1, len(data)) if stored else data for stored, data in parts])
    found = [
        one.frame[one.offset : one.offset + one.size] if isinstance(one, Stored) else one
        for one in pieces.within(start, end)
    ]
    whole = b"".join(data for _, data in parts)
    assert (b"".join(found), pieces.size) == (whole[start:end], len(whole))
    assert all(found)


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("h264.mp4", 1.06),
        ("cut.mp4", 1.06),
        ("h264.mkv", 1.06),
        ("prores.mov", 1.01),
        ("mpeg2.mxf", 1.01),
        ("h264.mxf", 1.01),
        ("sound.wav", 1.01),
        ("h264.ts", None),
        ("sample_scte35.ts", None),
    ],
)
def test_a_file_comes_back_byte_for_byte_and_shares_its_frames(framewell, client, clip, tmp_path, name, most):
    source, label = clip(name), uuid.uuid4().hex
    said = framewell("ingest", source, "--label", label, "--verify").output
    framewell("export", label, tmp_path, "--original")
    assert (tmp_path / name).read_bytes() == source.read_bytes()
    assert (tmp_path / name).stat().st_mtime_ns == source.stat().st_mtime_ns
    assert ("second copy" in said) == (most is None)
    [flow] = client.flows(label=label)
    held = sum(one.summary().bytes for one in [*flow.tracks(), client.flow(original_id(flow.id))])
    assert held < (most or 2.01) * source.stat().st_size


@pytest.mark.parametrize("differs_at", [None, 0, 300_000, -1])
def test_a_large_frame_is_taken_to_lie_in_the_file_only_if_every_byte_does(tmp_path, differs_at):
    data = bytearray(random.Random(2).randbytes(600_000))
    (path := tmp_path / "file").write_bytes(bytes(5_000_020) + data)
    if differs_at is not None:
        data[differs_at] ^= 1
    sample = Sample(0, 0, 1, True, False, memoryview(data), (5_000_000, len(data)))
    with path.open("rb", buffering=0) as file:
        original.Splitter(path, file, str(uuid.uuid4())).prove(sample)
    expected = (5_000_020, crc32c(data)) if differs_at is None else (5_000_000, None)
    assert (sample.packet[0], sample.proven_crc) == expected


def test_an_ingest_goes_on_from_one_that_cut_its_segments_elsewhere(service, client, clip, monkeypatch):
    """As that of an earlier release did."""
    source, label = clip("h264.mp4"), uuid.uuid4().hex
    with monkeypatch.context() as earlier:
        earlier.setattr("framewell.media.ingest.demux._SHORT_MOVIES_SOUND_SECONDS", 1)
        sound = ingest_media(client, source, label=label, original=False).flow.tracks()[1]
    count = sound.frame_count()
    sound.delete("[1:500000000_")
    assert 0 < sound.frame_count() < count
    flow = ingest_media(client, source, label=label, verify=True).flow
    assert (sound.frame_count(), get(service, flow).content) == (count, source.read_bytes())


def test_any_range_is_served_from_many_parts_on_every_store(any_service, clip, monkeypatch):
    for name, value in (("_PART_LITERALS", 999), ("_PART_PIECES", 20), ("_MOST_WAITING", 60)):
        monkeypatch.setattr(original, name, value)
    data, chance = clip("h264.mxf").read_bytes(), random.Random(1)
    with Client(any_service.url, transfer="direct") as client:
        flow = ingest_media(client, clip("h264.mxf"), label=uuid.uuid4().hex).flow
        whole, head = get(any_service, flow.tracks()[1]), get(any_service, flow, "HEAD")
    assert whole.content == data
    assert (head.headers["content-length"], head.headers["etag"]) == (str(len(data)), whole.headers["etag"])
    for _ in range(10):
        first = chance.randrange(len(data))
        last = first + chance.choice([0, 10, 5000, 100_000])
        reply = get(any_service, flow, range=f"bytes={first}-{last}")
        assert (reply.status_code, reply.content) == (206, data[first : last + 1])
    assert get(any_service, flow, range=f"bytes={len(data)}-").status_code == 416
    assert get(any_service, flow, **{"if-none-match": head.headers["etag"]}).status_code == 304


def test_frames_too_large_to_load_whole_are_served_too(service, stored, clip):
    data, flow = clip("large.mov").read_bytes(), stored("large.mov")
    assert get(service, flow).content == data
    assert get(service, flow, range="bytes=4000000-7000000").content == data[4_000_000:7_000_001]


def test_it_holds_what_is_not_kept_as_frames_and_a_truncated_file(framewell, clip, tmp_path):
    (cut := tmp_path / "cut.mp4").write_bytes(clip("faststart.mp4").read_bytes()[:60_000])
    for source in (clip("vp8.webm"), cut):
        framewell.run("ingest", source, "--label", label := uuid.uuid4().hex)
        framewell("export", label, tmp_path / "back", "--original", "--force")
        assert (tmp_path / "back").read_bytes() == source.read_bytes()


def test_an_original_is_no_track_and_in_no_list(framewell, client, clip):
    made = framewell.json("ingest", clip("h264.mp4"), "--label", uuid.uuid4().hex)
    flow, hidden = client.flow(made["id"]), original_id(made["id"])
    assert [one["id"] for one in made["flows"]] == [track.id for track in flow.tracks()]
    assert len(made["flows"]) == 2
    assert hidden not in [one.id for one in [*client.flows(), *client.sources()]]
    assert [one.id for one in client.flows(tags={ORIGINAL_OF: flow.id})] == [hidden]
    framewell("rm", flow.id, "--all")
    assert hidden not in [one.id for one in client.deleted_flows()]


@pytest.mark.parametrize("how", [("--timerange", "[1:0_2:0)"), ("--all",)])
@pytest.mark.parametrize("which", ["movie", "sound", "lone track"])
def test_rm_releases_the_original_and_undo_brings_it_back(
    framewell, service, client, stored, clip, which, how
):
    name = "sound.wav" if which == "lone track" else "h264.mp4"
    flow = stored(name)
    target = flow.tracks()[-1] if which == "sound" else flow
    assert f"Would release the original, {name}" in framewell("rm", target.id, *how, "--dry-run").output
    assert f"Released the original, {name}" in framewell("rm", target.id, *how).output
    assert get(service, flow).status_code in ((404, 410) if how == ("--all",) else (410,))
    with pytest.raises(FlowNotFound):
        client.flow(original_id(flow.id))
    assert "Brought back the original" in framewell("undo", target.id).output
    assert get(service, flow).content == clip(name).read_bytes()


def test_only_the_loss_of_its_own_frames_releases_it(framewell, service, stored, clip, tmp_path):
    flow = stored("h264.mp4")
    part = flow.clip("[0:0_2:0)")
    assert "has no original" in framewell.fails("export", part.id, tmp_path, "--original")
    said = framewell("rm", part.id, "--all").output + framewell("rm", flow.id, "--timerange", "[9:0_").output
    assert "original" not in said
    assert get(service, flow).content == clip("h264.mp4").read_bytes()
    flow.client.request("DELETE", f"/flows/{flow.tracks()[0].id}/segments")
    assert "undo" in framewell.fails("export", flow.id, tmp_path, "--original")
    assert list(tmp_path.iterdir()) == []


def test_it_is_whole_again_only_when_every_removal_is_undone(service, stored, clip):
    flow = stored("h264.mp4")
    flow.delete("[0:0_1:0)")
    flow.delete("[2:0_3:0)")
    assert flow.undo(flow.history()[1].id).original
    assert get(service, flow).status_code == 410
    flow.undo()
    assert get(service, flow).content == clip("h264.mp4").read_bytes()


def test_retention_releases_it_and_gc_then_frees_every_byte(site, clip):
    service = site.service
    with Client(service.url) as client:
        flow = ingest_media(client, clip("h264.ts")).flow
        flow.set_tag("segment_retention_offset", "60:0")
        site.retain()
        assert not client.flows(tags={ORIGINAL_OF: flow.id})
        assert flow.undo("retention", drop_retention=True).original
        assert get(service, flow).content == clip("h264.ts").read_bytes()
        flow.delete("_")
    assert site.keys("object")
    site.gc()
    assert not site.keys("object")


def test_the_same_ingest_again_adds_or_restores_the_original(framewell, service, client, clip):
    words = ("ingest", clip("h264.mp4"), "--label", uuid.uuid4().hex)
    flow = client.flow(framewell.json(*words, "--no-original")["id"])
    assert get(service, flow).status_code == 404
    for spoil in (lambda: None, lambda: flow.delete("[0:0_1:0)"), lambda: None):
        spoil()
        framewell(*words)
        assert get(service, flow).content == clip("h264.mp4").read_bytes()


def test_a_file_that_changes_while_it_is_read_gets_no_original(service, client, clip, tmp_path):
    path = shutil.copy(clip("h264.mp4"), tmp_path)
    result = ingest_media(client, path, progress=lambda _: os.utime(path, (1, 1)))
    assert "changed during the ingest" in result.problems[0]
    assert (result.original, get(service, result.flow).status_code) == (None, 404)


def test_a_hostile_name_stays_a_name(framewell, service, client, clip, tmp_path):
    name = os.fsdecode(b'a\xff\n"b.mp4')
    flow = ingest_media(client, shutil.copy(clip("h264.mp4"), tmp_path / name)).flow
    stated = get(service, flow, "HEAD").headers["content-disposition"]
    assert stated == "inline; filename=\"a___b.mp4\"; filename*=UTF-8''a%FF%0A%22b.mp4"
    framewell("export", flow.id, f"{tmp_path}/out/", "--original")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [name]


def forge(client, pieces, size, name=b"a", digest="0" * 16):
    flow = client.create_flow()
    flow.put("0:0", b"frame")
    holder = client.create_flow(id=original_id(flow.id), tags={ORIGINAL_OF: [flow.id]})
    holder.put("0:0", encode(Part(pieces)), duration=f"0:{size}")
    holder.put(f"0:{size}", encode(Description(name, 0, digest, [1])))
    return flow


def test_an_export_trusts_neither_the_stored_name_nor_the_list_of_pieces(framewell, client, tmp_path):
    for flow, message in [
        (forge(client, [b"abc"], 3, name=b"../a"), "is no plain one"),
        (forge(client, [b"abc"], 3), "not the 0000000000000000 that it came in with"),
        (forge(client, [b"abc"], 4), "does not hold a list of pieces"),
        (forge(client, [Stored(TrackFrame(0, 0, 1), 0, 5)], 5), "have been removed"),
    ]:
        assert message in framewell.fails("export", flow.id, f"{tmp_path}/out/", "--original")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_an_export_overwrites_only_when_forced(framewell, stored, clip, tmp_path):
    flow, out = stored("sound.wav"), tmp_path / "a.wav"
    out.write_bytes(b"mine")
    assert "--force" in framewell.fails("export", flow.id, out, "--original")
    assert out.read_bytes() == b"mine"
    framewell("export", flow.id, out, "--original", "--force")
    framewell("export", flow.id, out, "--original")
    assert out.read_bytes() == clip("sound.wav").read_bytes()
    assert "Leave out" in framewell.fails("export", flow.id, out, "--original", "--timerange", "[0:0_1:0)")


@pytest.mark.parametrize("name", ["prores.mov", "large.mov"])
def test_a_damaged_frame_is_named_and_no_file_is_left(site, clip, tmp_path, name):
    with Client(site.service.url) as client:
        flow = ingest_media(client, clip(name)).flow
        [info] = flow.tracks()[0].lookup(["9:0"], match="before")
    data = bytearray((path := site.path(object_key(info.object_id))).read_bytes())
    data[info.offset] ^= 1
    path.write_bytes(data)
    said = Command(site.service.url).fails("export", flow.id, tmp_path / "out/a.mov", "--original")
    assert f"The frame at {info.timestamp}" in said
    assert list(tmp_path.glob("out/*")) == []
