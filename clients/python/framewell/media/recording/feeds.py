"""What to record, as the command line or a TOML file says it. No message here repeats any part of a URL."""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from framewell.model.rate import parse_rate
from framewell.model.units import duration_text, parse_duration, parse_size

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "udp", "rtp", "tcp", "http", "https")
_PIPE_CURE = "ffmpeg -i URL -c copy -f mpegts - | framewell record - --label NAME"
_SEGMENT_SECONDS = 0.1, 60
_LEAST_SPOOL = 1000


@dataclass(frozen=True)
class Feed:
    label: str
    url: str = field(repr=False)
    """Or the path of a named pipe, or `-` for standard input."""
    keep: float | None = None
    segment: float = 8.0
    spool_size: int = 2 * 10**9
    rate: Fraction | None = None

    @property
    def is_pipe(self) -> bool:
        return "://" not in self.url


def _label(value: object) -> str:
    text = unicodedata.normalize("NFC", str(value)) if type(value) in (str, int) else ""
    text = " ".join(text.split())  # a pasted no-break space would make a label that nobody can type
    if not text or "://" in text or any(unicodedata.category(char) in ("Cc", "Cs") for char in text):
        raise ValueError('It must be a name, such as "front door".')
    return text


def _url(value: object) -> str:
    text = value.strip() if isinstance(value, str) else ""
    scheme, found, rest = text.partition("://")
    if not found:
        if text == "-" or (len(text) < 256 and "\0" not in text and Path(text).is_fifo()):
            return text
        raise ValueError(
            "It must begin with rtsp://, rtmp://, udp:// or http://, or be a pipe. "
            "A list of feeds is named like feeds.toml, and `framewell ingest` stores a file."
        )
    if (scheme := scheme.lower()) not in _SCHEMES:
        lacking = "SRT" if scheme == "srt" else "that protocol"
        raise ValueError(f"The FFmpeg in PyAV cannot record {lacking}. Pipe it in: {_PIPE_CURE}")
    try:
        parts = urlsplit(text)
        usable = parts.port != 0 and (parts.hostname or scheme in ("udp", "rtp")) and text.isprintable()
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("Its host or port cannot be read. In a password, write / ? # as %2F %3F %23.")
    return f"{scheme}://{rest}"


def _keep(value: object) -> float:
    # A guess at the unit would delete footage.
    if not isinstance(value, str) or not re.search(r"[A-Za-z]\s*$", value) or re.search(r"M\b", value):
        raise ValueError("It needs a clear unit. Write it like 90s, 10m, 12h or 7d.")
    if (seconds := parse_duration(value)) < 1 or seconds > 100 * 365 * 86400:
        raise ValueError("It must be from a second to a century. Leave it out to keep everything.")
    return seconds


def _segment(value: object) -> float:
    least, most = _SEGMENT_SECONDS
    if not least <= (seconds := parse_duration(value)) <= most:
        raise ValueError(f"It must be from {duration_text(least)} to {duration_text(most)}.")
    return seconds


def _spool_size(value: object) -> int:
    if (size := parse_size(value)) < _LEAST_SPOOL:
        raise ValueError("It needs a unit. Write it like 500MB or 20GB.")
    return size


_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "label": _label,
    "url": _url,
    "keep": _keep,
    "segment": _segment,
    "spool_size": _spool_size,
    "rate": parse_rate,
}


def settings_of(given: Mapping[str, object], spelled: Callable[[str], str] = str) -> dict[str, Any]:
    """Checked values, by the names of a Feed's fields. `spelled` gives a name as the user knows it."""
    checked = {}
    for key, value in given.items():
        if (name := key.lower().replace("-", "_")) not in _SETTINGS:
            shown = repr(key) if re.fullmatch(r"[\w -]{1,30}", key) else "A key"
            raise ValueError(f"{shown} is not a setting. They are {', '.join(_SETTINGS)}.")
        if name in checked:
            raise ValueError(f"{name} is set twice.")
        try:
            if name != "url" and "://" in str(value):
                raise ValueError("It cannot be a URL.")
            checked[name] = _SETTINGS[name](value)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{spelled(name)}: {error}") from None
    return checked


def read_feeds(path: Path, options: Mapping[str, Any]) -> tuple[list[Feed], list[str]]:
    """The good feeds of a file, and a message for each bad one. `options` apply where it is silent."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        where = re.search(r"\(at [^()]*\)$", str(error))  # the rest may quote the file
        raise ValueError(
            f"{path} is not TOML {where[0] if where else ''}. Write each key once in each [[feed]], "
            'use plain spaces, and put text and values with a unit in straight quotes: keep = "7d".'
        ) from None
    entries = []
    for key in [key for key in document if key.lower() in ("feed", "feeds")]:
        entries += _entries(document.pop(key))
    if not entries:
        raise ValueError(f'{path} lists no feeds. Begin each with [[feed]], then label = "…" and url = "…".')
    try:
        shared = settings_of(document)
        if shared.keys() & {"label", "url"}:
            raise ValueError("A label or a url belongs under a [[feed]].")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    feeds: dict[str, Feed] = {}
    problems = []
    for number, entry in enumerate(entries, 1):
        try:
            feed = _feed(entry, {**options, **shared})
            if feeds.setdefault(feed.label, feed) is not feed:
                raise ValueError(f"An earlier feed has the label {feed.label!r} too.")
        except ValueError as error:
            problems.append(f"Feed {number} of {path} is left out. {error}")
    return list(feeds.values()), problems


def _entries(listed: object) -> list[object]:
    """Feeds are a list of tables, one table, or tables that are named by their labels."""
    if isinstance(listed, dict) and all(isinstance(entry, dict) for entry in listed.values()):
        return [{"label": label} | entry for label, entry in listed.items()]
    return listed if isinstance(listed, list) else [listed]


def _feed(entry: object, shared: Mapping[str, Any]) -> Feed:
    settings = settings_of(entry) if isinstance(entry, dict) else {}
    if missing := [name for name in ("label", "url") if name not in settings]:
        raise ValueError(f"It needs a {' and a '.join(missing)}.")
    if settings["url"] == "-":
        raise ValueError("Standard input cannot be listed in a file. Use a named pipe.")
    return Feed(**{**shared, **settings})
