"""Sizes and durations, as people type and read them."""

import re
from fractions import Fraction

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{1,15})?|\.[0-9]{1,15})"
_size = re.compile(_NUMBER + r"\s*(?:([kmgt])(i?))?(b?)", re.IGNORECASE).fullmatch
_TERM = _NUMBER + r"\s*([a-z]+)\s*"
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (7 * 86400, "w week weeks"),
    )
    for name in names.split()
}


def parse_size(value: object) -> int:
    """Bytes. `MB` is a million and `MiB` is 2**20."""
    match = _size(str(value).strip())
    # `10Mb` means bits to some and bytes to others.
    if not match or (match[4] == "b" and (match[2] or "").isupper()):
        raise ValueError(f"{value!r} is not a size. Write it like 100KB, 10MB or 10 MiB.")
    power = " kmgt".index((match[2] or " ").lower())
    return int(Fraction(match[1]) * (1024 if match[3] else 1000) ** power)


def parse_duration(value: object) -> float:
    """Seconds, which is also what a bare number means."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    terms = re.findall(_TERM, text)
    if not re.fullmatch(f"(?:{_TERM})+", text) or any(unit not in _SECONDS for _, unit in terms):
        raise ValueError(f"{value!r} is not a duration. Write it like 500ms, 90s, 1h30m or 7d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in terms)


def duration_text(seconds: float) -> str:
    """In the largest unit that divides it, as `parse_duration` takes it."""
    unit = next((unit for unit in "dhm" if seconds and not seconds % _SECONDS[unit]), "s")
    return f"{seconds / _SECONDS[unit]:.10g}{unit}"
