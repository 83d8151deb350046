"""The CRC-32C that a copy keeps of an object that was registered with none, in place of its ETag."""

from contextlib import suppress

from framewell_service.keys import spread
from framewell_service.objects.record import StoredObject
from framewell_service.root import Root
from framewell_service.store import Missing, Store


def copied_crc_key(name: str) -> str:
    return spread(f"crc.{name}")


async def read_copied_crc(store: Store, root: Root, stored: StoredObject) -> int | None:
    """None for an object that was uploaded to this very store."""
    if stored.generation != root.generation:
        with suppress(Missing):
            return int.from_bytes(await store.get(copied_crc_key(stored.name)))
    return None


async def write_copied_crc(store: Store, stored: StoredObject, crc: int) -> None:
    await store.put(copied_crc_key(stored.name), crc.to_bytes(4))
