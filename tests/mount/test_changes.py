"""The store changes under the mount."""

import os

import pytest

from framewell.mount import top
from tests.media.clips import H264, VIDEO, ffmpeg, hashes
from tests.mount.conftest import new_sequence, noise, write_frames
from tests.sequences.files import held
from tests.servers import wait_until


def test_flows_appear_grow_change_their_names_and_go(mount, client):
    assert "render" not in mount.names()
    flow = new_sequence(client, "render", [b"0"])
    wait_until(lambda: "render" in mount.names())
    assert held(mount / "render") == {"frame.000000.dpx": b"0"}
    write_frames(flow, [b"1"], first=1)
    wait_until(lambda: held(mount / "render").get("frame.000001.dpx") == b"1")
    flow.update(label="final")
    wait_until(lambda: mount.names() & {"render", "final"} == {"final"})
    flow.destroy()
    wait_until(lambda: "final" not in mount.names())


def test_a_large_store_shows_new_flows_without_being_listed_again(client, monkeypatch):
    monkeypatch.setattr(top, "_FEW_FLOWS", 0)
    old, gone = new_sequence(client, "before", []), new_sequence(client, "gone", [])
    folder = top.Top(client)
    assert folder.child("before")
    gone.destroy()
    new_sequence(client, "later", [])
    old.update(label="after")
    wait_until(lambda: folder.child("later") and folder.child("after"))
    assert not folder.child("before")
    assert folder.child("gone")  # Only a whole listing would show that.


def test_an_open_file_keeps_its_bytes_when_its_frame_is_replaced(mount, client):
    old, new = os.urandom(900_000), os.urandom(400_000)
    flow, path = new_sequence(client, "fixed", [old]), mount / "fixed/frame.000000.dpx"
    wait_until(path.exists)
    with path.open("rb") as file:
        flow.delete("_")
        write_frames(flow, [new, b"witness"])
        wait_until(path.with_name("frame.000001.dpx").exists)
        assert path.read_bytes() == old
        assert (os.fstat(file.fileno()).st_size, file.read()) == (len(old), old)
    wait_until(lambda: path.stat().st_size == len(new))
    assert path.read_bytes() == new


def test_an_open_movie_keeps_its_length_while_its_flow_grows(mount, client, framewell, tmp_path):
    ffmpeg(*f"{VIDEO} -t 0.5 {H264}".split(), tmp_path / "part.mp4")
    part = client.flow(framewell.json("ingest", tmp_path / "part.mp4")["id"])
    flow, path, [pictures] = part.clip(label="growing"), mount / "growing.mp4", hashes(tmp_path / "part.mp4")
    wait_until(path.exists)
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        flow.append(part)
        (tmp_path / "then.mp4").write_bytes(file.read())
    assert (tmp_path / "then.mp4").stat().st_size == size
    assert hashes(tmp_path / "then.mp4") == [pictures]
    wait_until(lambda: mount.names() and path.stat().st_size > size)
    assert hashes(path) == [2 * pictures]


def test_a_movie_that_is_deleted_while_open_fails_until_that_is_undone(mount, framewell, tmp_path):
    ffmpeg(*f"{VIDEO} -t 0.2 {H264}".split(), source := tmp_path / "doomed.mp4")
    framewell("ingest", source)
    wait_until((mount / "doomed.mp4").exists)
    with (mount / "doomed.mp4").open("rb") as file:
        framewell("rm", "doomed", "--all")
        wait_until(lambda: "doomed.mp4" not in mount.names())
        with pytest.raises(OSError, match="Input/output"):
            file.read()
        framewell("undo", "doomed")
        assert file.read() == source.read_bytes()


def test_a_file_of_a_card_never_gives_the_bytes_of_a_later_ingest(mount, framewell, tmp_path):
    (card := tmp_path / "reused").mkdir()
    first, second = noise(2, 1000)
    (card / "notes.bin").write_bytes(first)
    framewell("ingest", card, "--recursive", "--label", "reused")
    wait_until((path := mount / "reused/notes.bin").exists)
    with path.open("rb") as file:
        framewell("rm", "reused", "--all")
        (card / "notes.bin").write_bytes(second)
        framewell("ingest", card, "--recursive", "--label", "reused")
        with pytest.raises(OSError, match="Input/output"):
            file.read()
    wait_until(lambda: path.read_bytes() == second, ignoring=OSError)
