"""A listing of the store, sorted on local disk. It comes in hash order, and is too long for memory."""

import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from framewell_service.catalogue import Incarnation
from framewell_service.errors import Unavailable
from framewell_service.keys import is_flow_log, origin_of, parts_of
from framewell_service.log import Floor
from framewell_service.store import Store

_ROWS_AT_ONCE = 500
_REMUX_SECONDS = 30 * 86400
"""So that footage which was looked at once does not take twice its space for ever."""

_TABLES = """
PRAGMA temp_store = FILE;
PRAGMA journal_mode = OFF;
CREATE TABLE objects (name TEXT, size INTEGER);
CREATE TABLE files (log TEXT, kind TEXT, number INTEGER, nonce TEXT, key TEXT, modified REAL);
CREATE TABLE indexes (snapshot TEXT, key TEXT);
CREATE TABLE probes (key TEXT, modified REAL);
CREATE TABLE remuxes (name TEXT, key TEXT, modified REAL);
CREATE TABLE flows (log TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE pages_in_use (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE directory (name TEXT, key BLOB, value BLOB, PRIMARY KEY (name, key)) WITHOUT ROWID;
"""
_INDEXES = """
CREATE INDEX objects_by_name ON objects (name, size);
CREATE INDEX files_by_log ON files (log, kind, number);
"""
_POSITIONS = "('log', 'checkpoint', 'snapshot')"
_BELOW_FLOOR = f"""
SELECT key FROM files WHERE log = :log AND (
    kind IN {_POSITIONS} AND number < :position
    OR kind = 'root' AND number < :root
    OR kind IN ('page', 'pinned') AND number <= :root AND key NOT IN pages_in_use
    -- Of format 1's records at the floor, only the snapshot that it names is needed.
    OR kind IN ('checkpoint', 'snapshot') AND number = :position AND nonce != :snapshot
) ORDER BY kind, number
"""


@contextmanager
def open_listing() -> Iterator["Listing"]:
    """SQLite unlinks its temporary files as it opens them, so a killed run leaves none."""
    database = sqlite3.connect("")
    try:
        database.executescript(_TABLES)
        yield Listing(database)
    except sqlite3.OperationalError as error:
        raise Unavailable(
            f"The store's listing cannot be sorted on this machine's disk ({error}). "
            "Set TMPDIR to a folder with 250 bytes free for each key of the store."
        ) from None
    finally:
        database.close()


def _numbered(text: str) -> bool:
    return text.isdecimal() and len(text) < 19


class Listing:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._run = database.execute

    async def add_store(self, store: Store, on_key: Callable[[], object]) -> None:
        """Keys of any other kind are someone else's, or a later version's, and are never touched."""
        add_file = "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)"
        async for stat in store.list():
            on_key()
            match parts_of(stat.key):
                case ["object", name]:
                    self._run("INSERT INTO objects VALUES (?, ?)", (name, stat.size))
                case ["log" | "root" | "pinned" as kind, log, number] if _numbered(number):
                    self._run(add_file, (log, kind, int(number), "", stat.key, stat.modified))
                case ["page" | "checkpoint" | "snapshot" as kind, log, number, nonce, *_] if _numbered(
                    number
                ):
                    self._run(add_file, (log, kind, int(number), nonce, stat.key, stat.modified))
                case ["remux", name]:
                    self._run("INSERT INTO remuxes VALUES (?, ?, ?)", (name, stat.key, stat.modified))
                case ["index", snapshot, _, _]:
                    self._run("INSERT INTO indexes VALUES (?, ?)", (snapshot, stat.key))
                case ["hint", log]:
                    self._run(add_file, (log, "hint", 0, "", stat.key, stat.modified))
                case [] if stat.key[3:].startswith("probe-"):
                    self._run("INSERT INTO probes VALUES (?, ?)", (stat.key, stat.modified))
        self._database.executescript(_INDEXES)

    async def add_flows(self, flows: AsyncIterator[Incarnation]) -> None:
        async for flow in flows:
            self._run("INSERT INTO flows VALUES (?)", (flow.id,))

    async def add_directory(self, entries: AsyncIterator[tuple[bytes, bytes, str]]) -> None:
        async for key, value, name in entries:
            self._run("INSERT INTO directory VALUES (?, ?, ?)", (name, key, value))

    def add_page_in_use(self, key: str) -> None:
        self._run("INSERT OR IGNORE INTO pages_in_use VALUES (?)", (key,))

    def flows(self, after: str) -> Iterator[str]:
        return self._column("SELECT log FROM flows WHERE log > ? ORDER BY log", (after,))

    def count_flows(self, after: str) -> int:
        return int(self._value("SELECT count(*) FROM flows WHERE log > ?", after))

    def count_unowned(self) -> int:
        return int(self._value("SELECT count(*) FROM objects WHERE substr(name, 1, 16) NOT IN flows"))

    def unknown_logs(self) -> Iterator[str]:
        """Flow logs that the catalogue does not name."""
        return filter(is_flow_log, self._column("SELECT DISTINCT log FROM files WHERE log NOT IN flows", ()))

    def last_position(self, log: str) -> int:
        return int(self._value(f"SELECT max(number) FROM files WHERE log = ? AND kind IN {_POSITIONS}", log))

    def has_pages(self, log: str, root: int) -> bool:
        query = "SELECT 1 FROM files WHERE log = ? AND kind = 'page' AND number <= ? LIMIT 1"
        return bool(self._value(query, log, root))

    def below(self, log: str, floor: Floor) -> Iterator[str]:
        """The pages of the floor's root, and the keys that snapshots keep, must have been added as in use."""
        values = {"log": log, "position": floor.position, "root": floor.root, "snapshot": floor.snapshot}
        return self._column(_BELOW_FLOOR, values)

    def files(self, log: str, written_by: float) -> Iterator[str]:
        return self._column("SELECT key FROM files WHERE log = ? AND modified <= ?", (log, written_by))

    def indexed_snapshots(self) -> Iterator[str]:
        return self._column("SELECT DISTINCT snapshot FROM indexes", ())

    def index_parts(self, snapshot: str) -> Iterator[str]:
        return self._column("SELECT key FROM indexes WHERE snapshot = ?", (snapshot,))

    def probes(self, written_by: float) -> Iterator[str]:
        return self._column("SELECT key FROM probes WHERE modified <= ?", (written_by,))

    def stale_remuxes(self) -> Iterator[str]:
        """Those that are old, or were made just as their object was deleted."""
        query = "SELECT key FROM remuxes WHERE modified <= ? OR name NOT IN (SELECT name FROM objects)"
        return self._column(query, (time.time() - _REMUX_SECONDS,))

    def objects(self, owner: str) -> Iterator[dict[str, int]]:
        """The size of each by its name, in order, some at a time."""
        for rows in self._of_owner("SELECT name, size FROM objects", owner):
            if sizes := {name: size for name, size in rows if origin_of(name)}:
                yield sizes

    def directory(self, owner: str) -> Iterator[list[tuple[str, bytes, bytes]]]:
        return self._of_owner("SELECT name, key, value FROM directory", owner)

    def _of_owner(self, select: str, owner: str) -> Iterator[list[Any]]:
        cursor = self._run(f"{select} WHERE name > ? AND name < ? ORDER BY name", (f"{owner}-", f"{owner}."))
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield rows

    def _column(self, query: str, values: tuple[object, ...] | dict[str, Any]) -> Iterator[str]:
        return (row[0] for row in self._run(query, values))

    def _value(self, query: str, *values: object) -> Any:
        return (self._run(query, values).fetchone() or [0])[0] or 0
