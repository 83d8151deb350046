"""Turns whatever FastAPI's routes raise into a TAMS error reply."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from framewell_service.error_reply import error_response
from framewell_service.errors import BadRequest, ServiceError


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
        kind = error.detail.title().replace(" ", "")
        return error_response(ServiceError(summary), error.headers or {}, status=error.status_code, kind=kind)

    @app.exception_handler(Exception)
    async def failed(_: Request, error: Exception) -> Response:
        return error_response(internal_error())


def internal_error() -> ServiceError:
    return ServiceError(
        "The service failed unexpectedly. Its log has the details; the request is safe to repeat."
    )
