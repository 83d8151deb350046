"""A service whose tokens have classes."""

import functools

import httpx

import framewell
from tests.cli.running import Command
from tests.media.clips import ffmpeg
from tests.servers import Service

_ALL = "read+write+delete"
TOKENS = {
    "news": f"{_ALL}@news",
    "sport": f"{_ALL}@sport",
    "both": f"{_ALL}@news+sport",
    "owner": "admin@walked",
    "stranger": "admin@elsewhere",
    "few": f"{_ALL}@few",
    "editor": "read+write",
}
"""By name, which is also the secret."""


class Projects(Service):
    def __init__(self):
        super().__init__(
            env={
                "FRAMEWELL_ADMIN_TOKEN": "admin",
                "FRAMEWELL_TOKENS": " ".join(f"{name}:{rights}:{name}" for name, rights in TOKENS.items()),
                "FRAMEWELL_UNLOCK_NEEDS_DELETE": "true",
                "FRAMEWELL_DELETE_TIMEOUT": "0",
            }
        )
        self._http = httpx.Client(timeout=60)

    def __exit__(self, *error):
        self._http.close()
        return super().__exit__(*error)

    def ask(self, token, method, path, json=None, **options):
        headers = {"Authorization": f"Bearer {token}"} | options.pop("headers", {})
        return self._http.request(method, self.url + path, json=json, headers=headers, **options)

    def get(self, token, path, **params):
        return self.ask(token, "GET", path, params=params or None).raise_for_status().json()

    def client(self, token):
        return framewell.Client(self.url, token=token)

    def command(self, token):
        return Command(self.url, token)

    def flow(self, token, classes=None, **fields):
        """The id of a new flow with one frame."""
        if classes:
            fields["tags"] = fields.get("tags", {}) | {"auth_classes": classes}
        id = self.ask(token, "POST", "/flows", fields).raise_for_status().json()["id"]
        if "flow_collection" not in fields:
            self.ask(token, "PUT", f"/flows/{id}/frames/0:0", content=b"frame").raise_for_status()
        return id

    def set_classes(self, token, flow_id, classes):
        return self.ask(token, "PUT", f"/flows/{flow_id}/tags/auth_classes", classes)

    def reaches(self, token, flow_id):
        status = self.ask(token, "GET", f"/flows/{flow_id}").status_code
        assert status in (200, 404)
        return status == 200

    @functools.cached_property
    def movie(self):
        """A second of pictures and sound."""
        path = self.directory / "movie.mp4"
        recipe = "-f lavfi -i testsrc2=s=64x36:r=25:d=1 -f lavfi -i sine=d=1 -c:v libx264 -g 5"
        ffmpeg(*recipe.split(), path)
        return path
