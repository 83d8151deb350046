"""A card goes in as it is, comes back as it was, and is called safe to format only when it is."""

import os
import re
import shutil
import stat
import subprocess
import sys
import uuid
from xml.etree import ElementTree

import pytest
from xxhash import xxh64

from framewell import Client
from framewell.model.original import ORIGINAL_OF
from framewell.trees import index, ingest, walk
from framewell.trees.index import Entry, Index
from tests.cli.running import Command
from tests.maintenance.conftest import make_site, site
from tests.servers import wait_until

__all__ = ["make_site", "site"]

HOSTILE = [b"bad\xff\xfe.txt", b"line\nSafe to format: yes", b"..a", b"a\\b", b"-x", b"Case", b"case"]
HOSTILE += ["é".encode(), "e\u0301".encode(), b"<&>.xml"]


def put(root, files):
    for name, data in files.items():
        path = root / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return root


def state(root):
    """All that an export must give back."""
    found = {}
    for path in root.rglob("*"):
        facts = path.lstat()
        held = path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[path.relative_to(root)] = stat.S_IFMT(facts.st_mode), facts.st_mtime_ns, held
    return found


def last_line(result):
    return result.output.splitlines()[-1]


def exported(framewell, name, tmp_path, *words):
    framewell("export", name, out := tmp_path / uuid.uuid4().hex, "--original", *words)
    return out


@pytest.fixture
def root(tmp_path):
    """Its name is the tree's label."""
    return tmp_path / uuid.uuid4().hex


@pytest.fixture
def card(root, clip):
    movie = clip("h264.mp4").read_bytes()
    files = {
        "CLIP/C0001.MP4": movie,
        "CLIP/C0001M01.XML": b"<clip/>",
        "CLIP/._C0001.MP4": b"resource fork",
        "CLIP/C0002.MP4": movie[:50_000],
        "CLIP/C0003.MP4": b"",
        "CLIP/C0004.MP4": clip("faststart.mp4").read_bytes()[:60_000],
        b"STREAM/\xff.MTS": clip("h264.ts").read_bytes(),
        f"SOUND/{root.name}.wav": clip("sound.wav").read_bytes(),
        "STILLS/shot.0004.dpx": b"",
        "STILLS/shot.01.dpx": b"frame 1 again",
        **{f"STILLS/shot.{number:04}.dpx": b"frame %d" % number for number in (1, 2, 5)},
        **{b"NAMES/" + name: name for name in HOSTILE},
    }
    put(root, files)
    (root / "EMPTY/INNER").mkdir(parents=True)
    (root / "latest").symlink_to("CLIP/C0001.MP4")
    os.utime(root / "CLIP/C0001M01.XML", ns=(0, -86_400_000_000_123))
    return root


def test_a_card_comes_back_as_it_was_from_every_store(any_service, card, tmp_path):
    framewell = Command(any_service.url)
    result = framewell("ingest", card, "--recursive", "--mhl", tmp_path / "card.mhl")
    assert last_line(result).startswith("Safe to format: every file in")
    assert "second copy" in result.output
    assert state(exported(framewell, card.name, tmp_path)) == state(card)
    with Client(any_service.url) as client:
        [tree] = client.flows(label=card.name)
        labels = sorted(flow.label for flow in tree._in_tree())
    assert labels == sorted(["?", "C0001", "C0004", f"{card.name}/SOUND/{card.name}.wav", "shot"])
    listed = ElementTree.parse(tmp_path / "card.mhl").findall("hash")
    files = [path for path in card.rglob("*") if path.is_file() and not path.is_symlink()]
    assert len(listed) == len(files) - 2
    assert "left out of the manifest" in result.output
    for item in listed:
        assert item.findtext("xxhash64be") == xxh64((card / item.findtext("file")).read_bytes()).hexdigest()


def test_a_second_run_adds_only_what_is_new_and_loses_no_earlier_version(
    framewell, client, card, clip, tmp_path
):
    first = framewell.json("ingest", card, "--recursive")
    assert sorted(flow["format"].rpartition(":")[2] for flow in first["flows"]) == [
        *["audio"] * 4,
        "data",
        *["video"] * 3,
    ]
    before, held = state(card), client.flow(first["id"]).summary()
    assert framewell.json("ingest", card, "--recursive") == first
    assert client.flow(first["id"]).summary() == held

    facts = (card / "CLIP/C0001M01.XML").stat()
    changed = {"CLIP/C0001M01.XML": b"<CLIP/>", "STILLS/shot.0002.dpx": b"graded"}
    changed["CLIP/C0001.MP4"] = clip("other.mp4").read_bytes()
    put(card, changed | {"STILLS/shot.0003.dpx": b"frame 3", "new.txt": b"new"})
    os.utime(card / "CLIP/C0001M01.XML", ns=(0, facts.st_mtime_ns))
    os.utime(card / "NAMES/case", (5, 5))
    said = framewell("ingest", card, "--recursive").output
    assert "Stored 5 files" in said
    assert state(exported(framewell, card.name, tmp_path)) == state(card)
    as_of = re.search(r"--as-of (\S+)`", said)[1]
    assert state(exported(framewell, card.name, tmp_path, "--as-of", as_of)) == before


def test_ls_shows_a_tree_as_one_row_and_lists_its_files(framewell, root):
    tree = framewell.json(
        "ingest", put(root, {"a/b\nc": b"12345", "1.png": b"1", "2.png": b"2"}), "--recursive"
    )
    [row] = [line for line in framewell("ls", "--label", root.name).stdout.splitlines() if tree["id"] in line]
    assert [cell for cell in row.split() if cell != "-"][2:] == ["tree", "3", "files", "7B"]
    assert framewell("ls", root.name).stdout.splitlines()[-1].split()[::4] == ["bytes", "a/b\\nc"]
    listed = [(one["path"], one["kind"]) for one in framewell.json("ls", root.name)]
    assert listed == [("1.png", "frame"), ("2.png", "frame"), ("a", "folder"), ("a/b\nc", "bytes")]


def test_a_second_run_restores_what_was_removed_from_the_store(framewell, client, card, tmp_path):
    tree = client.flow(framewell.json("ingest", card, "--recursive")["id"])
    for flow in tree._in_tree():
        if flow.label in ("C0001", "shot"):
            flow.delete("[0:0_0:90000000)")
    said = framewell.fails("export", tree.id, tmp_path / "out", "--original")
    assert all(text in said for text in ("2 paths could not", "C0001.MP4", "shot.0001.dpx"))
    assert (tmp_path / "out/STILLS/shot.0002.dpx").read_bytes() == b"frame 2"
    assert "Stored 2 files" in framewell("ingest", card, "--recursive").output
    framewell("export", tree.id, tmp_path / "out", "--original")
    assert state(tmp_path / "out") == state(card)


def test_rm_frees_a_whole_tree_but_not_its_clips_and_undo_brings_it_back(site, card, tmp_path):
    framewell = Command(site.service.url)
    with Client(site.service.url) as client:
        framewell("ingest", card, "--recursive")
        part = client.flows(label="shot")[0].clip(label="kept")
        assert "no ranges" in framewell.fails("rm", card.name, "--timerange", "_")
        framewell("rm", card.name, "--all")
        assert client.flows() + client.flows(tags={ORIGINAL_OF: None}) == [part]
        framewell("undo", card.name)
        [tree] = client.flows(label=card.name)
        tree.destroy()
        assert client.flows() + client.flows(tags={ORIGINAL_OF: None}) == [part]
        tree.undo()
        assert state(exported(framewell, card.name, tmp_path)) == state(card)
        snapshot = client.create_snapshot("v1", flows=client.flows(label=card.name))
        framewell("rm", card.name, "--all")
        assert state(exported(framewell, snapshot.flows()[0].id, tmp_path)) == state(card)
        snapshot.remove()
        part.destroy()
    site.gc()
    assert not site.keys("object")


def test_damage_in_the_store_is_never_called_safe(site, root, clip):
    framewell = Command(site.service.url)
    put(
        root, {"a.txt": b"plain" * 9, "b.wav": clip("sound.wav").read_bytes(), "s1.dpx": b"1", "s2.dpx": b"2"}
    )
    assert "with --verify" in last_line(framewell("ingest", root, "--recursive"))
    for path in map(site.path, site.keys("object")):
        data = bytearray(path.read_bytes())
        if data == b"2" or b"plainplain" in data or len(data) > 100_000:
            data[data.index(b"plain") if b"plain" in data else -1] ^= 1
            path.write_bytes(data)
    result = framewell.run("ingest", root, "--recursive", "--verify")
    assert result.exit_code == 1
    assert last_line(result).startswith("NOT safe to format: the store lacks a sound copy of 3 files")
    assert all(f"/{name}: " in result.stderr for name in ("a.txt", "b.wav", "s2.dpx"))


@pytest.mark.parametrize(
    "words", [[], ["--verify", "--no-original"], ["--verify", "--tag", "flow_retention_offset=86400:0"]]
)
def test_what_is_unread_partial_or_due_to_expire_is_not_safe(framewell, root, clip, words):
    put(root, {"a.wav": clip("sound.wav").read_bytes()})
    assert last_line(framewell.run("ingest", root, "--recursive", *words)).startswith("NOT safe to format")


def test_retention_on_one_track_of_a_movie_is_not_safe(framewell, client, root, clip):
    words = "ingest", put(root, {"a.mp4": clip("h264.mp4").read_bytes()}), "--recursive", "--verify"
    track = client.flow(framewell.json(*words)["flows"][1]["id"])
    track.set_tag("flow_retention_offset", "86400:0")
    assert last_line(framewell(*words)).startswith(
        f"NOT safe to format: the tag flow_retention_offset of flow {track.id}"
    )
    track.delete_tag("flow_retention_offset")
    assert last_line(framewell(*words)).startswith("Safe to format")


def test_with_no_original_a_tree_is_verified_by_its_frames_and_a_loss_is_an_error(framewell, root, clip):
    words = "ingest", put(root, {"a.mp4": clip("h264.mp4").read_bytes()}), "--recursive", "--verify"
    assert "with --no-original" in last_line(framewell(*words, "--no-original"))
    put(root, {"cut.mp4": clip("faststart.mp4").read_bytes()[:60_000]})
    for _ in range(2):
        assert "cut.mp4 is truncated" in framewell.fails(*words, "--no-original")
    assert last_line(framewell(*words)).startswith("Safe to format")


def test_a_still_whose_frame_was_fixed_is_stored_again(framewell, root, tmp_path):
    put(root, {f"{root.name}-shot.{number}.dpx": b"frame %d" % number for number in (1, 2, 3)})
    framewell("ingest", root, "--recursive")
    fix = put(tmp_path / "fix", {"shot.1.dpx": b"longer frame", "shot.2.dpx": b"FRAME 2"})
    framewell("ingest", fix, "--into", f"{root.name}-shot", "--replace")
    assert last_line(framewell("ingest", root, "--recursive", "--verify")).startswith("Safe to format")
    assert state(exported(framewell, root.name, tmp_path)) == state(root)


def test_locking_a_tree_locks_its_movies_and_sequences(framewell, client, root, clip):
    put(root, {"a.mp4": clip("h264.mp4").read_bytes(), "1.png": b"1", "2.png": b"2"})
    tracks = [track["id"] for track in framewell.json("ingest", root, "--recursive")["flows"]]
    for flag, locked in (("--read-only", True), ("--writable", False)):
        framewell("edit", root.name, flag)
        assert [client.flow(id).metadata["read_only"] for id in tracks] == [locked] * 3


def test_no_service_and_an_empty_mount_point_are_not_safe(framewell, root):
    root.mkdir()
    result = framewell.run("ingest", root, "--recursive", "--verify")
    assert (result.exit_code, "is mounted" in result.stderr) == (1, True)
    result = Command("http://127.0.0.1:1").run("ingest", put(root, {"a": b"a"}), "--recursive", "--verify")
    assert (result.exit_code, last_line(result)[:8]) == (1, "NOT safe")


def test_files_that_change_vanish_or_appear_are_named_and_the_rest_is_stored(
    framewell, root, tmp_path, monkeypatch
):
    put(root, dict.fromkeys(["fine", "grows", "pipe", "link", "gone"], b"data"))
    store = ingest.TreeIngest.store

    def after_the_listing(job, *arguments):
        put(root, {"grows": b"more data", "new": b"new"})
        for name in ("pipe", "link", "gone"):
            (root / name).unlink()
        os.mkfifo(root / "pipe")
        (root / "link").symlink_to("fine")
        store(job, *arguments)

    monkeypatch.setattr(ingest.TreeIngest, "store", after_the_listing)
    result = framewell.run("ingest", root, "--recursive", "--verify")
    assert (result.exit_code, last_line(result)[:8]) == (1, "NOT safe")
    assert sorted(re.findall(r"/(\w+): [A-Z]", result.stderr)) == ["gone", "grows", "link", "new", "pipe"]
    assert [path.name for path in exported(framewell, root.name, tmp_path).iterdir()] == ["fine"]


def test_a_file_that_is_written_to_in_the_middle_of_its_read_fails(root):
    [file] = walk.walk(put(root, {"a": b"1234"})).files
    chunks = walk.read_chunks(root, file, 2)
    next(chunks)
    os.utime(root / "a", (1, 1))
    with pytest.raises(OSError, match="changed"):
        list(chunks)


def test_what_cannot_be_read_is_named(framewell, root):
    # Permissions do not stop root, but a path that is too long stops everyone.
    folder = os.open(put(root, {"fine": b"data"}), os.O_RDONLY)
    for _ in range(20):
        os.mkdir("d" * 250, dir_fd=folder)
        inner = os.open("d" * 250, os.O_RDONLY, dir_fd=folder)
        os.close(folder)
        folder = inner
    os.close(folder)
    result = framewell.run("ingest", root, "--recursive", "--verify")
    assert (result.exit_code, last_line(result)[:8]) == (1, "NOT safe")
    assert "File name too long" in result.stderr


def test_links_are_not_followed_and_none_leads_out_of_an_export(framewell, root, tmp_path):
    put(tmp_path, {"secret/key": b"secret"})
    put(root, {"file": b"data"})
    for name, target in {"abs": tmp_path / "secret", "up": "../secret/key", "a": "b/..", "b": "."}.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    result = framewell("ingest", root, "--recursive", "--verify")
    assert "1 file, 4B" in last_line(result)
    assert "hold no data: pipe" in result.stderr
    said = framewell("export", root.name, tmp_path / "out", "--original").stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["b", "file"]
    assert said.count("leads outside") == 3


def test_no_stored_path_leads_out_of_the_folder(framewell, client, tmp_path):
    tree, outside = (
        client.create_flow(tags={index.TREE: index.VERSION}),
        put(tmp_path / "outside", {"a": b"a"}),
    )
    paths = [
        b"../x",
        os.fsencode(tmp_path / "x"),
        b"a/../../x",
        b"a//x",
        b"",
        b".",
        b"x\0",
        b"there/x",
        b"l/x",
    ]
    entries = [Entry(path, "bytes", 0, 0, 0, 1, xxh64().hexdigest()) for path in [*paths, b"fine", b"a2"]]
    entries += [Entry(b"l", "link", 0, 0, 0, 1, target=b".."), Entry(b"../y", "folder", 0, 0, 0, 1)]
    Index(tree).add(entries)
    (out := tmp_path / "out").mkdir()
    (out / "there").symlink_to(outside)
    (out / "a2").symlink_to(outside / "a")
    before = state(outside)
    assert "9 paths could not" in framewell.fails("export", tree.id, out, "--original", "--force")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "outside"]
    assert sorted(path.name for path in out.iterdir()) == ["a2", "fine", "there"]
    assert state(outside) == before


def test_a_killed_run_goes_on_and_stores_no_byte_twice(framewell, service, client, root, tmp_path):
    put(root, {"large.raw": os.urandom(walk.CHUNK_BYTES + 5), "small": b"small"})
    script = (
        "import time; from framewell.cli import main; from framewell.trees.index import Index\n"
        "Index.add = lambda self, entries: time.sleep(60 * len(entries)); main()"
    )
    command = [sys.executable, "-c", script, "ingest", root, "--recursive", "--url", service.url]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: sum(flow.frame_count() for flow in client.flows(label=root.name)) == 3)
        finally:
            process.kill()
    put(root, {"small": b"other"})
    assert last_line(framewell("ingest", root, "--recursive", "--verify")).startswith("Safe to format")
    assert client.flows(label=root.name)[0].summary().bytes < walk.CHUNK_BYTES + 1000
    assert state(exported(framewell, root.name, tmp_path)) == state(root)


def test_tags_name_each_files_folder_and_itself(framewell, client, root, clip):
    put(root, {"run/{parent}.wav": clip("sound.wav").read_bytes(), "walk/1.png": b"1", "walk/2.png": b"2"})
    tags = ["--tag", f"set={root.name}", "--tag", "class={parent}:{name}:{other}"]
    framewell("ingest", root, "--recursive")
    framewell("ingest", root, "--recursive", *tags)
    framewell("ingest", root / "run/{parent}.wav", root / "walk", *tags)
    found = sorted(flow.tags["class"] for flow in client.flows(tags={"set": root.name}))
    assert found == ["run:{parent}.wav:{other}"] * 2 + ["walk:%d.png:{other}"] * 2


def test_a_folder_of_numbered_movies_is_so_many_movies(framewell, client, root, clip, tmp_path):
    root.mkdir()
    for number in range(1, 8):
        shutil.copy(clip("h264.mp4"), root / f"C{number:04}.MP4")
        (root / f"C{number:04}.XML").write_text("<clip/>")
    result = framewell.json("ingest", root, "--verify", "--tag", f"card={root.name}")
    movies = sorted(client.flows(tags={"card": root.name}), key=lambda flow: flow.label)
    assert [flow.label for flow in movies] == [f"C{number:04}" for number in range(1, 8)]
    assert [flow["id"] for flow in result["flows"]] == [t.id for movie in movies for t in movie.tracks()]
    assert result["flows"][0]["frames"] == 90
    assert "--label names one flow" in framewell.fails("ingest", root, "--label", "x")
    assert "7 frames" in framewell("ingest", root / "C%04d.MP4").output

    (root / "C0003.MP4").write_bytes(b"not a movie")
    result = framewell.run("ingest", root)
    assert (result.exit_code, result.stdout.count("Flow ")) == (1, 6)
    assert "C0003.MP4 is not media" in result.stderr
    assert "Skipped, as no movies: C0001.XML" in result.stderr


def test_stills_with_a_preview_are_a_sequence_and_with_several_movies_need_a_choice(framewell, root):
    put(root, {"a.1.dpx": b"1", "a.2.dpx": b"2", "a.3.mov": b"preview"})
    assert "not part of the sequence: a.3.mov" in framewell("ingest", root).stderr
    assert "--recursive" in framewell.fails("ingest", put(root, {"a.4.mov": b"another"}))
