"""Sound that can be cut at any sample: how large its samples are, and when they start."""

from framewell.media.containers.codecs import is_pcm, pcm_bits
from framewell.model.time import SECOND

_MILLISECOND = SECOND // 1000
_BYTE_SILENCES = {"pcm_u8": b"\x80", "pcm_mulaw": b"\xff", "pcm_alaw": b"\xd5"}


def is_plain_samples(codec: str) -> bool:
    """PCM, or G.711, which containers treat alike."""
    return is_pcm(codec) or codec in _BYTE_SILENCES


def sample_size(codec: str) -> int:
    return 1 if codec in _BYTE_SILENCES else pcm_bits(codec) // 8


def silent_byte(codec: str) -> bytes:
    return _BYTE_SILENCES.get(codec, b"\0")


def samples_in(ns: int, rate: int) -> int:
    return (2 * ns * rate + SECOND) // (2 * SECOND)


def true_start(timestamp: int, source_start: int, usual_samples: int, rate: int) -> int:
    """Matroska rounds times to milliseconds. Its frames are of one size, so counting them is exact."""
    elapsed = timestamp - source_start
    if elapsed % _MILLISECOND or not usual_samples:
        return timestamp
    frames = (2 * samples_in(elapsed, rate) + usual_samples) // (2 * usual_samples)
    counted = frames * usual_samples * SECOND // rate
    return source_start + counted if 2 * abs(counted - elapsed) <= _MILLISECOND else timestamp
