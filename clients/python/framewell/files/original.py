"""Reading an ingested file from the service, checked against the hash that was taken on its way in."""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from xxhash import xxh64

from framewell import Damaged, Flow, Gone, NotFound, Unavailable
from framewell.model.buffers import MIB
from framewell.transport.http import Reply
from framewell.transport.service import Service


@dataclass(frozen=True, slots=True)
class Original:
    name: bytes
    size: int
    modified_ns: int
    xxh64: str


def _described(reply: Reply) -> Original:
    return Original(
        unquote_to_bytes((reply.header("Content-Disposition") or "").partition("''")[2]),
        int(reply.header("Content-Length") or 0),
        int(reply.header("File-Modified-Ns") or 0),
        (reply.header("ETag") or "").strip('"').removeprefix("xxh64-"),
    )


def find_original(flow: Flow) -> Original | None:
    try:
        return _described(flow._service.exchange("HEAD", f"{flow._path}/original")[1])
    except (NotFound, Gone):
        return None


def describe_original(flow: Flow) -> Original:
    """Raises with the reason if there is none. The reply to a HEAD could not give that."""
    with flow._service.retrying(lambda: flow._service.open("GET", f"{flow._path}/original")) as reply:
        return _described(reply)


def read_original(service: Service, flow_id: str, size: int) -> Iterator[memoryview]:
    """Its bytes, unchecked. A chunk is overwritten by the next."""
    view, at, backoff = memoryview(bytearray(min(size, 4 * MIB))), 0, service.backoff()
    while at < size:
        try:
            with service.open(
                "GET", f"/flows/{flow_id}/original", headers={"Range": f"bytes={at}-"}
            ) as reply:
                if reply.unread != size - at:
                    raise Damaged(
                        f"The original of flow {flow_id} is not the file of {size:,} bytes that it was."
                    )
                while at < size:
                    try:
                        reply.read_into(view[: size - at])
                    finally:
                        # A reply is cut short at a damaged frame. Asked for from there, the service names it.
                        if count := size - at - reply.unread:
                            at += count
                            backoff.reset()
                            yield view[:count]
        except Unavailable as error:
            backoff.pause(error)


def checked(chunks: Iterator[memoryview], expected: str, name: str) -> Iterator[memoryview]:
    """Raises after the last chunk, unless they have the hash that was taken on the way in."""
    hashed = xxh64()
    for chunk in chunks:
        hashed.update(chunk)
        yield chunk
    if hashed.hexdigest() != expected:
        raise Damaged(
            f"{name} reads back with the XXH64 {hashed.hexdigest()}, not the {expected} that it came in "
            "with. Keep any other copy, and run `framewell scrub`."
        )
