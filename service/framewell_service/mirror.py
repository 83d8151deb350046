"""What the rest of the service knows of its mirror: how far behind it is, and how to read from it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from framewell_service.errors import CannotStart, Unavailable
from framewell_service.keys import spread
from framewell_service.outage_lock import OutageLock
from framewell_service.root import Root, check_copies, read_root
from framewell_service.settings import Settings
from framewell_service.store import Missing, Store, open_store

_STATUS_KEY = spread("mirror")


class MirrorStatus(msgspec.Struct):
    """Kept in the source, so that it can be read while the mirror is away."""

    url: str
    max_lag: float
    """`gc` waits for the mirror for no more than this many seconds."""
    written: float = 0
    level_at: float = 0
    """The mirror has all that was acknowledged by this Unix time, but for the faults. At first, 0."""
    behind: dict[str, float] = {}
    """The damaged logs, each with a `level_at` of its own."""
    faults: int = 0
    """How many logs and objects are damaged, and so left out."""
    exists: bool = False
    """The mirror's store has been made. An empty place then means that it is away."""
    error: str = ""
    """Why the last round failed, if it did."""

    def lag_at(self, now: float) -> float:
        """Until the first round has ended it counts from 1970: the mirror may lack frames of any age."""
        return max(0, now - self.level_at)

    def needs_since(self, log: str = "") -> float:
        """The mirror may lack what happened in this log after this time."""
        now = time.time()
        # No `serve` has had this mirror for that long.
        if now - self.written > self.max_lag:
            return math.inf
        return max(self.behind.get(log, self.level_at), now - self.max_lag)


async def read_mirror_status(store: Store) -> MirrorStatus | None:
    with suppress(Missing, msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(await store.get(_STATUS_KEY), type=MirrorStatus)
    return None


async def mirror_to_wait_for(store: Store, settings: Settings) -> MirrorStatus | None:
    """For `gc`. The limit is the one that `serve` has, unless this process was given its own."""
    if (status := await read_mirror_status(store)) and "mirror_max_lag" in settings.model_fields_set:
        status.max_lag = settings.mirror_max_lag
    return status


async def write_mirror_status(store: Store, status: MirrorStatus) -> None:
    status.written = time.time()
    await store.put(_STATUS_KEY, msgspec.json.encode(status))


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except CannotStart as error:
        raise Unavailable(f"The mirror cannot be used. {error}") from None


class Mirror:
    """The mirror's store, for reading. It is opened at its first use, so its absence stops nothing else."""

    def __init__(self, url: str, settings: Settings, source: Store, root: Root) -> None:
        self._settings = settings.model_copy(update={"store": url, "s3_public_endpoint": None})
        self._source = source
        self._root = root
        self._store: Store | None = None
        self._opening = OutageLock()

    async def store(self) -> Store:
        """Raises `Unavailable` unless it is within reach, and is still a copy of this store."""
        async with self._opening:
            with _as_unavailable():
                self._store = store = self._store or await open_store(self._settings, create=False)
        with _as_unavailable():
            check_copies(await read_root(store), store.url, self._root, self._source.url)
        return store

    async def close(self) -> None:
        if self._store:
            await self._store.close()
