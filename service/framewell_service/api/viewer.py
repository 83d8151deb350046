"""/ui: the viewer's files, which `npm run build:viewer` makes from clients/js/viewer."""

import functools
import hashlib
from importlib.resources import files

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from framewell_service.access.sign_in import SignIn
from framewell_service.api.body import json_response
from framewell_service.errors import NotFound

router = APIRouter(include_in_schema=False)

_ASSETS = {
    "viewer.js": "text/javascript",
    "style.css": "text/css",
    "icon.svg": "image/svg+xml",
    "linked.js": "text/javascript",
    "linked.css": "text/css",
    "licenses.txt": "text/plain",
}
PAGE_HEADERS = {
    # The page holds a token, so the browser itself is told to run nothing else and to send nothing elsewhere.
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


@functools.cache
def _load(name: str) -> tuple[bytes, str]:
    content = (files("framewell_service") / "ui" / name).read_bytes()
    return content, f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def _send(request: Request, name: str, media_type: str) -> Response:
    content, etag = _load(name)
    headers = PAGE_HEADERS | {"etag": etag}
    if etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, media_type=media_type, headers=headers)


@router.api_route("/ui", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    sign_in: SignIn = request.state.sign_in
    page = _send(request, "index.html", "text/html")
    if origins := await sign_in.origins():
        page.headers["content-security-policy"] += f"; connect-src 'self' {' '.join(origins)}"
    return page


@router.get("/ui/sign-in")
async def get_ways_in(request: Request) -> Response:
    sign_in: SignIn = request.state.sign_in
    return json_response(sign_in.ways, headers={"cache-control": "no-cache"})


@router.api_route("/ui/", methods=["GET", "HEAD"])
async def redirect_to_page() -> Response:
    # Relative, like every address in the page, so that it works under a proxy's path prefix.
    return RedirectResponse("../ui")


@router.api_route("/ui/{name}", methods=["GET", "HEAD"])
async def get_asset(request: Request, name: str) -> Response:
    if name not in _ASSETS:
        raise NotFound("There is no such page. The viewer is at /ui.")
    return _send(request, name, _ASSETS[name])
