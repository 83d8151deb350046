"""The clients' side of the network: checksums on each request, and relays that flip bits for a while."""

import base64
import contextlib
import re
import time
from urllib.parse import unquote_to_bytes, urlsplit

import httpx
from crc32c import crc32c

from tests.servers import Relay
from tests.servers.relay import Flip

FRAME_START = b"frame bytes:"
"""Every frame has this, then at least eight more bytes, so that a relay can find it in a stream."""
_END_OF_HEAD = b"\r\n\r\n"
_CHANCE = 0.4


def _digest(data):
    return f"crc32c=:{base64.b64encode(crc32c(data).to_bytes(4)).decode()}:"


def passes(header, data):
    return header in (None, _digest(data))


class NoisyRelay(Relay):
    """Flips only bits that a checksum is promised to cover."""

    def __init__(self, url, spare_repeats=False):
        """The service takes three bad reads in a row for damage in the store, so its relay spares repeats."""
        super().__init__(url)
        self.noise = None
        self._spare_repeats = spare_repeats
        self._struck = set()

    @contextlib.contextmanager
    def flipping(self, way, dice):
        """`way` is "flip" for requests, or "flip reply"."""
        self.reset()
        self._struck, self.noise = set(), (way, dice)
        try:
            yield self
        finally:
            self.noise = None

    def _flips_for(self, head, action):
        way, dice = self.noise or (None, None)
        line = head.partition(b"\r\n")[0]
        if way != action or dice.random() > _CHANCE or line in self._struck:
            return []
        if self._spare_repeats:
            self._struck.add(line)
        if way == "flip reply":
            return [] if line.startswith(b"HEAD") else [_ReplyFlip(dice, self._count)]
        digits = [found.start() for found in re.finditer(rb"[0-9]", line.rpartition(b" ")[0])]
        in_body = _flip_in_body(head, dice, self._count)
        if in_body and (not digits or dice.random() < 0.7):
            return [in_body]
        return [Flip(b"", dice.choice(digits), self._count)] if digits else []

    def _count(self):
        self.flips += 1
        return True


def _flip_in_body(message, dice, on_flip):
    length = re.search(rb"(?i)\ncontent-length: ([1-9][0-9]*)", message.partition(_END_OF_HEAD)[0])
    return length and Flip(_END_OF_HEAD, dice.randrange(int(length[1])), on_flip, 1 << dice.randrange(8))


class _ReplyFlip:
    """Any bit of a successful reply's body. In a stream, whose timestamps have no checksum, a frame's."""

    def __init__(self, dice, on_flip):
        self._dice, self._on_flip, self._flip = dice, on_flip, None

    def apply(self, data):
        if self._flip is None and data.startswith(b"HTTP/1.1 2"):
            if b"framewell" in re.search(rb"(?i)\ncontent-type: .*|$", data.partition(_END_OF_HEAD)[0])[0]:
                self._flip = Flip(FRAME_START, self._dice.randrange(8), self._on_flip)
            else:
                self._flip = _flip_in_body(data, self._dice, self._on_flip) or False
        return self._flip.apply(data) if self._flip else data


class Digests(httpx.HTTPTransport):
    """Sends and checks digests as the SDKs do."""

    def __init__(self, **options):
        # No connection is kept so long that the service may be closing it as it is reused.
        super().__init__(limits=httpx.Limits(max_connections=None, keepalive_expiry=0.5), **options)

    def handle_request(self, request, to_service=True, noisy=False):
        began = time.monotonic()
        if to_service:
            target = unquote_to_bytes(request.url.raw_path)
            request.headers["Url-Digest"] = _digest(b"%s %s" % (request.method.encode(), target))
            if body := request.read():
                request.headers.setdefault("Content-Digest", _digest(body))
        response = super().handle_request(request)
        response.extensions |= {"began": began, "noisy": noisy}
        if "content-digest" in response.headers and not passes(
            response.headers["content-digest"], response.read()
        ):
            raise httpx.ReadError("The reply fails its Content-Digest.")
        return response


class Wires(Digests):
    """A request takes its server's relay while that is noisy."""

    def __init__(self, instances, bucket_url=None):
        super().__init__()
        self.to_instances = [NoisyRelay(instance.url) for instance in instances]
        self.to_bucket = [NoisyRelay(bucket_url)] if bucket_url else []
        self._relays = {urlsplit(each.upstream).port: each for each in self.to_instances + self.to_bucket}

    def handle_request(self, request):
        relay = self._relays[request.url.port]
        if noise := relay.noise:
            # The Host header stays, since a signature may cover it.
            request.url = request.url.copy_with(port=urlsplit(relay.url).port)
        return super().handle_request(request, relay in self.to_instances, bool(noise))

    def close(self):
        super().close()
        for relay in self._relays.values():
            relay.close()
