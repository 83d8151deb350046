"""A catalogue of very many idle movies, written straight into its pages. The flows have no logs."""

import random
import secrets
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec

from framewell_loadtest.compare.long_flows import on_store
from framewell_loadtest.rig import Rig
from framewell_service.catalogue import Document, Record
from framewell_service.catalogue.search import search_rows
from framewell_service.catalogue.shelf import FLOWS
from framewell_service.catalogue.summaries import Summary, summary_key
from framewell_service.dates import date_time
from framewell_service.index.folding import write_pages
from framewell_service.log import Changes, RootRef, TableRoot
from framewell_service.services import Services

_PLACES = ("Café", "Zürich", "São Paulo", "harbour", "Łódź", "studio", "forest", "Kraków", "market", "roof")
_SHOTS = ("interview", "wide", "close-up", "drone", "timelapse", "rehearsal", "B-roll")
CLIPS_PER_REEL = 40


def name_of(number: int) -> str:
    return f"{reel_of(number)}C{number % CLIPS_PER_REEL:03}"


def reel_of(number: int) -> str:
    return f"A{number // CLIPS_PER_REEL:04}"


def _movie(number: int, created: float, chance: random.Random) -> Iterator[Document]:
    """A multi flow, its video and its sound, with documents as large as an ingest's."""
    ids = [str(uuid.UUID(int=chance.getrandbits(128), version=4)) for _ in range(3)]
    label = f"{name_of(number)} {chance.choice(_PLACES)} {chance.choice(_SHOTS)}"
    tags = {"framewell_reel": reel_of(number), "framewell_file_metadata": chance.randbytes(250).hex()}
    own = {
        "framewell_path": f"/Volumes/footage/day {number // 400}/{name_of(number)}.mov",
        "status": "approved",
    }
    members = [{"id": ids[0], "role": "video"}, {"id": ids[1], "role": "audio"}]
    for at, kind in enumerate(("video", "audio", "multi")):
        fields: Document = {"label": f"{label} ({kind})", "tags": tags}
        if kind == "multi":
            fields = {"label": label, "tags": tags | own, "flow_collection": members}
        dates = dict.fromkeys(("created", "metadata_updated"), date_time(created + at / 10))
        yield {"id": ids[at], "source_id": ids[at], "format": f"urn:x-nmos:format:{kind}", **fields, **dates}


def build_catalogue(store: Path, flows: int) -> None:
    """It has the rows that a search reads. Those that list flows in other orders are left out."""
    with Rig() as rig:
        rig.serve(store, workers=1).client().create_flow()

    async def build(services: Services) -> None:
        table, chance, movies = services.catalogue.table, random.Random(0), -(-flows // 3)
        state, rows = await table.at((await table.view()).position), dict[bytes, bytes]()
        for number in range(movies):
            for document in _movie(number, time.time() - movies + number, chance):
                record = Record(document, secrets.token_hex(8), 1)
                rows |= search_rows(record)
                rows[FLOWS.key(record.id)] = msgspec.json.encode(record)
                rows[summary_key(record.incarnation)] = msgspec.json.encode(Summary(2, 1, 0, 0, 0, 0, None))
                for member in document.get("flow_collection", ()):
                    rows[f"collected/{member['id']}/{record.id}".encode()] = b""
        adds = [*state.tail.adds, *(key + b"\0" + value for key, value in rows.items())]
        number = state.root.number + 1
        tree, tail = await write_pages(state, Changes(state.tail.drops, adds), number)
        ref = RootRef(number, state.tip, secrets.token_hex(8))
        await table.log.roots.create(TableRoot(ref, state.time, True, tree, tail.drops, list(tail.adds)))
        await table.log.write_hint(ref, is_idle=True)

    on_store(store, build)
