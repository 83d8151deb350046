"""Media as stock TAMS clients store it: FFmpeg's segments, registered with no frame table."""

import shlex
import uuid

import av
import httpx

from framewell import TimeRange, Timestamp
from framewell.model.time import SECOND
from tests.media.clips import ffmpeg

_SOURCE = "-f lavfi -i testsrc2=s=160x96:r=25:d=4 -f lavfi -i anoisesrc=r=48000:d=4:seed=1:a=0.3"
_H264 = "-c:v libx264 -preset veryfast -g 25 -sc_threshold 0 -x264-params b-adapt=0:bframes=2"
SOURCES = {
    "closed.mp4": f"{_SOURCE} {_H264} -c:a aac",
    "open.mp4": f"{_SOURCE} -an {_H264}:open-gop=1",
}
_HLS = "-f hls -hls_time 1 -hls_list_size 0"
_FMP4 = f"{_HLS} -hls_segment_type fmp4 -hls_segment_filename FOLDER/%03d.m4s FOLDER/list"
_TS = f"{_HLS} -hls_segment_filename FOLDER/%03d.ts FOLDER/list"
CUTS = {
    "muxed.ts": ("closed.mp4", _TS),
    "wrapping.ts": ("closed.mp4", f"-an -output_ts_offset 95440.8 {_TS}"),
    "open-gop.ts": ("open.mp4", _TS),
    "mid-gop.ts": ("closed.mp4", "-an -f segment -segment_time 0.36 -break_non_keyframes 1 FOLDER/%03d.ts"),
    "muxed.m4s": ("closed.mp4", _FMP4),
    "video.m4s": ("closed.mp4", f"-an {_FMP4}"),
    "audio.m4s": ("closed.mp4", f"-vn {_FMP4}"),
    "each-from-zero.mp4": (
        "closed.mp4",
        "-an -f segment -segment_time 0.9 -reset_timestamps 1 FOLDER/%03d.mp4",
    ),
}
ESSENCE = {
    "video": {"frame_width": 160, "frame_height": 96, "frame_rate": {"numerator": 25}},
    "audio": {"sample_rate": 48000, "channels": 1},
    "multi": {},
}
_http = httpx.Client()


def cut_up(source, options, folder):
    ffmpeg(
        "-i", source, "-c", "copy", *(word.replace("FOLDER", str(folder)) for word in shlex.split(options))
    )
    return sorted(folder.glob("0*"))


def own_times(path):
    """The start and end of a segment's pictures, by its own clock."""
    with av.open(str(path)) as container:
        video = container.streams.video[0]
        starts = [int(p.pts * video.time_base * 1000) * 1_000_000 for p in container.demux(video) if p.size]
    return min(starts), max(starts) + SECOND // 25


def create(client, kind, container=None, **fields):
    document = {
        "id": str(uuid.uuid4()),
        "source_id": str(uuid.uuid4()),
        "format": f"urn:x-nmos:format:{kind}",
    }
    document["essence_parameters"] = dict(ESSENCE[kind])
    if kind != "multi":
        document["codec"] = "video/h264" if kind == "video" else "audio/aac"
    if container:
        document["container"] = container
    client.request("PUT", f"/flows/{document['id']}", json=document | fields)
    return client.flow(document["id"])


def upload(flow, data):
    (place,) = flow.client.request("POST", f"/flows/{flow.id}/storage", json={"limit": 1})["media_objects"]
    headers = {"content-type": place["put_url"]["content-type"]}
    _http.put(place["put_url"]["url"], content=data, headers=headers).raise_for_status()
    return place["object_id"]


def register(flow, object_id, start, end, ts_offset=0, **fields):
    segment = {"object_id": object_id, "timerange": str(TimeRange.from_ns(start, end))}
    segment |= {"ts_offset": str(Timestamp.from_ns(ts_offset))} if ts_offset else {}
    flow.client.request("POST", f"/flows/{flow.id}/segments", json=segment | fields)


def fill(flow, paths):
    """A second each from 0:0, with no ts_offset, whatever the segments' own clock says."""
    init = paths[0].with_name("init.mp4")
    fields = {"init_object_id": upload(flow, init.read_bytes())} if init.exists() else {}
    for n, path in enumerate(paths):
        register(flow, upload(flow, path.read_bytes()), n * SECOND, (n + 1) * SECOND, **fields)
    return flow


def fill_by_the_book(flow, paths, start=0):
    """From `start`, with the ts_offset that TAMS asks for. Each segment lasts until the next one begins."""
    times = [own_times(path) for path in paths]
    offset = start - times[0][0]
    ends = [*(first for first, _ in times[1:]), max(last for _, last in times)]
    for path, (first, _), end in zip(paths, times, ends, strict=True):
        register(flow, upload(flow, path.read_bytes()), first + offset, end + offset, offset)
    return flow


def muxed(client, paths, container):
    """A multi flow that has the segments, and collects tracks that have none."""
    members = [
        {"id": create(client, kind).id, "role": kind, "container_mapping": {"track_index": index}}
        for index, kind in enumerate(("video", "audio"))
    ]
    return fill(create(client, "multi", container, flow_collection=members), paths)
