"""Putting snapshots back in a rebuilt catalogue, from what is left of it and from the flows' own pins."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from framewell.model.original import original_of
from framewell.model.words import counted
from framewell_service.catalogue import Record
from framewell_service.catalogue.catalogue import reference_key
from framewell_service.catalogue.rebuilding import Remains
from framewell_service.catalogue.shelf import SNAPSHOTS
from framewell_service.catalogue.snapshots import (
    Pin,
    decode_end,
    decode_pin,
    end_key,
    put_end,
    put_pin,
    snapshot_labelled,
)
from framewell_service.dates import date_time
from framewell_service.errors import Damaged, FlowNotFound, NewerFormat
from framewell_service.index import Transaction
from framewell_service.index.frozen import load_pinned
from framewell_service.maintenance.damage.flow_rows import owners_of_objects, pins_in
from framewell_service.maintenance.damage.salvage import salvaged_rows
from framewell_service.maintenance.damage.survey import Survey
from framewell_service.timeline.flow import read_document
from framewell_service.timeline.timeline import Timeline


async def restore_snapshots(
    survey: Survey, remains: Remains, logs: Iterable[str], catalogue: Transaction
) -> list[str]:
    """Returns a line on each."""
    found: defaultdict[str, dict[int, Pin]] = defaultdict(dict)
    for name in logs:
        with suppress(NewerFormat):
            layout = survey.services.tables.layout(name)
            for pin in await pins_in(await salvaged_rows(await survey.check(name), layout, may_write=False)):
                if pin.log == name:
                    found[pin.snapshot][pin.number] = pin
    for pin in map(decode_pin, remains.values("pin")):
        found[pin.snapshot][pin.number] = pin

    records, lines = {record.id: record for record in remains.records("snapshot")}, []
    # Those with a record go first, and so keep their labels.
    for id_ in dict.fromkeys([*records, *found]):
        pins, record = list(found[id_].values()), records.get(id_)
        for pin in pins:
            put_pin(catalogue, pin)
        counts = await _refer_and_count(survey, pins, catalogue)
        if (value := remains.rows.get(end_key(id_))) and (end := decode_end(value)).is_removed:
            put_end(catalogue, id_, end)
            continue
        label = record.document["label"] if record else pins[0].label
        if await snapshot_labelled(catalogue, label):
            label = f"{label} ({id_[:8]})"
        if record is None:
            record = Record({"id": id_, "created": date_time(), **counts})
            outcome = (
                f"is put back from the flows' logs, with {counted(counts['flows'], 'flow')}. Nothing shows "
                "whether it was ever finished, or had been removed: check it"
            )
        elif counts["flows"] < record.document["flows"]:
            outcome = f"has only {counts['flows']:,} of its {counted(record.document['flows'], 'flow')} left"
        else:
            outcome = f"is whole, with {counted(counts['flows'], 'flow')}"
        SNAPSHOTS.replace(catalogue, None, Record(record.document | {"label": label}, private=record.private))
        lines.append(f"The snapshot {label!r} {outcome}.")
    return lines


async def _refer_and_count(survey: Survey, pins: list[Pin], catalogue: Transaction) -> dict[str, int]:
    """Record whose objects the pinned roots name. Counts those that can be read."""
    counts = {"flows": 0, "frames": 0, "bytes": 0}
    for pin in pins:
        with suppress(Damaged, NewerFormat, FlowNotFound):
            state = await load_pinned(survey.services.tables.layout(pin.log), pin.root)
            async for owner in owners_of_objects(state):
                if owner != pin.log:
                    catalogue.put(reference_key(owner, pin.log))
            if original_of(await read_document(state, pin.flow_id)):
                continue
            totals = await Timeline(state).totals()
            counts["flows"] += 1
            counts["frames"] += totals.frames
            counts["bytes"] += totals.size
    return counts
