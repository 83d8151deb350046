"""The HTTP reply for an error. The routes, the access guard and the connection's limits all send this one."""

from collections.abc import Mapping

import msgspec
from starlette.responses import Response

from framewell_service.errors import ServiceError, error_body


def error_response(
    error: ServiceError, headers: Mapping[str, str] = {}, *, status: int = 0, kind: str = ""
) -> Response:
    """`status` and `kind` replace those of the error's class."""
    status = status or error.status
    if status == 503:
        headers = {"retry-after": "1", **headers}
    return Response(msgspec.json.encode(error_body(error, kind)), status, headers, "application/json")
