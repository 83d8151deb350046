"""What each kind of flow looks like in the mount."""

import errno
import io
import mmap
import os
import random
import stat
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from framewell.model.time import SECOND
from framewell.mount import movie
from framewell.mount.blocks import BLOCK_BYTES
from framewell.mount.cache import Cache
from framewell.mount.movie import Movies
from framewell.mount.operations import Operations
from framewell.mount.top import Top
from tests.cli.running import Command
from tests.media import stock
from tests.media.clips import BOTH, H264, ffmpeg, hashes
from tests.mount.conftest import new_sequence, noise
from tests.sequences.files import held, make, render
from tests.servers import Service, wait_until

_MOVIES = {
    # Several blocks, with sound between the pictures.
    "raw.mov": f"{BOTH} -t 0.7 -s 640x360 -c:v v210 -c:a pcm_s24le",
    # Its pieces are parts of frames.
    "camera.mxf": f"{BOTH} -t 1 {H264} -c:a pcm_s24le -ac 2",
    # Its original is a second copy.
    "broadcast.ts": f"{BOTH} -t 1 {H264} -c:a aac",
    "sound.wav": "-f lavfi -i anoisesrc=r=44100:d=1:seed=1",
}


@pytest.fixture(scope="module")
def movies(tmp_path_factory, framewell):
    folder = tmp_path_factory.mktemp("movies")
    for name, recipe in _MOVIES.items():
        ffmpeg(*recipe.split(), folder / name)
        framewell("ingest", folder / name)
    assert (folder / "raw.mov").stat().st_size > 2 * BLOCK_BYTES
    return folder


def appeared(path):
    wait_until(path.exists, f"{path.name} to appear")
    return path


def assert_same_at_any_offset(path, data):
    dice = random.Random(0)
    with path.open("rb", buffering=0) as file:
        for offset in [len(data) - 100, 0, *(dice.randrange(len(data)) for _ in range(30)), len(data) + 5]:
            size = dice.choice([1, 5000, 3_000_000])
            assert os.pread(file.fileno(), size, offset) == data[offset : offset + size], (offset, size)


def test_a_sequence_is_a_folder_with_its_own_names_that_ffmpeg_plays(mount, framewell, tmp_path):
    framewell("ingest", source := render(tmp_path / "a", "plate_v2.%04d.dpx", 5), "--label", "plate")
    folder = appeared(mount / "plate")
    assert held(folder) == held(source)
    assert {path.stat().st_size for path in folder.iterdir()} == {
        (source / "plate_v2.1001.dpx").stat().st_size
    }
    start = "-start_number", 1001
    assert hashes(folder / "plate_v2.%04d.dpx", *start) == hashes(source / "plate_v2.%04d.dpx", *start)
    assert not any((folder / name).exists() for name in ("plate_v2.1006.dpx", "plate_v2.01001.dpx", "x"))


def test_odd_numbers_keep_their_names(mount, framewell, tmp_path):
    source = make(tmp_path / "a", "x.-2.exr", "x.0.exr", "x.9.exr", "x.10.EXR", "x.500.exr")
    framewell("ingest", source, "--label", "odd")
    assert held(appeared(mount / "odd")) == held(source)


def test_frames_from_the_sdk_are_named_as_export_names_them(mount, client, framewell, tmp_path):
    flow = client.create_flow(label="sensor")
    for second, data in ((5, b"five"), (6, b""), (70, b"seventy")):
        flow.put(f"{second}:0", data)
    framewell("export", "sensor", tmp_path / "out")
    assert held(appeared(mount / "sensor")) == held(tmp_path / "out")


def test_a_player_may_map_a_frame_into_memory(mount, client):
    new_sequence(client, "mapped", frames := noise(1, 300_000))
    with (
        appeared(mount / "mapped/frame.000000.dpx").open("rb") as file,
        mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ) as mapped,
    ):
        assert mapped[:] == frames[0]


def test_nothing_can_be_changed(mount, client):
    new_sequence(client, "locked", [b"frame"])
    path = appeared(mount / "locked/frame.000000.dpx")
    for change in (path.unlink, lambda: path.write_bytes(b""), (mount / "new").mkdir):
        with pytest.raises(OSError) as refused:
            change()
        assert refused.value.errno == errno.EROFS


@pytest.mark.parametrize("name", _MOVIES)
def test_a_movie_is_the_file_that_was_ingested(name, mount, movies):
    path, source = appeared(mount / name), movies / name
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (
        source.stat().st_size,
        source.stat().st_mtime_ns,
    )
    assert_same_at_any_offset(path, source.read_bytes())
    assert path.read_bytes() == source.read_bytes()
    assert [one for one in mount.names() if one.startswith(source.stem)] == [name]


@pytest.mark.parametrize(("source", "suffix"), [("raw", ".mov"), ("broadcast", ".mp4"), ("sound", ".wav")])
def test_a_clip_is_a_file_in_a_container_that_holds_it(source, suffix, mount, movies, framewell, tmp_path):
    framewell("clip", source, "[0:100000000_", "--label", label := f"cut of {source}")
    framewell("export", label, exported := tmp_path / f"out{suffix}")
    path = appeared(mount / f"{label}{suffix}")
    size, data = path.stat().st_size, path.read_bytes()
    assert len(data) == size
    assert hashes(path) == hashes(exported)
    assert_same_at_any_offset(path, data)


def test_a_clip_is_fetched_in_blocks_that_begin_with_frames(movies, client, framewell):
    clip = client.flows(label="raw")[0].clip()
    file = Movies(client).open(clip.id, ".mov")
    blocks, frames = list(file.blocks(0)), {bytes(frame.data) for frame in clip.tracks()[0].read()}
    [size] = {len(frame) for frame in frames}
    assert [block.start for block in blocks] + [file.size] == [0] + [block.end for block in blocks]
    assert max(block.end - block.start for block in blocks) < BLOCK_BYTES + size
    assert all(bytes(block.load()[:size]) in frames for block in blocks[1:])


def test_a_movie_that_has_outgrown_its_original_shows_all_its_frames(mount, movies, client, framewell):
    flow = client.flow(framewell.json("ingest", movies / "camera.mxf", "--label", "longer")["id"])
    [pictures, _] = hashes(appeared(mount / "longer.mxf"))
    flow.append(client.flows(label="camera")[0])
    wait_until(lambda: "longer.mxf" not in {path.name for path in mount.folder.iterdir() if path.exists()})
    assert hashes(appeared(mount / "longer.mov"))[0] == 2 * pictures


def test_a_stock_clients_segments_are_one_movie(mount, client, tmp_path):
    ffmpeg(*stock.SOURCES["closed.mp4"].split(), source := tmp_path / "source.mp4")
    before = mount.names()
    segments = stock.cut_up(source, stock.CUTS["muxed.ts"][1], tmp_path)
    stock.muxed(client, segments, "video/mp2t").update(label="feed")
    path = appeared(mount / "feed.mp4")
    assert path.stat().st_size == len(path.read_bytes())
    [pictures, _] = hashes(path)
    assert pictures == hashes(source)[0]
    assert mount.names() - before == {"feed.mp4"}


def through_tarfile(path):
    """It takes the size first, and copies that many bytes."""
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.add(path, "copy")
    packed.seek(0)
    with tarfile.open(fileobj=packed) as archive:
        return archive.extractfile("copy").read()


def test_a_large_stock_movie_is_never_copied_at_its_estimated_size(mount, client, tmp_path):
    ffmpeg(*f"{BOTH} -t 1 -an {H264}".split(), source := tmp_path / "0.ts")
    null_packet = b"\x47\x1f\xff\x10" + bytes(184)
    source.write_bytes(source.read_bytes() + null_packet * 180_000)
    stock.fill(stock.create(client, "video", "video/mp2t", label="large"), [source])
    path = appeared(mount / "large.mp4")
    wait_until(lambda: path.stat().st_size > source.stat().st_size)
    with pytest.raises(OSError, match="unexpected end of data"):
        through_tarfile(path)
    wait_until(lambda: path.stat().st_size < 1 << 20)
    assert through_tarfile(path) == path.read_bytes()
    assert hashes(path) == hashes(source)


def test_a_stock_movie_fails_to_open_for_whoever_believes_too_small_an_estimate(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(movie, "_MOST_REMUXED_FOR_STAT", 0)
    ffmpeg(*f"{BOTH} -t 1 -vn -ac 1 -c:a pcm_s16le".split(), source := tmp_path / "0.wav")
    flow = stock.create(client, "audio", "audio/wav", label="gaps")
    for start in (0, 3 * SECOND):  # The gap becomes silence, which no segment holds.
        stock.register(flow, stock.upload(flow, source.read_bytes()), start, start + SECOND, start)
    operations = Operations(Top(client), Cache(1 << 20, client._service.tuning))
    first, second, stranger = os.getpid(), os.getppid(), 1
    [estimate] = {operations.getattr("/gaps.wav", thread).size for thread in (first, second)}
    # The stranger never asked for the size, but may have been given it. The others open it after that.
    for thread in (stranger, first, second):
        with pytest.raises(OSError, match="Input/output"):
            operations.open("/gaps.wav", thread)
        operations.open("/gaps.wav", thread)
    assert operations.getattr("/gaps.wav", first).size > 3 * source.stat().st_size > estimate


def test_a_movie_too_long_for_the_service_is_never_copied_as_empty(start_mount, tmp_path):
    ffmpeg(*f"{BOTH} -t 1 -an {H264}".split(), source := tmp_path / "long.mp4")
    with Service(env={"FRAMEWELL_MAX_FILE_FRAMES": 10}) as service:
        Command(service.url)("ingest", source, "--no-original")
        mount = start_mount(service.url)
        path = mount / "long.mp4"
        assert path.stat().st_size == 0
        # Between this program's stat and its open, another gives the file its true size and keeps it open.
        assert subprocess.run(["head", "-c1", path], check=False).returncode
        holding = ["sh", "-c", 'exec 3<"$0"; echo open; read line', path]
        with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"open\n"
            with ThreadPoolExecutor(1) as pool, pytest.raises(OSError, match="Input/output"):
                pool.submit(path.read_bytes).result()
            with pytest.raises(OSError, match="Input/output"):
                path.read_bytes()
        assert "true size" in mount.process.log
        assert through_tarfile(path) == path.read_bytes()
        assert hashes(path) == hashes(source)


def test_stock_segments_with_an_unusual_codec_get_a_suffix_that_holds_it(mount, client, tmp_path):
    ffmpeg(*f"{BOTH} -t 1 -an -c:v prores".split(), source := tmp_path / "0.mkv")
    stock.fill(stock.create(client, "video", "video/x-matroska", label="unusual"), [source])
    wait_until(lambda: (mount / "unusual.mp4").exists() or (mount / "unusual.mov").exists())
    assert hashes(appeared(mount / "unusual.mov")) == hashes(source)


def test_a_movie_that_cannot_be_a_file_is_listed_and_says_why(mount, framewell, tmp_path):
    ffmpeg(*f"{BOTH} -t 0.2 -c:v prores -c:a libopus".split(), tmp_path / "old.mkv")
    framewell("ingest", tmp_path / "old.mkv", "--no-original")
    path = appeared(mount / "old.mov")
    assert path.stat().st_size == 0
    assert subprocess.run(["tar", "-cf", tmp_path / "all.tar", path], check=False).returncode
    with pytest.raises(OSError, match="Input/output"):
        path.read_bytes()
    assert "old.mov: " in mount.process.log
    assert ".mkv" in mount.process.log


def facts(root):
    def of(path):
        content = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        return content, path.lstat().st_mtime_ns

    return {path.relative_to(root): of(path) for path in root.rglob("*")}


def test_a_card_is_as_it_was(mount, movies, framewell, tmp_path):
    card = make(tmp_path / "card", "MEDIAPRO.XML", ".hidden")
    (card / os.fsdecode(b"caf\xe9.txt")).write_text("Latin-1")
    make(card / "stills", "s.9.dpx", "s.10.dpx", "s.11.dpx")
    (card / "CLIP/empty").mkdir(parents=True)
    (card / "CLIP/C0001.MXF").write_bytes((movies / "camera.mxf").read_bytes())
    (card / "CLIP/nothing").touch()
    (card / "large.bin").write_bytes(large := os.urandom(9_000_000))
    (card / "here").symlink_to(".")
    (card / "CLIP/index").symlink_to("../MEDIAPRO.XML")
    outward = {"absolute": str(tmp_path), "above": "../card", "roundabout": "here/.."}
    for name, target in outward.items():
        (card / name).symlink_to(target)
    framewell("ingest", card, "--recursive", "--label", "A001")
    expected = {path: one for path, one in facts(card).items() if path.name not in outward}
    assert_same_at_any_offset(appeared(mount / "A001/large.bin"), large)
    assert facts(mount / "A001") == expected
    assert not {"C0001.mxf", "s"} & mount.names()
    assert (
        "A001 is shown without links that lead outside it: above, absolute, roundabout" in mount.process.log
    )
    subprocess.run(["cp", "-a", mount / "A001", copy := tmp_path / "copy"], check=True)
    assert facts(copy) == expected
    assert all(path.stat().st_mode & stat.S_IWUSR for path in copy.rglob("*"))


def test_a_card_never_gives_a_fixed_frame_for_the_one_that_it_had(mount, client, framewell, tmp_path):
    make(tmp_path / "card", "take.1.dpx", "take.2.dpx")
    framewell("ingest", tmp_path / "card", "--recursive", "--label", "A002")
    (make(tmp_path / "fix") / "take.2.dpx").write_bytes(b"other ten!")
    [take] = client.flows(label="take")
    framewell("ingest", tmp_path / "fix", "--into", take.id, "--replace")
    assert appeared(mount / "A002/take.1.dpx").read_bytes() == b"take.1.dpx"
    with pytest.raises(OSError, match="Input/output"):
        (mount / "A002/take.2.dpx").read_bytes()
    assert take.id in mount.process.log
    assert (mount / take.id / "take.2.dpx").read_bytes() == b"other ten!"


def test_every_label_gets_a_name_of_its_own(mount, client):
    long, first = "é" * 150, new_sequence(client, "twin", [b"first"])
    wanted = {
        "a/b": "a_b",
        ".": "_",
        "..": "_.",
        "new\nline": "new_line",
        "cafe\u0301": "caf\xe9",
        long: "é" * 127,
        long + "!": "é" * 122 + " ({short})",
        "twin": "twin ({short})",
        "a_b": "a_b ({short})",
        first.id: f"{first.id} ({{short}})",
        None: "{id}",
    }
    flows = {label: new_sequence(client, label, [ascii(label).encode()]) for label in wanted}
    names = {label: wanted[label].format(id=flow.id, short=flow.id[:8]) for label, flow in flows.items()}
    wait_until(lambda: mount.names() >= {*names.values(), "twin"})
    for label, name in names.items():
        assert held(mount / name) == {"frame.000000.dpx": ascii(label).encode()}
    assert held(mount / "twin") == held(mount / first.id) == {"frame.000000.dpx": b"first"}
