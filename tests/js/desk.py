"""What a scenario asks of the test, over HTTP: tokens, their expiry, and faults."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import msgspec
import pytest

from framewell import Client, WriteFailed
from framewell._editing import _Append
from framewell_service.access.oidc import _CLOCK_SKEW

_SCOPES = "tams-api/read tams-api/write"


class Desk:
    def __init__(self, issuer, relay):
        self._issuer, self._relay, self._expiry = issuer, relay, 0
        desk = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                answer = getattr(desk, url.path[1:])(*(value for _, value in parse_qsl(url.query)))
                self.send_response(200)
                self.send_header("Access-Control-Allow-Origin", "*")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def token(self, kind):
        claims = {"scope": _SCOPES if kind == "no delete" else f"{_SCOPES} tams-api/delete"}
        if kind == "brief":
            self._expiry = int(time.time()) + 2
        if kind in ("brief", "expired"):
            claims["exp"] = self._expiry - _CLOCK_SKEW if kind == "brief" else 1
        return "" if kind == "empty" else self._issuer.token(**claims)

    def expire(self):
        """Waits until every brief token is refused, and makes followers connect again."""
        time.sleep(max(self._expiry + 0.05 - time.time(), 0))
        self._relay.drop_connections()

    def refuse_once(self, route):
        self._relay.answer(f"{route} ", 503)

    def _client(self):
        return Client(self._relay.url, token=self.token("usual"), retry_for=0)

    def follow_one(self, flow_id, cursor=None):
        with self._client() as client, client.flow(flow_id).follow("_", cursor=cursor) as follower:
            return {"frame": str(next(follower).timestamp), "cursor": follower.cursor}

    def half_append(self, flow_id, origin_id, timerange):
        """It fails once the old sound is deleted, so that only its plan has the samples."""
        self.refuse_once("/segments")
        with self._client() as client, pytest.raises(WriteFailed):
            client.flow(flow_id).append(client.flow(origin_id), timerange)

    def planned_origin(self, flow_id, origin_id):
        """Whether Python can read the plan of an unfinished append."""
        with self._client() as client:
            plan = msgspec.json.decode(client.flow(flow_id).tags["framewell_append"], type=_Append)
        return plan.origin == origin_id and any(ending.samples for ending in plan.endings.values())
