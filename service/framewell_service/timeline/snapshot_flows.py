"""Opening a snapshot's flow: a pinned root's rows, under a head and a document that say so."""

from functools import partial

import msgspec
from cachetools import LRUCache

from framewell.model.original import ORIGINAL_OF, original_of
from framewell.model.snapshot import id_in_snapshot
from framewell_service.catalogue.snapshots import Pin
from framewell_service.index import Tables, prefix_end
from framewell_service.index.frozen import FrozenTable, load_pinned
from framewell_service.timeline import rows
from framewell_service.timeline.flow import read_document, read_head, snapshot_error

_MEMORY = 16 << 20


class SnapshotTables:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._recent: LRUCache[Pin, FrozenTable] = LRUCache(_MEMORY, lambda table: min(table.memory, _MEMORY))

    async def open(self, pin: Pin) -> FrozenTable:
        if table := self._recent.get(pin):
            return table
        state = await load_pinned(self._tables.layout(pin.log), pin.root)
        head, document = await read_head(state, pin.flow_id), await read_document(state, pin.flow_id)
        head.flow_id, head.read_only = pin.id, True
        if ids := original_of(document):
            document["tags"][ORIGINAL_OF] = [id_in_snapshot(pin.snapshot, one) for one in ids]
        document["snapshot"] = {"id": pin.snapshot, "label": pin.label, "flow_id": pin.flow_id}
        document |= {"id": pin.id, "read_only": True}
        for track in document.get("flow_collection", ()) if document["format"].endswith(":multi") else ():
            track["id"] = id_in_snapshot(pin.snapshot, track["id"])
        for key, value in ((rows.HEAD, rows.encode(head)), (rows.DOCUMENT, msgspec.json.encode(document))):
            state.tail.then([(key, key + b"\x01")], [key + b"\0" + value])
        state.tail.drop(rows.REMOVALS, prefix_end(rows.REMOVALS))
        table = self._recent[pin] = FrozenTable(state, partial(snapshot_error, pin.id))
        return table
