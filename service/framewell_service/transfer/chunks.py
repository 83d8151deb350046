"""Bytes that arrive in chunks of any size, taken in the sizes that their reader needs."""

from collections.abc import AsyncIterator

from framewell_service.store import Bytes


class ChunkReader:
    """Raises `EOFError` if the chunks end too soon."""

    def __init__(self, chunks: AsyncIterator[Bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    async def take(self, size: int) -> Bytes:
        if size <= len(self._rest):
            taken, self._rest = self._rest[:size], self._rest[size:]
            return taken
        return b"".join([piece async for piece in self.pieces(size)])

    async def pieces(self, size: int) -> AsyncIterator[memoryview]:
        while size:
            if not self._rest:
                if (chunk := await anext(self._chunks, None)) is None:
                    raise EOFError
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield piece

    async def skip(self, size: int) -> None:
        async for _ in self.pieces(size):
            pass

    async def is_spent(self) -> bool:
        return not self._rest and await anext(self._chunks, None) is None
