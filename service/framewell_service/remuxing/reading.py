"""Reading frames, whether their objects are in the store or are remuxed."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from framewell_service.keys import parts_of
from framewell_service.objects.reading import FrameReader
from framewell_service.objects.record import Frame, StoredObject
from framewell_service.objects.remux_names import RemuxName, is_remuxed
from framewell_service.remuxing.results import Results
from framewell_service.store import Bytes, FileRange
from framewell_service.transfer import Transfer


class _RemuxedBytes:
    def __init__(self, results: Results, transfer: Transfer) -> None:
        self._results = results
        self.budget = transfer.budget

    def read(
        self, key: str, offset: int, length: int, etag: str = "", *, cached: bool = True
    ) -> AsyncGenerator[Bytes]:
        return self._results.read(_name_in(key), offset, offset + length, cached=cached)

    def read_or_open(self, key: str, offset: int, length: int, etag: str = "") -> AsyncGenerator[Bytes]:
        return self.read(key, offset, length)

    async def fetch(
        self, key: str, offset: int, length: int, etag: str = "", *, cached: bool = True
    ) -> Bytes:
        async with aclosing(self.read(key, offset, length, cached=cached)) as chunks:
            return b"".join([chunk async for chunk in chunks])

    def forget(self, key: str) -> None:
        self._results.suspect(_name_in(key))


def _name_in(key: str) -> RemuxName:
    return RemuxName.parse(parts_of(key)[1])


class RemuxingReader(FrameReader):
    """`plain` reads all other objects."""

    def __init__(self, plain: FrameReader, results: Results, transfer: Transfer) -> None:
        super().__init__(transfer, 0)
        self._plain = plain
        self._results = results
        self._remuxed = FrameReader(_RemuxedBytes(results, transfer), 0)

    def _for(self, stored: StoredObject) -> FrameReader:
        return self._remuxed if is_remuxed(stored.name) else self._plain

    def etag_of(self, stored: StoredObject) -> str:
        return self._plain.etag_of(stored)

    def forget(self, stored: StoredObject) -> None:
        self._for(stored).forget(stored)

    async def for_suspect(self, stored: StoredObject) -> FrameReader:
        return await self._for(stored).for_suspect(stored)

    def close(self) -> None:
        self._results.close()
        self._plain.close()

    async def load(self, frames: Sequence[Frame]) -> list[memoryview]:
        return await self._for(frames[0].object).load(frames)

    def chunks(self, frame: Frame, start: int = 0, end: int | None = None) -> AsyncGenerator[Bytes]:
        return self._for(frame.object).chunks(frame, start, end)

    def unchecked(self, frame: Frame, start: int, end: int) -> AsyncGenerator[Bytes | FileRange]:
        return self._for(frame.object).unchecked(frame, start, end)
