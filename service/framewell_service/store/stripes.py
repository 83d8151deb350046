"""Reading a striped object's head, and cutting a body into stripes."""

from collections import deque
from collections.abc import Iterable, Iterator

from framewell.model.stripes import LAYOUT_VERSION, Layout, NewerLayout
from framewell_service.errors import Damaged, NewerFormat
from framewell_service.store.body import Bytes


def decode_layout(key: str, data: bytes) -> Layout:
    try:
        return Layout.decode(key, data)
    except NewerLayout as newer:
        raise NewerFormat(f"The object {key}", newer.version, LAYOUT_VERSION) from None
    except ValueError as error:
        raise Damaged(f"The head of the object {key} is unreadable. Restore it from a backup.") from error


def pieces(chunks: Iterable[Bytes], sizes: Iterable[int]) -> Iterator[list[Bytes]]:
    """Regroup chunks into runs of the given sizes, with no copy."""
    rest = deque(chunks)
    for size in sizes:
        run: list[Bytes] = []
        while size:
            chunk = rest.popleft()
            if len(chunk) > size:
                view = memoryview(chunk)
                rest.appendleft(view[size:])
                chunk = view[:size]
            run.append(chunk)
            size -= len(chunk)
        yield run
