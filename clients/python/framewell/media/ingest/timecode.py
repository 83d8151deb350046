"""An input's timecode and reel, wherever its container keeps them."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

from av.container import InputContainer

from framewell.media import _tags
from framewell.media.containers import wave
from framewell.media.containers.pyav import valid_text
from framewell.model.timecode import format_timecode, parse_timecode

_REEL_NAMES = ("reel_name", "com.apple.proapps.reel", "com.arri.camera.reelname", "reel")
_RATES_OF_SOUND = (wave.UNSTATED_RATE, Fraction(30), Fraction(30000, 1001), Fraction(60))


def timecode_tags(
    container: InputContainer, path: Path | None, rate: Fraction | None, start: Fraction
) -> dict[str, str]:
    """`rate` is the video's, if there is any. `start` is the second at which the input is placed."""
    places = [
        {name.lower(): value for name, value in valid_text(holder.metadata).items()}
        for holder in (*container.streams, container)
    ]

    def stated(*names: str) -> str:
        return next((text for name in names for place in places if (text := place.get(name, "").strip())), "")

    ixml = wave.read_ixml(path) if path and container.format.name == "wav" else ""
    reel = stated(*_REEL_NAMES) or wave.stated_reel(ixml, stated("comment"))
    tags = {_tags.REEL: reel} if reel else {}
    timecode, samples = stated("timecode"), stated(wave.TIME_REFERENCE)
    if samples.isdecimal() and container.streams.audio and not rate:
        rate, drop = wave.stated_rate(ixml, stated("comment")) or (wave.UNSTATED_RATE, False)
        # A recorder that starts on a frame rounds its count of samples, perhaps down.
        number = (int(samples) + 1) * rate // container.streams.audio[0].codec_context.sample_rate
        return tags | _at_zero(number, rate, drop, start)
    found = _counted(timecode, [rate] if rate else _RATES_OF_SOUND)
    return tags | _at_zero(*found, ";" in timecode, start) if found else tags


def _counted(timecode: str, rates: Iterable[Fraction]) -> tuple[int, Fraction] | None:
    """Its frame number at the first rate that has such a timecode."""
    for rate in rates:
        try:
            return parse_timecode(timecode, rate), rate
        except ValueError:
            continue
    return None


def _at_zero(number: int, rate: Fraction, drop: bool, start: Fraction) -> dict[str, str]:
    return {
        _tags.TIMECODE: format_timecode(number - round(start * rate), rate, drop),
        _tags.TIMECODE_RATE: str(rate),
    }
