"""Registering webhooks."""

import uuid

from fastapi import Request, Response

from framewell_service.api import paging, parsing
from framewell_service.api.body import DOCUMENT_BYTES, json_response, read_json
from framewell_service.api.context import TheServices, base_url
from framewell_service.api.openapi import takes_json
from framewell_service.api.tams.routing import Router
from framewell_service.catalogue import Document, Selection
from framewell_service.catalogue.shelf import WEBHOOKS
from framewell_service.tams import shapes
from framewell_service.webhooks import registry
from framewell_service.webhooks.addresses import allows_private, check_url

router = Router(prefix="/service/webhooks", tags=["Webhooks"])


@router.read("", summary="List webhooks")
async def list_webhooks(
    request: Request,
    services: TheServices,
    reverse_order: bool = False,
    page: str | None = None,
    limit: paging.Limit = paging.DEFAULT_LIMIT,
) -> Response:
    selection = Selection(tags=paging.tag_filter(request), reverse=reverse_order, after=paging.place(page))
    view = await services.catalogue.table.view()
    return await paging.page_of(request, WEBHOOKS.select(view, selection), limit, reverse_order)


@router.post(
    "", summary="Register a webhook", status_code=201, openapi_extra=takes_json(registry.WebhookPost)
)
async def post_webhook(request: Request, services: TheServices) -> Response:
    given = await read_json(request, Document, limit=DOCUMENT_BYTES)
    check_url(shapes.check(given, registry.WebhookPost, "webhook").url, allows_private(services.settings))
    key = request.headers.get("idempotency-key")
    repeatable = " ".join([given["url"], key or "", *sorted(services.reach.classes or ())])
    given["id"] = str(uuid.uuid5(uuid.NAMESPACE_URL, repeatable) if key else uuid.uuid4())
    return json_response(
        await registry.save_webhook(
            services.catalogue, services.tables.feed, given, base_url(request.scope), services.reach, new=True
        ),
        201,
    )


@router.read("/{webhook_id}", summary="Get a webhook")
async def get_webhook(webhook_id: str, services: TheServices) -> Response:
    parsing.uuid("webhook", webhook_id)
    record = await services.catalogue.table.read(
        lambda view: registry.webhook(view, services.reach, webhook_id)
    )
    return json_response(record.document)


@router.put(
    "/{webhook_id}",
    summary="Change a webhook",
    status_code=201,
    openapi_extra=takes_json(registry.WebhookPut),
)
async def put_webhook(request: Request, webhook_id: str, services: TheServices) -> Response:
    await get_webhook(webhook_id, services)
    given = await read_json(request, Document, limit=DOCUMENT_BYTES)
    checked = shapes.check(given, registry.WebhookPut, "webhook")
    parsing.check_same_id(checked.id, webhook_id)
    check_url(checked.url, allows_private(services.settings))
    return json_response(
        await registry.save_webhook(
            services.catalogue,
            services.tables.feed,
            given,
            base_url(request.scope),
            services.reach,
            new=False,
        ),
        201,
    )


@router.delete("/{webhook_id}", summary="Delete a webhook", status_code=204)
async def delete_webhook(webhook_id: str, services: TheServices) -> None:
    await registry.delete_webhook(services.catalogue, services.reach, parsing.uuid("webhook", webhook_id))
