"""How many requests to have in flight, and how large, judged by how far away the store is."""

from collections import deque

from framewell.model.buffers import MIB

_FAR_SECONDS = 0.006
_FAST_BYTES_PER_SECOND = 250e6
_SMALLEST_PART = 5 * MIB


class Tuning:
    """The service consults the store for every answer, so its quickest recent answer tells the distance.

    Near, the processors are the limit, and few large requests cost them least. Far, each connection is
    slow and mostly waiting, so it takes many. The user's own choices come first.
    """

    def __init__(self, concurrency: int | None, part_size: int | None) -> None:
        self._concurrency, self._part_size = concurrency, part_size
        self._answers: deque[float] = deque(maxlen=256)
        self._rates: deque[float] = deque([0], maxlen=64)
        self._far = False

    def note_answer(self, seconds: float) -> None:
        self._answers.append(seconds)
        self._far = min(self._answers.copy()) > _FAR_SECONDS

    def note_transfer(self, size: int, seconds: float) -> None:
        if size >= MIB and seconds:
            self._rates.append(size / seconds)

    def concurrency(self) -> int:
        return self._concurrency or (64 if self._far else 16)

    def prefetch(self) -> int:
        """The bytes that a read may run ahead. Any more would only fall out of the CPU's cache."""
        return 192 * MIB if self._far else 128 * MIB

    def longest_queue(self) -> float:
        """The seconds that a read's requests may take before it asks for fewer. A far store's vary widely."""
        return 1 if self._far else 0.1

    def pack_size(self, backlog: int) -> int:
        """With `backlog` objects queued before it, a pack would wait anyway, so it may be larger."""
        return 32 * MIB if backlog >= 2 and not self._far else 8 * MIB

    def upload_part_size(self, size: int, *, alone: bool) -> int:
        """An object that travels `alone` is spread over more connections."""
        if self._part_size:
            return self._part_size
        # A store hashes each part on one core, however fast the connection is.
        part = min(self.part_size(size, _SMALLEST_PART if alone else size), 16 * MIB)
        # Below this, the round trip that begins an upload in parts would cost more than a second part saves.
        return 2 * _SMALLEST_PART if size < 2 * _SMALLEST_PART else part

    def part_size(self, size: int, least: int, *, to_service: bool = False) -> int:
        """For `size` bytes that a caller is waiting for: spread over the connections, down to `least`."""
        bulk = 8 * MIB if self._far else 16 * MIB
        # When one connection is fast, more of them only load the store. The service reads its store in
        # parallel by itself.
        if not self._far and (to_service or max(self._rates.copy()) > _FAST_BYTES_PER_SECOND):
            least = bulk = 64 * MIB
        return self._part_size or min(max(size // self.concurrency() + 1, least), bulk)
