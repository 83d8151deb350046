"""Every refusal leaves as a TAMS error body."""

from collections.abc import Mapping

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from framewell_service.errors import BadRequest, ServiceError, Unavailable, error_body


def error_response(error: ServiceError, headers: Mapping[str, str] = {}) -> Response:
    if isinstance(error, Unavailable):
        headers = {**headers, "retry-after": "1"}
    return Response(msgspec.json.encode(error_body(error)), error.status, headers, "application/json")


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(ServiceError)
    async def refused(_: Request, error: ServiceError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return error_response(BadRequest(f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}."))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        summary = f"{error.detail}: {request.method} {request.scope['path'][:200]}. /docs lists the routes."
        body = error_body(summary, error.detail.title().replace(" ", ""))
        return Response(msgspec.json.encode(body), error.status_code, error.headers, "application/json")

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return error_response(internal_error())


def internal_error() -> ServiceError:
    return ServiceError(
        "The service failed unexpectedly. Its log has the details; the request is safe to repeat."
    )
