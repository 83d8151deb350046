"""`ingest --into FLOW --replace`, and taking it back."""

import threading
import uuid

import httpx
import pytest

from framewell import BadRequest, Client, Conflict, TimeRange
from framewell.model.crc import crc32c
from framewell.writing.upload import NewObject, Uploads, describe
from tests.cli.running import Command
from tests.sequences.files import held, render


def write(folder, version, numbers):
    folder.mkdir()
    for number in numbers:
        (folder / f"{version}.{number:04}.bin").write_text(f"{version}{number}")
    return folder


def frames(flow):
    return " ".join(bytes(frame.data).decode() for frame in flow.read())


def ingest(framewell, client, folder, numbers):
    made = framewell.json("ingest", write(folder / "a", "a", numbers), "--label", uuid.uuid4())
    return client.flow(made["id"])


@pytest.fixture
def shot(framewell, client, tmp_path):
    return ingest(framewell, client, tmp_path, [1, 2, 3, 5])


@pytest.fixture
def fix(framewell, shot, tmp_path):
    def run(version, *numbers):
        return framewell(
            "ingest", write(tmp_path / version, version, numbers), "--into", shot.label, "--replace"
        )

    return run


def uploaded(flow, number, data, duration=None):
    new = NewObject()
    new.add(*describe(flow.timestamp_of(number), len(data), crc32c(data), duration, True, None), data)
    return new.segment(Uploads(flow._service, flow._path).send(new, alone=True))


def test_a_fix_is_exported_under_the_old_names_and_one_undo_takes_it_back(any_service, tmp_path):
    framewell, client = Command(any_service.url), Client(any_service.url)
    shot = ingest(framewell, client, tmp_path, [1, 2, 3, 5])
    before = shot.clip()
    command = "ingest", write(tmp_path / "b", "b", [2, 4, 5]), "--into", shot.id, "--replace"
    assert "Would replace 2 frames (2, 5)" in framewell(*command, "--dry-run").stdout
    said = framewell(*command, "--verify").stdout
    assert all(line in said for line in ("Replaced 2 frames (2, 5)", "Added 1 frame (4)", f"undo {shot.id}"))
    assert "Already the same: 3 frames" in framewell(*command).stdout
    framewell("export", shot.id, tmp_path / "out")
    assert sorted(held(tmp_path / "out").items())[1] == ("a.0002.bin", b"b2")
    assert (frames(shot), frames(before)) == ("a1 b2 a3 b4 b5", "a1 a2 a3 a5")
    assert [(one.kind, one.frames) for one in shot.history()] == [("replacement", 2)]

    [undone] = shot.undo().flows
    assert (undone.restored, undone.withdrawn, undone.superseded) == (2, 3, 0)
    assert (frames(shot), shot.summary()) == ("a1 a2 a3 a5", before.summary())
    assert "no removal to undo" in framewell.fails("undo", shot.id)


def test_fixes_and_removals_are_undone_in_turn_also_after_the_flow_was_deleted(framewell, shot, fix):
    fix("b", 1, 3)
    fix("c", 2, 3)
    framewell("rm", shot.id, "--frames", 1)
    framewell("rm", shot.id, "--all")
    for expected in ("c2 c3 a5", "b1 c2 c3 a5", "b1 a2 b3 a5", "a1 a2 a3 a5"):
        framewell("undo", shot.id)
        assert frames(shot) == expected


def test_undoing_an_earlier_fix_spares_a_later_one_and_the_frames_between(framewell, shot, fix):
    framewell("rm", shot.id, "--frames", 2)
    fix("b", 1, 3, 5)
    shot.put(shot.timestamp_of(4), b"x4")
    fix("c", 3)
    said = framewell("undo", shot.id, "--removal", shot.history()[1].id).stdout
    assert "Left out 1 frame" in said
    assert frames(shot) == "a1 c3 x4 a5"


def test_a_failure_in_the_middle_changes_nothing(client, relay, shot, tmp_path):
    command = "ingest", write(tmp_path / "b", "b", [1, 2, 3]), "--into", shot.id, "--replace"
    relay.answer("/uploads", 507, '{"type": "StoreFull", "summary": "Full."}')
    assert "No frame was replaced" in Command(relay.url).fails(*command)

    def refused(error, match, *segments):
        with pytest.raises(error, match=match):
            client.request(
                "POST", f"/flows/{shot.id}/replacements", json=[uploaded(shot, 1, b"b1"), *segments]
            )

    refused(Conflict, "overlaps a different one", uploaded(shot, 3, b"half", duration="0:1000"))
    refused(BadRequest, "overlap each other", uploaded(shot, 1, b"again"))
    refused(BadRequest, "neither an upload", uploaded(shot, 2, b"b2") | {"object_id": "none"})
    assert (frames(shot), shot.history()) == ("a1 a2 a3 a5", [])

    relay.cut("/replacements")
    Command(relay.url)(*command)
    assert (relay.count("/replacements"), frames(shot), len(shot.history())) == (2, "b1 b2 b3 a5", 1)


def test_of_fixes_that_race_each_can_be_undone(client, shot):
    bodies = [[uploaded(shot, 2, b"r%d" % racer)] for racer in range(6)]
    path = f"/flows/{shot.id}/replacements"
    racers = [
        threading.Thread(target=client.request, args=("POST", path), kwargs={"json": one}) for one in bodies
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    seen = set()
    for _ in racers:
        seen.add(frames(shot))
        shot.undo()
    assert (len(seen), frames(shot)) == (6, "a1 a2 a3 a5")


def test_a_snapshot_keeps_the_old_frames_on_every_page(client, shot, fix):
    [kept] = client.create_snapshot(label=shot.label, flows=[shot]).flows()
    fix("b", 1, 5)
    _, more = kept._lookup.first_page(TimeRange(), 3)
    assert bytes(next(kept.fetch(next(kept._lookup.later_pages(more)))).data) == b"a5"


def test_a_list_that_is_under_way_stays_with_the_frames_that_it_began_with(service, framewell, shot, fix):
    def begin():
        return httpx.get(f"{service.url}/flows/{shot.id}/frames?limit=2", timeout=60)

    def finish(first):
        rest = httpx.get(first.links["next"]["url"], timeout=60)
        return [frame["crc32c"] for frame in first.json() + rest.json()]

    old, first = finish(begin()), begin()
    fix("b", 1, 5)
    new, second = finish(begin()), begin()
    assert finish(first) == old != new
    framewell("undo", shot.id)
    assert (finish(second), finish(begin())) == (new, old)


def test_undoing_a_fix_needs_the_scope_to_delete_and_gc_keeps_what_is_in_use(start_service, tmp_path):
    admin, editor = "a" * 32, "e" * 32
    service = start_service(
        env={"FRAMEWELL_ADMIN_TOKEN": admin, "FRAMEWELL_TOKENS": f"editor:read+write:{editor}"}
    )
    framewell = Command(service.url, admin)
    shot = ingest(framewell, Client(service.url, token=admin), tmp_path, [1, 2])
    framewell("ingest", write(tmp_path / "b", "b", [1, 2]), "--into", shot.id, "--replace")
    assert "needs the scope" in framewell.fails("undo", shot.id, "--token", editor)
    framewell("undo", shot.id)
    framewell("ingest", tmp_path / "b" / "b.0002.bin", "--into", shot.id, "--replace")
    assert "3 objects" in framewell("gc", "--grace", 0, "--store", service.store.url).stdout
    framewell("scrub", "--store", service.store.url)
    assert frames(shot) == "a1 b2"
    framewell.fails("undo", shot.id)
    assert frames(shot) == "a1 b2"


def test_a_tree_never_gives_a_fix_as_its_original(framewell, tmp_path):
    name = uuid.uuid4().hex
    card = render(tmp_path / "card", f"{name}.%04d.png", 2)
    tree = framewell.json("ingest", card, "--recursive", "--label", f"card {name}")["id"]
    fix = tmp_path / "v2.1002.png"
    fix.write_bytes((card / f"{name}.1002.png").read_bytes() + b"other bytes")
    assert f"export {tree} --original" in framewell("ingest", fix, "--into", name, "--replace").stderr
    assert f"{name}.1002.png" in framewell.fails("export", tree, tmp_path / "out", "--original")
    framewell("undo", name)
    framewell("export", tree, tmp_path / "out", "--original")
    assert held(tmp_path / "out") == held(card)
    assert framewell.json("ls", "--search", name, "--label", f"card {name}")[0]["tags"][
        "framewell_path"
    ] == str(card)


def test_without_replace_frames_are_only_added(framewell, shot, tmp_path):
    assert "Give --replace" in framewell.fails(
        "ingest", write(tmp_path / "b", "b", [3, 4]), "--into", shot.id
    )
    framewell("ingest", write(tmp_path / "c", "c", [4, 6]), "--into", shot.id)
    assert frames(shot) == "a1 a2 a3 c4 a5 c6"


def test_files_that_do_not_belong_are_refused(framewell, client, shot, tmp_path):
    def refusal(path, flow=shot, *words):
        return framewell.fails("ingest", path, "--into", flow.id, "--replace", *words)

    plates = client.flow(framewell.json("ingest", render(tmp_path / "plates", "p.%04d.png", 2))["id"])
    assert "is 32x18, but" in refusal(render(tmp_path / "small", "p.%04d.png", 1, size="32x18"), plates)
    assert "holds application/octet-stream" in refusal(tmp_path / "plates")
    assert "has 1 to 5, so they replace nothing" in refusal(late := write(tmp_path / "b", "b", [1001]))
    assert "not ingested as a sequence" in refusal(late, client.create_flow(rate=24))
    assert "Leave out --rate" in refusal(late, shot, "--rate", 25)
    assert "needs --into" in framewell.fails("ingest", late, "--replace")
    shot.update(read_only=True)
    assert "read-only" in refusal(late)
