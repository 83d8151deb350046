"""A Media Hash List, version 1.1: the manifest that other tools check a copy of a card against."""

import os
import re
import socket
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from framewell.model.time import SECOND
from framewell.trees.index import Entry

_is_xml_text = re.compile("[\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]*").fullmatch


def write_mhl(path: Path, entries: Iterable[Entry], began: datetime) -> list[bytes]:
    """Returns the paths that are left out, since XML cannot hold them."""
    now, left_out = _date(datetime.now(UTC).timestamp()), []
    user = os.environ.get("USER") or os.environ.get("USERNAME") or "unknown"
    creator = {"username": user, "hostname": socket.gethostname(), "tool": "Framewell"}
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<hashlist version="1.1">\n')
        file.write(_element("creatorinfo", **creator, startdate=_date(began.timestamp()), finishdate=now))
        for entry in entries:
            if not _is_xml_text(name := entry.path.decode(errors="surrogateescape")):
                left_out.append(entry.path)
                continue
            facts = {"size": str(entry.size), "lastmodificationdate": _date(entry.modified_ns // SECOND)}
            file.write(_element("hash", file=name, **facts, xxhash64be=entry.xxh64, hashdate=now))
        file.write("</hashlist>\n")
    return left_out


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _element(name: str, **children: str) -> str:
    element = Element(name)
    for child, text in children.items():
        SubElement(element, child).text = text
    indent(element, level=1)
    return f"  {tostring(element, encoding='unicode')}\n"
