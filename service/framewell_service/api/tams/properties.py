"""The routes that read and change one field or one tag of a flow or a source."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
from fastapi import Path, Request, Response

from framewell_service.api.body import DOCUMENT_BYTES, json_response, read_json
from framewell_service.api.openapi import gives_json, takes_json
from framewell_service.api.tams.routing import Router
from framewell_service.catalogue import Document
from framewell_service.errors import NotFound, TooLarge
from framewell_service.tams import shapes
from framewell_service.tams.flows import without

Read = Callable[[Request, str], Awaitable[Document]]
Edit = Callable[[Request, str, Callable[[Document], Document]], Awaitable[None]]


async def read_document(request: Request, empty: bytes = b"") -> Document:
    document: Document = shapes.with_integers(
        await read_json(request, Document, limit=DOCUMENT_BYTES, empty=empty)
    )
    return document


def check_size(document: Document) -> Document:
    if len(msgspec.json.encode(document)) > DOCUMENT_BYTES:
        raise TooLarge(f"Metadata may have at most {DOCUMENT_BYTES} bytes in all. Remove some tags.")
    return document


class Properties:
    def __init__(self, router: Router, kind: str, read: Read, edit: Edit) -> None:
        self._router = router
        self._kind = kind
        self._path = f"/{kind}s/{{{kind}_id}}"
        self._read = read
        self._edit = edit

    def add_common(self) -> None:
        self.add("label", str)
        self.add("description", str)
        self._add_tags()

    def add(self, name: str, shape: Any, unset: Any = None) -> None:
        """A field that is not set reads as `unset`, or is a 404."""
        router, kind, path = self._router, self._kind, f"{self._path}/{name}"
        identifier = Path(alias=f"{kind}_id")

        @router.read(path, summary=f"Get a {kind}'s {name}", responses=gives_json(shape))
        async def get(request: Request, id_: Annotated[str, identifier]) -> Response:
            if (value := (await self._read(request, id_)).get(name, unset)) is None:
                raise NotFound(f"The {kind} {id_} has no {name}. PUT one here.")
            return json_response(value)

        @router.put(path, summary=f"Set a {kind}'s {name}", status_code=204, openapi_extra=takes_json(shape))
        async def put(request: Request, id_: Annotated[str, identifier]) -> None:
            value = await _value(request, shape, name)
            await self._edit(request, id_, lambda old: old | {name: value})

        @router.delete(path, summary=f"Remove a {kind}'s {name}", status_code=204)
        async def delete(request: Request, id_: Annotated[str, identifier]) -> None:
            await self._edit(request, id_, lambda old: without(old, [name]))

    def _add_tags(self) -> None:
        router, kind, path = self._router, self._kind, f"{self._path}/tags/{{name:text}}"
        identifier = Path(alias=f"{kind}_id")

        @router.read(f"{self._path}/tags", summary=f"Get a {kind}'s tags", responses=gives_json(shapes.Tags))
        async def get_tags(request: Request, id_: Annotated[str, identifier]) -> Response:
            return json_response((await self._read(request, id_)).get("tags", {}))

        @router.read(path, summary=f"Get a {kind}'s tag", responses=gives_json(shapes.TagValue))
        async def get_tag(request: Request, id_: Annotated[str, identifier], name: str) -> Response:
            if (value := (await self._read(request, id_)).get("tags", {}).get(name)) is None:
                raise NotFound(f"The {kind} {id_} has no tag {name[:80]!r}. GET its /tags to see them all.")
            return json_response(value)

        @router.put(
            path, summary=f"Set a {kind}'s tag", status_code=204, openapi_extra=takes_json(shapes.TagValue)
        )
        async def put_tag(request: Request, id_: Annotated[str, identifier], name: str) -> None:
            tag = {name: await _value(request, shapes.TagValue, "tag value")}
            await self._edit(request, id_, lambda old: old | {"tags": old.get("tags", {}) | tag})

        @router.delete(path, summary=f"Remove a {kind}'s tag", status_code=204)
        async def delete_tag(request: Request, id_: Annotated[str, identifier], name: str) -> None:
            await self._edit(request, id_, lambda old: old | {"tags": without(old.get("tags", {}), [name])})


async def _value(request: Request, shape: Any, what: str) -> object:
    value = shapes.with_integers(await read_json(request, object, limit=DOCUMENT_BYTES))
    shapes.check(value, shape, what)
    return value
