"""Finding flows by their words or their reel.

Each flow has one short row of folded text, written in the same commit as its record. A search scans those
rows. They are in order of creation, so new flows leave the older pages as every process has cached them.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable

from framewell.media import _tags
from framewell.model.original import original_of
from framewell.model.projects import AUTH_CLASSES
from framewell.model.spelling import folded
from framewell_service.catalogue.shelf import FLOWS, Document, Record, Selection, tag_values
from framewell_service.dates import seconds_of
from framewell_service.errors import BadRequest
from framewell_service.index import Query, Reader, Table, Transaction, View, prefix_end

_COMPLETE = b"search"
"""This row says that every flow has its own. Format 1 had none."""
_ROWS = b"search/"
_TEXT_AT = len(_ROWS) + 14 + 36 + 1
"""After the key, which ends in the time of creation and the id, and its NUL."""

# Folding turns both into spaces, so no user's text has them.
_END_OF_LABEL, _AROUND_REEL = b"\x1f", b"\x1e"
_LABEL_BYTES, _TEXT_BYTES = 1024, 4096
_MOST_WORDS = 16
_ROWS_AT_ONCE = 4096
_MOST_AT_ONCE = 16_384
_SEARCHED_TAGS = (_tags.REEL, _tags.PATH)
"""Of the tags that Framewell sets."""
_LETTER = rb"[a-z0-9\x80-\xff]"
_is_place = re.compile(r"[0-9][0-9a-f]{14}[0-9a-f-]{36}").fullmatch


def _key(document: Document) -> bytes:
    return b"%s%014x%s" % (_ROWS, round(seconds_of(document["created"]) * 1e6), document["id"].encode())


def _reel(name: str) -> bytes:
    return _AROUND_REEL + folded(name).encode() + _AROUND_REEL


def _text(document: Document) -> bytes:
    tags = document.get("tags", {})
    names = [name for name in tags if name in _SEARCHED_TAGS or not name.startswith("framewell_")]
    # A project's name would match every one of its flows.
    names = [name for name in names if name not in (_tags.REEL, AUTH_CLASSES)]
    others = [value for name in names for value in tag_values(tags[name])]
    words = folded(" ".join([*others, document.get("description", "")])).split()
    label = folded(document.get("label", "")).encode()[:_LABEL_BYTES]
    reels = b"".join(map(_reel, tag_values(tags.get(_tags.REEL, []))))
    return (label + _END_OF_LABEL + reels + " ".join(dict.fromkeys(words)).encode())[:_TEXT_BYTES]


def search_rows(record: Record | None) -> dict[bytes, bytes]:
    """An original has none: it is found by way of its movie."""
    return (
        {_key(record.document): _text(record.document)} if record and not original_of(record.document) else {}
    )


async def _has_flows(rows: Reader) -> bool:
    return bool(await rows.scan(Query(b"flow/", prefix_end(b"flow/"), 1)))


async def replace_search_row(rows: Transaction, old: Record | None, new: Record | None) -> None:
    """Call it before the flow's record is replaced."""
    if old is None and await rows.get(_COMPLETE) is None and not await _has_flows(rows):
        rows.put(_COMPLETE)
    rows.swap(search_rows(old), search_rows(new))


async def index_older_flows(catalogue: Table) -> None:
    """Once in a store's life, after an upgrade from format 1. It is safe beside writers, and to repeat."""
    view = await catalogue.view()
    if await view.get(_COMPLETE) is not None or not await _has_flows(view):
        return
    ids: list[str] = []

    async def add(rows: Transaction) -> None:
        for record in filter(None, await FLOWS.get_many(rows, ids)):
            for key, text in search_rows(record).items():
                rows.put(key, text)
            FLOWS.list_composed(rows, record)

    async def finish(rows: Transaction) -> None:
        rows.put(_COMPLETE)

    async for page in view.pages(Query(b"flow/", prefix_end(b"flow/"), 256)):
        ids[:] = [key[-36:].decode() for key, _ in page]
        await catalogue.commit(add)
    await catalogue.commit(finish)


class Search:
    """Flows that have each word of `text` somewhere, and the reel. The best come first, then the newest."""

    def __init__(self, text: str | None, reel: str | None) -> None:
        words = folded(text or "").encode().split()
        if text is not None and not 0 < len(words) <= _MOST_WORDS:
            raise BadRequest(f"search has {len(words)} words. Give from 1 to {_MOST_WORDS}.")
        if reel is not None and not folded(reel):
            raise BadRequest("reel is empty. Give a reel's name.")
        self._needles = sorted([*words, *([_reel(reel)] if reel else [])], key=len, reverse=True)
        self._ranks = _ranks([re.escape(word) for word in words])

    async def select(
        self, view: View, selection: Selection, expected: int
    ) -> AsyncIterator[list[tuple[str, Record]]]:
        """As `Shelf.select`. One scan gives the first `expected`, and any more take another."""
        if (after := selection.after) is not None and not _is_place(after):
            raise BadRequest("page is not a page key of a search. Give the previous page's X-Paging-NextKey.")
        few = await FLOWS.few_reached(view, selection.reach)
        while True:
            places = await self._best(_newest_first(view, few), after, expected)
            for at in range(0, len(places), 128):
                yield await FLOWS.admitted(view, places[at : at + 128], selection)
            if len(places) < expected:
                return
            after, expected = places[-1], min(8 * expected, _MOST_AT_ONCE)

    async def _best(
        self, newest_first: AsyncIterator[list[bytes]], after: str | None, count: int
    ) -> list[str]:
        """The next `count` places. A place is a rank, and then the end of the row's key."""
        by_rank: list[list[str]] = [[] for _ in self._ranks]
        first = int(after[0]) if after else 0
        async for rows in newest_first:
            for needle in self._needles:
                rows = [row for row in rows if row.find(needle, _TEXT_AT) >= 0]
            # The rows still to come are older, so they need a rank that the places held have not filled.
            unfilled = sum(sum(map(len, by_rank[: rank + 1])) < count for rank in range(len(by_rank)))
            if unfilled <= first:
                break
            good_enough = self._ranks[unfilled - 1]
            for row in [row for row in rows if good_enough(row, _TEXT_AT)]:
                rank = next(rank for rank, has in enumerate(self._ranks) if has(row, _TEXT_AT))
                place = f"{rank}{row[len(_ROWS) : _TEXT_AT - 1].decode()}"
                if not after or rank > first or (rank == first and place < after):
                    by_rank[rank].append(place)
        return [place for places in by_rank for place in places][:count]


def _ranks(words: list[bytes]) -> list[Callable[[bytes, int], object]]:
    """Tests of a row's text, the best first. A row that passes one passes all those after it."""

    def each(within: bytes, *, starts: bool = False, ends: bool = False) -> bytes:
        # The word comes before the look behind it, since a literal is what the matcher seeks quickly.
        return b"".join(
            b"(?=%s*%s%s%s)"
            % (within, word, b"(?<!%s%s)" % (_LETTER, word) * starts, b"(?!%s)" % _LETTER * ends)
            for word in words
        )

    phrase, in_label = b"[ _.-]".join(words), b"[^%s]" % _END_OF_LABEL
    patterns = [
        phrase + _END_OF_LABEL,
        phrase + b"(?!%s)" % _LETTER,
        each(in_label, starts=True, ends=True),
        each(in_label, starts=True),
        each(in_label),
        each(b"."),
    ]
    return [re.compile(pattern, re.DOTALL).match for pattern in (patterns if words else [b""])]


def _rows_of(records: Iterable[Record]) -> list[bytes]:
    rows = (key + b"\0" + text for record in records for key, text in search_rows(record).items())
    return sorted(rows, reverse=True)


async def _newest_first(view: View, only: list[Record] | None) -> AsyncIterator[list[bytes]]:
    if only is not None:
        yield _rows_of(only)
        return
    if await view.get(_COMPLETE) is None:
        # Until upkeep has indexed an older store, the same rows are made from the flows' records.
        async for batch in FLOWS.select(view, Selection()):
            yield _rows_of(record for _, record in batch)
        return
    query = Query(_ROWS, prefix_end(_ROWS), _ROWS_AT_ONCE, reverse=True)
    while rows := await view.whole_rows(query):
        yield rows
        query = query.after(rows[-1][: _TEXT_AT - 1])
        await asyncio.sleep(0)  # cached pages never wait, and other requests must not either
