"""Lists as TAMS pages them, and the filters that they share."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import msgspec
from fastapi import Query, Request, Response

from framewell_service.api import parsing
from framewell_service.api.body import json_response
from framewell_service.api.context import base_url, context_of
from framewell_service.api.memory import DOCUMENT_BYTES, reserve
from framewell_service.catalogue import Document, Record, TagFilter
from framewell_service.catalogue.reach import EVERYTHING
from framewell_service.errors import unknown_page

DEFAULT_LIMIT = 100
_LARGEST_LIMIT = 1000
_PAGE_BYTES = 8 << 20

Limit = Annotated[int, Query(ge=1)]
Show = Callable[[list[Record]], Awaitable[Sequence[Document | None]]]
"""Turns records into documents, with None for those that a last filter leaves out."""


def limit_for(request: Request, asked: int) -> int:
    return min(asked, _LARGEST_LIMIT, context_of(request.scope).services.settings.max_page)


def place(page: str | None, form: str = "[!-~]{1,500}") -> str | None:
    """The page key, checked: the position in a list after which to go on. A `Shelf` checks its own form."""
    if page is not None and not re.fullmatch(form, page):
        raise unknown_page()
    return page


def tag_filter(request: Request, prefix: str = "tag") -> TagFilter:
    one_of, exists = {}, {}
    for name, value in request.query_params.multi_items():
        kind, dot, tag = name.partition(".")
        if dot and kind == prefix:
            one_of[tag] = parsing.comma_list(name, value) or [""]
        elif dot and kind == f"{prefix}_exists":
            exists[tag] = parsing.boolean(name, value)
    return TagFilter(one_of, exists)


def paging_headers(
    request: Request, limit: int, count: int, reverse: bool, next_key: str | None
) -> dict[str, str]:
    headers = {
        "x-paging-limit": str(limit),
        "x-paging-count": str(count),
        "x-paging-reverse-order": "true" if reverse else "false",
    }
    if next_key is not None:
        kept = [
            item for item in request.query_params.multi_items() if item[0] not in ("page", "access_token")
        ]
        path = quote(request.scope["raw_path"], safe="/%:")
        link = f"{base_url(request.scope)}{path}?{urlencode([*kept, ('page', next_key)])}"
        headers |= {"link": f'<{link}>; rel="next"', "x-paging-nextkey": next_key}
    return headers


async def _as_stored(records: list[Record]) -> list[Document]:
    return [record.document for record in records]


async def page_of(
    request: Request,
    batches: AsyncIterator[list[tuple[str, Record]]],
    limit: int,
    reverse: bool = False,
    show: Show = _as_stored,
    *,
    by_class: bool = True,
) -> Response:
    """Looks for one record more than a page, so that a `next` link never leads to an empty page.

    Records outside the caller's classes are left out, unless they are of a kind that has none (`by_class`).
    """
    reach = context_of(request.scope).services.reach if by_class else EVERYTHING
    limit = limit_for(request, limit)
    await reserve(request, _PAGE_BYTES + DOCUMENT_BYTES)
    shown: list[Any] = []
    size, last = 0, None
    async for batch in batches:
        batch = [one for one in batch if reach.admits(one[1].document)]
        while batch:
            wanted = max(limit + 1 - len(shown), 8)
            now, batch = batch[:wanted], batch[wanted:]
            for (key, _), document in zip(now, await show([record for _, record in now]), strict=True):
                if document is None:
                    continue
                if len(shown) == limit or size > _PAGE_BYTES:
                    return json_response(
                        shown, headers=paging_headers(request, limit, len(shown), reverse, last)
                    )
                shown.append(encoded := msgspec.Raw(msgspec.json.encode(document)))
                size, last = size + len(encoded), key
    return json_response(shown, headers=paging_headers(request, limit, len(shown), reverse, None))
