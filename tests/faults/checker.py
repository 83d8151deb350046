"""Compares a history with the six promises, and the mirror's. It knows nothing of how the service works.

It relies on one habit of the clients: once a frame's deletion has begun, nobody begins to write it again.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults.history import ACKNOWLEDGED, NEVER

DURABLE, VISIBLE, ONE_WINNER = "durable", "visible", "one winner"
RIGHT_BYTES, BOUNDED, STATELESS = "never wrong bytes", "bounded memory", "stateless"
MIRRORED, RECOVERS = "mirrored", "back after the network"
RECOVERY_LIMIT = 30
MEMORY_LIMIT = 300 << 20


class Objection(NamedTuple):
    promise: str
    detail: str


@dataclass(slots=True)
class _Slot:
    writes: list = field(default_factory=list)
    seen: set = field(default_factory=set)
    present_from: float = NEVER
    """When a client first knew that the frame was there."""
    present_until: float = NEVER
    absent_from: float = NEVER


def check(history):
    flows = _slots_of(history)
    objections = [*_check_bytes(history, flows)]
    objections += _check_reads(history, flows)
    objections += _check_follows(history, flows)
    for flow, slots in flows.items():
        for number, slot in slots.items():
            if problem := _second_winner(slot):
                objections.append(Objection(ONE_WINNER, f"Frame {number} of {flow} {problem}: {slot.writes}"))
    objections += _check_refusals(history)
    objections += _check_mirror_was_read(history)
    objections += _check_recoveries(history)
    if history.peak_memory > MEMORY_LIMIT:
        objections.append(Objection(BOUNDED, f"A process grew to {history.peak_memory >> 20} MiB."))
    return objections


def _slots_of(history):
    flows = defaultdict(dict)
    for write in history.writes:
        slot = flows[write.flow].setdefault(write.slot, _Slot())
        slot.writes.append(write)
        if write.outcome in ACKNOWLEDGED:
            slot.present_from = min(slot.present_from, write.ended)
    for delete in history.deletes:
        for slot in filter(None, map(flows[delete.flow].get, range(delete.first, delete.stop))):
            slot.present_until = min(slot.present_until, delete.began)
            if delete.done and all(write.ended < delete.began for write in slot.writes):
                slot.absent_from = min(slot.absent_from, delete.ended)
    return flows


def _check_bytes(history, flows):
    """Also notes what was seen: a frame that one reader got is owed to every later one."""
    sightings = [(read.flow, read.frames, read.ended) for read in history.reads]
    for flow, frames, ended in sightings + [(each.flow, each.frames, NEVER) for each in history.follows]:
        for number, value in frames:
            slot = flows[flow].get(number)
            if slot and any(w.value == value and w.began <= ended for w in slot.writes):
                slot.seen.add(value)
                slot.present_from = min(slot.present_from, ended)
            else:
                yield Objection(RIGHT_BYTES, f"Frame {number} of {flow} read as {value}, which nobody wrote.")


def _check_reads(history, flows):
    ordered = {flow: sorted(slots) for flow, slots in flows.items()}
    for read in history.reads:
        slots, written = flows[read.flow], ordered.get(read.flow, [])
        asked = written[bisect_left(written, read.first) : bisect_left(written, read.stop)]
        numbers = [number for number, _ in read.frames]
        got, promise = set(numbers), DURABLE if read.final else VISIBLE
        as_of = read.began
        if _is_of_mirror(history, read):
            as_of, promise = history.disaster.level, MIRRORED
        what = f"The read of {read.flow} [{read.first}, {read.stop}) at {read.began:.3f}"
        if numbers != sorted(got) or not all(read.first <= number < read.stop for number in got):
            yield Objection(RIGHT_BYTES, f"{what} has frames out of order or range: {numbers[:20]}")
        if back := [n for n in asked if n in got and slots[n].absent_from < as_of]:
            yield Objection(promise, f"{what} has the deleted frames {back[:20]}")
        if read.outcome == "whole":
            owed = (n for n in asked if slots[n].present_from < as_of and read.ended < slots[n].present_until)
            if missed := [number for number in owed if number not in got]:
                yield Objection(promise, f"{what} lacks the frames {missed[:20]}")
        # Only a frame that is deleted while it is being read may lose its object to `gc`.
        elif read.outcome == "damaged" and not (
            any(slots[n].present_until < read.ended and read.began < slots[n].absent_from for n in asked)
            or any(loss.flow == read.flow for loss in _losses_during(history, read))
        ):
            yield Objection(MIRRORED if promise == MIRRORED else DURABLE, f"{what} met damage")


def _is_of_mirror(history, read):
    return history.disaster is not None and read.began > history.disaster.time


def _check_mirror_was_read(history):
    if history.disaster:
        read = {
            each.flow for each in history.reads if _is_of_mirror(history, each) and each.outcome != "failed"
        }
        for flow in {write.flow for write in history.writes} - read:
            yield Objection(MIRRORED, f"The mirror would not serve {flow}.")
        if history.disaster.scrub:
            yield Objection(MIRRORED, f"The mirror is not whole: {history.disaster.scrub}")


def _check_recoveries(history):
    for fault, seconds in history.recoveries:
        if late := [activity for activity, took in seconds.items() if took > RECOVERY_LIMIT]:
            yield Objection(RECOVERS, f"{RECOVERY_LIMIT} s after {fault}, these were not back: {late}")


def _losses_during(history, request):
    return [loss for loss in history.losses if loss.began < request.ended and request.began < loss.ended]


def _check_follows(history, flows):
    for follow in history.follows:
        counts = Counter(number for number, _ in follow.frames)
        kept = (
            n for n, slot in flows[follow.flow].items() if slot.present_from < slot.present_until == NEVER
        )
        if skipped := [number for number in kept if number not in counts]:
            yield Objection(VISIBLE, f"A follower of {follow.flow} skipped the frames {skipped[:20]}")
        if twice := [number for number, count in counts.items() if count > 1]:
            yield Objection(STATELESS, f"A follower of {follow.flow} got the frames {twice[:20]} twice")


def _second_winner(slot):
    outcomes = Counter(write.outcome for write in slot.writes)
    held = slot.seen | {write.value for write in slot.writes if write.outcome in ACKNOWLEDGED}
    refused = {write.value for write in slot.writes if write.outcome == "conflict"}
    if outcomes["created"] > 1:
        return "was created twice"
    if len(held) > 1:
        return "has held two contents"
    if held & refused:
        return "holds bytes that were refused"
    if not outcomes.keys() & {"created", "stored", "unknown"}:
        return "had no winner"
    return None


def _check_refusals(history):
    for refusal in history.refusals:
        if refusal.status == 503 and not refusal.retry_after:
            yield Objection(BOUNDED, f"A 503 had no Retry-After: {refusal}")
        elif "Damaged" in refusal.body:
            if not any(f".log.{loss.log}." in refusal.body for loss in _losses_during(history, refusal)):
                yield Objection(DURABLE, f"Damage was reported that nobody had done: {refusal}")
        elif not _has_cause(refusal):
            yield Objection(STATELESS, f"An instance would not serve a good request: {refusal}")


def _has_cause(refusal):
    # The run shortens the life of uploads to seconds, which a fault can outlast.
    has_expired = refusal.status < 500 and "expired" in refusal.body
    return refusal.status == 503 or has_expired or (refusal.noisy and refusal.status in (400, 403))
