"""The text of playlists. `query` ends each URL, and all URLs are relative."""

import re
from collections.abc import Iterator

from framewell.media import _tags
from framewell.media.muxing.metadata import track_metadata
from framewell.media.muxing.moov import IS_DEFAULT
from framewell.model.time import SECOND, Timestamp
from framewell_service.files.hls.numbering import Numbers
from framewell_service.files.hls.programme import Programme, Rendition, is_video

LIVE = "live-"
"""It starts the names that a live playlist gives."""
_FIRST_TIME = 10 * SECOND
"""Where the media's times begin. Frames are decoded before they are shown, and no time may be negative."""
_IN_PLAYLISTS = {"mp3": "mp4a.40.34", "flac": "fLaC"}
"""Where RFC 6381 and WebCodecs differ."""


def _quoted(text: object) -> str:
    """A playlist has no escapes."""
    return '"' + re.sub(r'["\x00-\x1f\x7f-\x9f\u2028\u2029]', " ", str(text)[:200]) + '"'


def main_playlist(programme: Programme, is_live: bool, query: str) -> Iterator[str]:
    def url(rendition: Rendition) -> str:
        return f"{LIVE * is_live}{rendition.name}.m3u8{query}"

    yield "#EXTM3U"
    yield "#EXT-X-VERSION:7"
    lead, renditions = programme.renditions[0], programme.renditions
    sounds = [one for one in renditions if not is_video(one.documents[0])] if renditions[1:] else []
    defaults = [
        one for one in sounds if str(one.documents[0]["tags"].get(_tags.DISPOSITION)) == str(IS_DEFAULT)
    ]
    for number, sound in enumerate(sounds, 1):
        metadata = track_metadata(sound.documents[0]["tags"])
        name = f"{number}: {metadata.get('title') or metadata.get('language') or 'Sound'}"
        language = (
            f"LANGUAGE={_quoted(metadata['language'])}," if metadata.get("language", "und") != "und" else ""
        )
        default = "YES" if sound is (defaults or sounds)[0] else "NO"
        yield (
            f'#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="audio",NAME={_quoted(name)},{language}'
            f'DEFAULT={default},AUTOSELECT=YES,URI="{url(sound)}"'
        )
    peaks = [max(span.bit_rate for span in one.spans) for one in renditions]
    attributes = [f"BANDWIDTH={max(peaks[0] + max(peaks[1:], default=0), 1)}"]
    codecs = [document["tags"].get(_tags.CODEC_STRING) for one in renditions for document in one.documents]
    if all(codecs) and len(codecs) == len(renditions):
        attributes.append(
            f"CODECS={_quoted(','.join(dict.fromkeys(_IN_PLAYLISTS.get(c, c) for c in map(str, codecs))))}"
        )
    essence = lead.documents[0].get("essence_parameters", {})
    if "frame_width" in essence and "frame_height" in essence:
        attributes.append(f"RESOLUTION={essence['frame_width']}x{essence['frame_height']}")
    yield f"#EXT-X-STREAM-INF:{','.join(attributes)}" + ',AUDIO="audio"' * bool(sounds)
    yield url(lead)


def media_playlist(
    programme: Programme, rendition: Rendition, live: Numbers | None, count: int, has_ended: bool, query: str
) -> Iterator[str]:
    """It lists the first `count` cuts."""
    cuts = programme.cuts[:count]
    longest = max((cut.end - cut.start for cut in programme.cuts), default=0)
    yield "#EXTM3U"
    yield "#EXT-X-VERSION:7"
    yield f"#EXT-X-TARGETDURATION:{max((longest + SECOND // 2) // SECOND, 1)}"
    if live:
        yield f"#EXT-X-MEDIA-SEQUENCE:{live.sequence}"
        yield f"#EXT-X-DISCONTINUITY-SEQUENCE:{live.discontinuity}"
    else:
        yield "#EXT-X-PLAYLIST-TYPE:VOD"
    mapped, reached, shift = None, 0, _FIRST_TIME
    for place, (cut, is_break) in enumerate(zip(cuts, programme.breaks, strict=False)):
        if is_break:
            yield "#EXT-X-DISCONTINUITY"
        if is_break or not place:
            # On demand, gaps are closed: to seek, FFmpeg takes the media's times for the playlist's.
            shift = shift if live else shift + reached - cut.start
            reached = cut.start
        span = rendition.span_for(cut)
        if mapped != (span.track, span.header):
            mapped = span.track, span.header
            yield f'#EXT-X-MAP:URI="{span.track}/{LIVE * bool(live)}{span.header:08x}.mp4{query}"'
        if (at := Timestamp.from_ns(reached)).is_wall_clock:
            yield f"#EXT-X-PROGRAM-DATE-TIME:{at.to_datetime():%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
        yield f"#EXTINF:{(cut.end - reached) / SECOND:.6f},"
        yield f"{span.track}/{cut.start}_{cut.end}_{shift}.m4s{query}"
        reached = cut.end
    if has_ended:
        yield "#EXT-X-ENDLIST"
