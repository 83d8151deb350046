"""The query that says which of an object's URLs a client wants."""

from typing import Annotated

from fastapi import Depends, Request

from framewell_service.api import paging, parsing
from framewell_service.tams.showing import Wanted


async def _wanted(
    request: Request,
    accept_get_urls: str | None = None,
    accept_storage_ids: str | None = None,
    presigned: bool | None = None,
    verbose_storage: bool = False,
    include_object_timerange: bool = False,
) -> Wanted:
    return Wanted(
        None if accept_get_urls is None else parsing.comma_list("accept_get_urls", accept_get_urls),
        parsing.uuid_list("accept_storage_ids", accept_storage_ids) or (),
        presigned,
        paging.tag_filter(request, "storage_backend_tag"),
        verbose_storage,
        include_object_timerange,
    )


TheWanted = Annotated[Wanted, Depends(_wanted)]
