"""Links to a range as a file or as HLS."""

import re
import subprocess

import httpx
import pytest

from framewell import BadRequest
from tests.files.conftest import frames, url_of
from tests.files.test_hls import feed, pictures, playlists, read
from tests.media.clips import hashes, sound
from tests.servers import require


def growing(origin):
    flow = origin.clip("_4:0)")
    flow.update(status="ingesting")
    return flow


def test_a_file_link_opens_its_range_and_no_other(ingested, source, framewell, http):
    flow = ingested("long.mp4")
    link = framewell("url", flow.id, frames(60, 160)).stdout.strip()
    assert link.endswith("/file.mp4")
    assert hashes(link)[0] == hashes(source("long.mp4"))[0][60:160]
    whole = http.get(url_of(flow, "file.mp4", frames(60, 160))).content
    for query in ("", "?timerange=_", "?timerange=[0:0_1:0)", f"?track={flow.tracks()[1].id}"):
        assert http.get(link + query).content == whole
    flow.delete(frames(200, 300))
    assert http.get(link).content == whole
    flow.delete(frames(100, 101))
    assert http.get(link, headers={"range": "bytes=0-9"}).status_code == 410


def test_curl_saves_a_link_under_the_name_of_its_file(ingested, tmp_path):
    flow, folder = ingested("long.mp4"), tmp_path / "saved"
    clip = flow.clip("_1:0)", label=".Café 1/2")
    folder.mkdir()
    for link in (flow.url(kind="original"), clip.url()):
        subprocess.run([require("curl", "install curl"), "-fsOJ", link], cwd=folder, check=True)
    assert {path.name for path in folder.iterdir()} == {"long.mp4", "_Caf_ 1_2.mp4"}


def test_a_file_link_is_one_file_while_its_flow_grows(ingested, http):
    flow = growing(origin := ingested("long.mp4"))
    link = flow.url()
    before = http.get(link).raise_for_status()
    feed(flow, origin, "[4:0_8:0)")
    assert http.get(link).content == before.content
    assert len(http.get(flow.url()).content) > len(before.content)


def test_a_link_has_a_container_that_holds_the_codecs_or_is_refused(ingested):
    prores = ingested("prores.mov")
    assert [flow.url().rpartition("/")[2] for flow in (prores, ingested("sound.wav"))] == [
        "file.mov",
        "file.wav",
    ]
    with pytest.raises(BadRequest, match="HLS cannot hold prores"):
        prores.url(kind="hls")


def test_a_viewer_link_has_its_file_and_its_sound_alone(ingested, source, http):
    link = httpx.URL(ingested("prores.mov").url(kind="viewer"))
    file, heard = (
        str(link.join(name)) for name in re.findall('data-(?:file|sound)="(.*?)"', http.get(link).text)
    )
    assert hashes(file)[0] == hashes(source("prores.mov"))[0]
    assert sound(heard) == sound(source("prores.mov"))
    assert http.get(f"{file}?track={ingested('sound.wav').id}").status_code == 404


def test_an_hls_link_opens_its_range_and_no_other(ingested, source, http):
    flow, other = ingested("long.mp4"), ingested("long.mp4")
    link = flow.url(frames(50, 150), kind="hls")
    assert pictures(link) == pictures(f"{link}?timerange=_") == pictures(source("long.mp4"))[50:150]
    for playlist, track, theirs in zip(playlists(link), flow.tracks(), other.tracks(), strict=True):
        first = read(playlist)[0][0].url
        header = str(httpx.URL(playlist).join(re.findall('MAP:URI="(.*?)"', http.get(playlist).text)[0]))
        for url in (link, playlist, header, first):
            described, got = http.head(url).raise_for_status().headers, http.get(url).headers
            assert all(described.get(name) == got.get(name) for name in ("content-type", "content-length"))
        for start, end in ((0, 2), (0, 4), (4, 8), (6, 8)):
            outside = re.sub(r"/[0-9]+_[0-9]+_", f"/{start * 10**9}_{end * 10**9}_", first)
            assert http.get(outside).status_code == 404
        assert http.get(first.replace(track.id, theirs.id)).status_code == 404
    flow.delete(frames(140, 141))
    assert [http.get(url).status_code for url in (link, playlist, first)] == [410] * 3


def test_a_live_link_follows_its_flow_from_its_start_to_its_end(ingested, http):
    flow = growing(origin := ingested("long.mp4"))
    link, later = flow.url("[2:0_8:0)", kind="hls"), flow.url("[6:0_", kind="hls")
    video = playlists(link)[0]

    def seconds():
        segments, has_ended = read(video)
        return sum(segment.seconds for segment in segments), has_ended

    assert (seconds(), http.get(later).status_code) == ((2, False), 404)
    flow.delete("_2:0)")
    feed(flow, origin, "[4:0_10:0)")
    assert (seconds(), http.get(later).status_code) == ((6, True), 200)
    flow.destroy()
    assert http.get(video).status_code == 410


def test_a_snapshot_of_a_growing_flow_is_not_live(ingested, client):
    flow = growing(ingested("long.mp4"))
    frozen = client.create_snapshot(label=flow.id, flows=[flow]).flow(flow.id)
    assert read(playlists(frozen.url(kind="hls"))[0])[1]
