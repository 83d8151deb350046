"""Reading ahead, the cache, and what a read does when things go wrong."""

import contextlib
import mmap
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from framewell import Client
from framewell.mount.programs import Habits
from tests.mount.conftest import is_mounted, new_sequence, noise
from tests.sequences.files import held
from tests.servers import Relay, wait_until

_MEDIA = "GET /media/"


@pytest.fixture
def relay(service):
    with contextlib.closing(Relay(service.url)) as relay:
        yield relay


def frame(mount, label, number):
    return mount / label / f"frame.{number:06}.dpx"


def test_the_next_files_are_fetched_ahead_and_the_cache_is_bounded(start_mount, relay, client):
    new_sequence(client, "played", frames := noise(30, 1 << 20))
    mount = start_mount(relay.url, "--cache", "16MiB")
    assert {path.stat().st_size for path in (mount / "played").iterdir()} == {1 << 20}
    assert relay.count(_MEDIA) == 0
    assert [frame(mount, "played", number).read_bytes() for number in range(4)] == frames[:4]
    wait_until(lambda: relay.count(_MEDIA) >= 8, "four more files to be fetched")
    assert [frame(mount, "played", number).read_bytes() for number in range(4, 30)] == frames[4:]
    assert relay.count(_MEDIA) == 30
    assert frame(mount, "played", 29).read_bytes() == frames[29]
    assert relay.count(_MEDIA) == 30
    assert frame(mount, "played", 0).read_bytes() == frames[0]
    assert relay.count(_MEDIA) > 30


def test_a_card_is_fetched_ahead_from_file_to_file(start_mount, relay, framewell, tmp_path):
    (card := tmp_path / "card").mkdir()
    for letter in "abcdefgh":
        (card / letter).write_text(letter)
    framewell("ingest", card, "--recursive", "--label", "letters")
    mount = start_mount(relay.url)
    assert len(list((mount / "letters").iterdir())) == 8
    relay.reset()
    assert [(mount / "letters" / letter).read_text() for letter in "abcd"] == list("abcd")
    wait_until(lambda: relay.count(_MEDIA) == 8)


def test_many_threads_read_one_sequence_straight_from_a_bucket(start_mount, s3_service):
    with Client(s3_service.url) as client:
        flow = new_sequence(client, None, frames := noise(24, 300_000))
    mount = start_mount(s3_service.url)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda number: frame(mount, flow.id, number).read_bytes(), range(24))) == frames


def test_with_a_store_no_media_passes_through_the_service(start_mount, relay, client, service):
    new_sequence(client, "near", frames := noise(3, 2_500_000))
    mount = start_mount(relay.url, "--store", service.store.url)
    assert list(held(mount / "near").values()) == frames
    assert relay.count(_MEDIA) == 0


def test_a_frame_can_be_mapped_copied_and_read_in_any_pieces(mount, client, tmp_path):
    new_sequence(client, "every way", [data := os.urandom(2_500_001)])
    wait_until((path := frame(mount, "every way", 0)).exists)
    with path.open("rb") as file:
        for sharing in (mmap.MAP_SHARED, mmap.MAP_PRIVATE):
            with mmap.mmap(file.fileno(), 0, sharing, mmap.PROT_READ) as mapped:
                assert mapped[:] == data
        assert [os.pread(file.fileno(), 9, at) for at in (7, 2_499_999, 1 << 40)] == [
            data[7:16],
            data[-2:],
            b"",
        ]
    assert Path(shutil.copy(path, tmp_path)).read_bytes() == data
    for size in ("1M", "4000", "4000"):  # The last is through the page cache.
        command = ["dd", f"if={path}", f"bs={size}"]
        assert subprocess.run(command, capture_output=True, check=True).stdout == data


def test_a_program_that_reads_in_small_pieces_gets_the_page_cache_from_its_next_frame_on():
    habits = Habits()
    for handle, sizes in enumerate(([2048, *[1 << 20] * 50], [8192] * 50)):
        assert habits.reads_whole_frames(os.getpid(), handle)
        for size in sizes:
            habits.note_read(handle, size)
    assert not habits.reads_whole_frames(os.getpid(), 2)
    assert habits.reads_whole_frames(1, 3)


def test_a_folder_that_takes_many_replies_is_listed_whole(mount, client):
    new_sequence(client, "many", [b"x"] * 4000)
    wait_until((mount / "many").exists)
    assert sorted((mount / "many").iterdir()) == [frame(mount, "many", number) for number in range(4000)]


def test_a_program_can_be_killed_while_its_read_waits(start_mount, relay, client):
    new_sequence(client, "awaited", noise(1, 1000))
    mount = start_mount(relay.url, "--wait", "1h")
    relay.answer(_MEDIA, 503, times=10**6)
    reader = subprocess.Popen(["dd", f"if={frame(mount, 'awaited', 0)}", "bs=1M"])
    wait_until(lambda: relay.count(_MEDIA))
    reader.terminate()
    assert reader.wait(60) < 0


def test_no_byte_of_a_damaged_frame_is_given(mount, client, service):
    flow = new_sequence(client, "damaged", frames := noise(3, 500_000))
    [stored] = [
        path
        for path in Path(service.store.url).rglob("*.object.*")
        if path.stat().st_size == 500_000 and path.read_bytes() == frames[1]
    ]
    stored.write_bytes(frames[1][:-1] + bytes([frames[1][-1] ^ 1]))
    wait_until(frame(mount, "damaged", 0).exists)
    assert frame(mount, "damaged", 0).read_bytes() == frames[0]
    with frame(mount, "damaged", 1).open("rb") as file, pytest.raises(OSError, match="Input/output"):
        file.read(1)
    assert "damaged/frame.000001.dpx: " in mount.process.log
    assert frame(mount, "damaged", 2).read_bytes() == frames[2]
    flow.put(flow.timestamp_of(1), frames[1])
    assert frame(mount, "damaged", 1).read_bytes() == frames[1]


def test_a_read_rides_out_an_absence_a_cut_and_a_flipped_bit(start_mount, relay, client):
    new_sequence(client, "bumpy", frames := noise(1, 500_000))
    mount = start_mount(relay.url)
    faults = relay.answer(_MEDIA, 503, times=4), relay.corrupt(_MEDIA, 5000), relay.cut(_MEDIA, 9000)
    assert held(mount / "bumpy") == {"frame.000000.dpx": frames[0]}
    assert not any(fault.times for fault in faults)


def test_without_the_service_a_read_waits_and_fails_and_later_succeeds(start_mount, start_service):
    service = start_service()
    with Client(service.url) as client:
        new_sequence(client, "shot", frames := noise(1, 500_000))
    mount = start_mount(service.url, "--wait", "1s")
    with frame(mount, "shot", 0).open("rb", buffering=0) as file:
        service.kill()
        began = time.monotonic()
        with pytest.raises(OSError, match="Input/output"):
            file.read(10)
        assert time.monotonic() - began >= 1
        assert mount.names() == {"shot"}
        assert "shot/frame.000000.dpx: " in mount.process.log
        service.start()
        assert wait_until(file.readall, ignoring=OSError) == frames[0]


def test_it_unmounts_while_a_read_waits_and_that_read_fails(start_mount, relay, client):
    new_sequence(client, "stuck", noise(1, 1000))
    mount = start_mount(relay.url, "--wait", "1h")
    relay.answer(_MEDIA, 503, times=10**6)
    with ThreadPoolExecutor(1) as pool, frame(mount, "stuck", 0).open("rb") as file:
        reading = pool.submit(os.read, file.fileno(), 10)
        wait_until(lambda: relay.count(_MEDIA))
        assert mount.stop() == 0
        assert isinstance(reading.exception(60), OSError)
        with contextlib.suppress(OSError):
            file.close()
    assert not is_mounted(mount.folder)
