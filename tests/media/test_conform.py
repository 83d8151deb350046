"""`framewell conform`, judged by what the ffmpeg program finds in an export."""

import json
import uuid
from fractions import Fraction
from types import SimpleNamespace

import pytest

from framewell import Client, Unavailable
from framewell.media.conform import build, conform
from framewell.media.ingest import ingest_media
from tests.cli.running import Command
from tests.media.clips import ffmpeg, framemd5, hashes, probe, sound
from tests.media.test_joins import NTSC, assert_constant_rate, lag, sample

# Each has pictures and sound of its own: rate, reel, timecode, options.
MOVIES = {
    "first": (25, "A001", "10:00:00:00", ""),
    "second": (25, "A001", "10:05:00:00", ""),
    "Café take": (25, "", "23:59:59:00", ""),
    "twin": (25, "B002", "11:00:00:00", ""),
    "other twin": (25, "B002", "11:00:00:00", "-s 32x32"),
    "drop": (NTSC, "D004", "01:00:59;00", ""),
    "aac": (25, "E005", "12:00:00:00", "-c:v libx264 -g 10 -bf 0 -c:a aac"),
}


@pytest.fixture(scope="module")
def store(service, tmp_path_factory):
    """The movies, ingested once. Their reels and names are these tests' own in the shared service."""
    folder, movies = tmp_path_factory.mktemp("sources"), {}
    own = uuid.uuid4().hex[:6]
    with Client(service.url) as client:
        for seed, (name, (rate, reel, timecode, more)) in enumerate(MOVIES.items()):
            path = folder / f"{name} {own}.mov"
            inputs = f"-f lavfi -i testsrc2=s=64x32:r={rate}:d=3,hue=h={40 * seed}"
            inputs += f" -f lavfi -i anoisesrc=d=3:seed={seed}"
            options = f"-c:v prores -c:a pcm_s16le -timecode {timecode} {more}"
            ffmpeg(
                *f"{inputs} {options}".split(),
                *(["-metadata:s:v", f"reel_name={reel}{own}"] if reel else []),
                path,
            )
            movies[name] = SimpleNamespace(path=path, flow=ingest_media(client, path).flow)
        yield SimpleNamespace(own=own, movies=movies, client=client, command=Command(service.url))


@pytest.fixture
def edit(store, tmp_path):
    """Conforms a text, in which @ stands for what makes reels and names these tests' own."""

    class Edit:
        label, out = uuid.uuid4().hex, tmp_path / "out.mov"

        def write(self, text, suffix="edl"):
            path = tmp_path / f"cut.{suffix}"
            path.write_text(text.replace("@", store.own), encoding="utf-8")
            return path

        def __call__(self, text, *words, suffix="edl"):
            result = store.command("conform", self.write(text, suffix), "--label", self.label, *words)
            store.command("export", self.label, self.out, "--force")
            return result

        def fails(self, text, *words, suffix="edl"):
            before = {flow.id for flow in store.client.flows()}
            message = store.command.fails("conform", self.write(text, suffix), "--label", self.label, *words)
            assert {flow.id for flow in store.client.flows()} == before
            return message

    return Edit()


def pictures(store, *events):
    return [md5 for name, a, b in events for md5 in known(store, name, hashes)[0][a:b]]


def samples(store, *events):
    """At 25 frames a second. No name is silence."""
    return [
        value
        for name, a, b in events
        for value in (known(store, name, sound)[a * 1920 : b * 1920] if name else [0] * (b - a) * 1920)
    ]


def known(store, name, read):
    facts = vars(store.movies[name])
    return facts.get(read.__name__) or facts.setdefault(read.__name__, read(facts["path"]))


CUTS = """TITLE: Cuts
FCM: NON-DROP FRAME

001  A001@ AA/V  C        10:00:00:07 10:00:01:02 01:00:00:00 01:00:00:20
002  a001@ B     C        10:05:02:00 10:05:02:15 01:00:00:20 01:00:01:10
003  AX    AA/V  C        23:59:59:20 00:00:00:10 01:00:01:10 01:00:02:00
* FROM CLIP NAME:  CAFE TAKE @.MOV
004  B002@ B     C        11:00:00:00 11:00:02:00 01:00:02:00 01:00:04:00
* SOURCE FILE: D:\\cards\\twin @.mov
"""
CUT = [("first", 7, 27), ("second", 50, 65), ("Café take", 20, 35), ("twin", 0, 50)]


def test_an_edl_is_conformed_exactly_by_reel_name_and_timecode(store, edit):
    decoy = store.movies["first"].flow.clip("[0:0_2:0)")
    joined = store.movies["first"].flow.clip("[0:0_0:200000000)")
    joined.append(store.movies["second"].flow)
    assert "Placed 4 events at 25 frames a second, from 01:00:00:00" in edit(CUTS).stdout
    assert_constant_rate(edit.out, 25, 100)
    assert hashes(edit.out)[0] == pictures(store, *CUT)
    assert list(sound(edit.out)) == samples(store, *CUT)
    assert probe(edit.out, "stream_tags=timecode")["streams"][0]["tags"]["timecode"] == "01:00:00:00"
    [flow] = store.client.flows(label=edit.label)
    assert [track.label for track in flow.tracks()] == [f"{edit.label} (video)", f"{edit.label} (audio)"]
    theirs = {i.object_id for m in store.movies.values() for t in m.flow.tracks() for i in t.frames()}
    copied = [info for track in flow.tracks() for info in track.frames() if info.object_id not in theirs]
    assert 0 < sum(info.size for info in copied) <= 2 * len(CUT) * 4096
    assert "conformed before" in edit(CUTS).stderr
    assert "has the label" in edit.fails(CUTS.partition("004")[0])
    for made in (decoy, joined):
        store.command("rm", made.id, "--all")


def test_an_edl_from_windows_is_read_alike(store, edit):
    path = edit.write(CUTS.replace("  ", "\t").replace("\n", " \r\n"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b"* COMMENT: d\xe9j\xe0 vu\r\n\x1a")
    assert conform(store.client, path, label=edit.label, dry_run=True).events == 4
    assert store.client.flows(label=edit.label) == []


def test_split_edits_black_and_gaps(store, edit):
    result = edit("""
001  A001@ V     C  10:00:00:00 10:00:00:10 00:00:00:00 00:00:00:10
002  A001@ A     C  10:05:00:03 10:05:00:13 00:00:00:05 00:00:00:15
003  BL    V     C  00:00:00:00 00:00:00:05 00:00:00:10 00:00:00:15
004  A001@ V     C  10:00:01:00 10:00:01:05 00:00:00:15 00:00:00:20
005  A001@ A2    C  10:00:02:00 10:00:02:08 00:00:00:12 00:00:00:20
006  A001@ B     C  10:05:01:00 10:05:01:05 00:00:01:00 00:00:01:05
007  BL    B     C  00:00:00:00 00:00:01:00 00:00:01:05 00:00:02:05
""")
    assert "ends in black" in result.stderr
    shown = framemd5(edit.out)[0]
    assert [md5 for *_, md5 in shown] == pictures(
        store, ("first", 0, 10), ("first", 25, 30), ("second", 25, 30)
    )
    assert [pts for pts, *_ in shown] == [*range(10), *range(15, 20), *range(25, 30)]
    assert list(sound(edit.out)) == samples(
        store, ("", 0, 5), ("second", 3, 13), ("", 15, 25), ("second", 25, 30)
    )
    second = memoryview(ffmpeg("-i", edit.out, "-map", "0:a:1", "-f", "s16le", "-")).cast("h")
    assert list(second) == samples(store, ("", 0, 12), ("first", 50, 58), ("", 20, 30))


@pytest.mark.parametrize("separator", [":", ";"])
def test_drop_frame_timecode_skips_its_two_labels(separator, store, edit):
    text = """FCM: DROP FRAME
001  D004@ B C  01:00:59;20 01:01:00;12 00:00:59;20 00:01:00;12
002  D004@ B C  01:01:01;00 01:01:01;07 00:01:00;12 00:01:00;19
"""
    edit(text.replace(";", separator))
    assert_constant_rate(edit.out, NTSC, 27)
    assert hashes(edit.out)[0] == pictures(store, ("drop", 20, 40), ("drop", 58, 65))
    whole = known(store, "drop", sound)
    assert list(sound(edit.out)) == [*whole[32032:64064], *whole[sample(58, NTSC) :][: sample(7, NTSC)]]
    assert probe(edit.out, "stream_tags=timecode")["streams"][0]["tags"]["timecode"] == "00:00:59;20"


def test_long_gops_and_aac_keep_their_sync_across_a_silent_event(store, edit):
    edit("""
001  E005@ B C  12:00:00:13 12:00:01:05 01:00:00:00 01:00:00:17
002  E005@ V C  12:00:00:00 12:00:00:10 01:00:00:17 01:00:01:02
003  E005@ B C  12:00:02:03 12:00:02:21 01:00:01:02 01:00:01:20
""")
    assert hashes(edit.out)[0] == pictures(store, ("aac", 13, 30), ("aac", 0, 10), ("aac", 53, 71))
    ours, theirs = sound(edit.out), known(store, "aac", sound)
    assert lag(ours, 5 * 1920, theirs, 18 * 1920) == 0
    assert not any(ours[19 * 1920 : 26 * 1920])
    assert abs(lag(ours, 32 * 1920, theirs, 58 * 1920)) <= 512


def test_a_sequence_and_a_broadcast_wav_are_sources(store, edit, tmp_path):
    (tmp_path / "plates").mkdir()
    pattern, wav = tmp_path / f"plates/plate{store.own}.%04d.png", tmp_path / f"boom{store.own}.wav"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=32x32:r=24", "-frames", 9, "-start_number", 1001, pattern)
    start = 3600 * 48000 + 700
    ffmpeg(
        "-f",
        "lavfi",
        "-i",
        "anoisesrc=d=2:seed=9",
        "-write_bext",
        1,
        "-metadata",
        f"time_reference={start}",
        wav,
    )
    store.command("ingest", pattern.parent, "--rate", 24)
    store.command("ingest", wav)
    path = edit.write("""
001  AX    V C  00:00:41:21 00:00:42:00 01:00:00:00 01:00:00:03
* FROM CLIP NAME: plate@.[1001-1009].png
002  boom@ A C  01:00:01:00 01:00:01:03 01:00:00:00 01:00:00:03
""")
    video, audio = conform(store.client, path, label=edit.label).flow.tracks()
    store.command("export", video.id, tmp_path / "frames")
    files = [path.read_bytes() for path in sorted(pattern.parent.iterdir())]
    assert [path.read_bytes() for path in sorted((tmp_path / "frames").iterdir())] == files[4:7]
    store.command("export", audio.id, tmp_path / "out.wav")
    assert sound(tmp_path / "out.wav") == sound(wav)[48000 - 700 :][:6000]


def test_every_event_that_cannot_be_placed_is_named_and_nothing_is_made(store, edit):
    message = edit.fails("""
001  A001@ V C      10:00:00:00 10:00:01:00 01:00:00:00 01:00:01:00
002  A001@ V C      10:00:01:00 10:00:01:00 01:00:01:00 01:00:01:00
002  A001@ V D 010  10:05:00:00 10:05:01:00 01:00:01:00 01:00:02:00
003  A001@ V C      10:00:00:00 10:00:01:00 01:00:02:00 01:00:03:00
M2   A001@   -025.0 10:00:00:00
004  A001@ V C      10:00:00:00 10:00:02:00 01:00:03:00 01:00:04:00
005  Z999@ V C      10:00:00:00 10:00:01:00 01:00:04:00 01:00:05:00
006  A001@ V C      10:00:02:10 10:00:03:10 01:00:05:00 01:00:06:00
007  B002@ V C      11:00:00:00 11:00:01:00 01:00:06:00 01:00:07:00
008  D004@ V C      01:00:59:00 01:00:59:10 01:00:07:00 01:00:07:10
009  B002@ V C      11:00:00:00 11:00:01:00 01:00:08:00 01:00:09:00
* FROM CLIP NAME: other twin @
010  A001@ V C      10:00:00:00 10:00:00:05 01:00:00:20 01:00:01:00
011  A001@ V C      10:00:00:00 10:00:00:40 01:00:10:00 01:00:11:00
012  A001@ V C      10:00:00:00 10:00:01:00 01:00:12:00
013  C003@ V C      10:00:00:00 10:00:01:00 01:00:13:00 01:00:14:00
* FROM CLIP NAME: first @.mov
014  A001@ V W001 010  10:05:00:00 10:05:01:00 01:00:14:00 01:00:15:00
""")
    causes = {
        "Event 002": "dissolve",
        "Event 003": "speed change, to -25",
        "Event 004": "speed change",
        "Event 005": "No flow has the reel 'Z999",
        "Event 006": "runs from 10:00:00:00 to 10:00:03:00",
        "Event 007": store.movies["other twin"].flow.id,
        "Event 008": "the rate 30000/1001, and the edit has 25",
        "Event 009": "frame_width is 32",
        "Event 010": "overlaps Event 001",
        "Event 011": "does not exist",
        "Line 16": "is no event",
        "Event 013": "No flow has the reel 'C003",
        "Event 014": "wipe",
    }
    lines = [line.strip() for line in message.splitlines()[1:]]
    assert len(lines) == len(causes), message
    for title, cause in causes.items():
        assert any(line.startswith(title) and cause in line for line in lines), (title, message)


def test_the_user_chooses_between_two_sources(store, edit):
    text, twin = "1 B002@ V C 11:00:00:05 11:00:00:08 01:00:00:00 01:00:00:03", store.movies["twin"].flow.id
    assert "is no event's" in edit.fails(text, "--source", f"1={twin}", "--source", f"B020={twin}")
    edit(text, "--source", f"B002{store.own}={twin}")
    assert hashes(edit.out) == [pictures(store, ("twin", 5, 8))]


def test_a_hole_in_a_source_is_named(store, edit):
    holed = store.movies["twin"].flow.clip()
    holed.delete("[1:0_1:80000000)")
    text = "1 AX V C 11:00:00:20 11:00:01:05 01:00:00:00 01:00:00:10"
    assert "lacks 2 pictures" in edit.fails(text, "--source", f"1={holed.id}")
    store.command("rm", holed.id, "--all")


def test_a_failure_half_way_leaves_nothing(store, edit, monkeypatch):
    path, before = edit.write(CUTS), {flow.id for flow in store.client.flows()}

    def fail(done, total):
        if done == total - 1:
            raise Unavailable("gone")

    with pytest.raises(Unavailable):
        conform(store.client, path, label=edit.label, progress=fail)
    assert {flow.id for flow in store.client.flows()} == before
    # As if it had been killed.
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(build.Client, "request", lambda *_: None)
        conform(store.client, path, label=edit.label, progress=fail)
    assert [flow.label for flow in store.client.flows() if flow.id not in before] == [None, None]
    flow = conform(store.client, path, label=edit.label).flow
    assert {one.id for one in store.client.flows()} - before == {one.id for one in (flow, *flow.tracks())}


def item(schema, **fields):
    return {"OTIO_SCHEMA": schema, "metadata": {}, "name": "", **fields}


def span(start, length, rate=25):
    times = {"start_time": start, "duration": length}
    return item(
        "TimeRange.1",
        **{k: item("RationalTime.1", value=float(v), rate=float(rate)) for k, v in times.items()},
    )


def shot(name, start, length, available=None, rate=25, **fields):
    url = f"file:///media/{name} @.mov".replace(" ", "%20")
    media = item("ExternalReference.1", target_url=url, available_range=available)
    return item(
        "Clip.2", source_range=span(start, length, rate), media_references={"DEFAULT_MEDIA": media}, **fields
    )


def gap(length):
    return item("Gap.1", source_range=span(0, length))


def timeline(*tracks):
    children = [item("Track.1", kind=kind, children=list(items)) for kind, *items in tracks]
    start = span(90000, 0)["start_time"]
    return json.dumps(item("Timeline.1", global_start_time=start, tracks=item("Stack.1", children=children)))


def test_an_otio_timeline_is_flattened_and_conformed(store, edit):
    ten = 10 * 3600 * 25
    nested = item(
        "Stack.1",
        source_range=span(2, 5),
        children=[item("Track.1", kind="Video", children=[shot("twin", 10, 20, span(0, 75))])],
    )
    text = timeline(
        ("Video", shot("first", ten + 7, 20, span(ten, 75)), nested, shot("second", 30, 5)),
        ("Video", gap(5), shot("second", ten + 7500, 3), shot("absent", 0, 4, enabled=False)),
        ("Audio", shot("first", (ten + 7) * 1920, 20 * 1920, rate=48000), gap(5), shot("second", 30, 5)),
    )
    edit(text, suffix="otio")
    cut = [("first", 7, 12), ("second", 0, 3), ("first", 15, 27), ("twin", 12, 17), ("second", 30, 35)]
    assert hashes(edit.out)[0] == pictures(store, *cut)
    assert list(sound(edit.out)) == samples(store, ("first", 7, 27), ("", 0, 5), ("second", 30, 35))
    assert probe(edit.out, "stream_tags=timecode")["streams"][0]["tags"]["timecode"] == "01:00:00:00"


@pytest.mark.parametrize("rate", [float(Fraction(NTSC)), 29.97, 30])
def test_otio_times_are_frame_numbers_whatever_the_rates_spelling(rate, store, edit):
    start = 107892 + 59 * 30  # 01:00:59;00
    text = timeline(("Video", shot("drop", start + 41, 3, span(start, 90, rate), rate)))
    [video] = conform(
        store.client, edit.write(text.replace("25.0", str(rate)), "otio"), label=edit.label
    ).flow.tracks()
    theirs = list(store.movies["drop"].flow.tracks()[0].frames())[41:44]
    assert [(i.timestamp, i.crc32c) for i in video.frames()] == [
        (video.timestamp_of(n), info.crc32c) for n, info in enumerate(theirs)
    ]


def test_an_otio_file_converted_from_an_edl_keeps_its_record_timecode(store, edit):
    tracks = [
        item("Track.1", kind=kind, source_range=span(-start, 5), children=[shot("first", 900_007, 5)])
        for kind, start in (("Video", 90_000), ("Audio", 90_002))
    ]
    path = edit.write(json.dumps(item("Timeline.1", tracks=item("Stack.1", children=tracks))), "otio")
    result = conform(store.client, path, label=edit.label)
    assert result.timecode == "01:00:00:00"
    extents = [str(track.summary().timerange) for track in result.flow.tracks()]
    assert extents == ["[0:0_0:200000000)", "[0:80000000_0:280000000)"]


def test_what_an_otio_file_cannot_give_is_named(edit):
    text = timeline(
        (
            "Video",
            shot("first", 0, 5, effects=[item("LinearTimeWarp.1", time_scalar=2.0)]),
            item("Transition.1", name="fade"),
            shot("first", 0, 5, effects=[item("FreezeFrame.1", time_scalar=0.0)]),
            shot("absent", 0, 5),
            shot("first", 0.5, 5),
        )
    )
    lines = edit.fails(text, suffix="otio").splitlines()[1:]
    causes = [
        "speed change",
        "transition",
        "freeze frame",
        "No flow has the name 'absent",
        "between two frames",
    ]
    for at, (line, cause) in enumerate(zip(lines, causes, strict=True), 1):
        assert f"V1, item {at})" in line
        assert cause in line
    for bad, cause in [
        (text[:200], "not an OpenTimelineIO"),
        ("[]", "not an Open"),
        (json.dumps(gap(1)), "'Gap'"),
    ]:
        assert cause in edit.fails(bad, suffix="otio")
    assert "has no events" in edit.fails("TITLE: Nothing")
