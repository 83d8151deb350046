"""Writes, clips, removals, undos, snapshots, `gc` and copies in a random order, against a model."""

import itertools
import os
import random

from tests.api.remote import TICK, numbered, ok
from tests.api.wire import span
from tests.copy.conftest import clip, copy, framewell
from tests.history.test_undo import undo
from tests.maintenance.test_gc_schedule import hourly
from tests.maintenance.test_idle import put_to_sleep
from tests.maintenance.test_snapshots import remove, take

SLOTS = 12


class Model:
    def __init__(self, scene, dice, targets):
        self.scene, self.dice, self.targets = scene, dice, targets
        self.flows = {}
        """The frames of each flow, by slot. None while it is deleted."""
        self.removals = {}
        self.snapshots = []
        self.labels = itertools.count()

    def live(self):
        return [flow for flow, frames in self.flows.items() if frames is not None]

    def readable(self):
        kept = {flow: frames for _, flows in self.snapshots for flow, frames in flows.items()}
        return {flow: self.flows[flow] for flow in self.live()} | kept

    def any_flow(self):
        if len(self.live()) < 2:
            flow = self.scene.flow()
            self.flows[flow], self.removals[flow] = {}, []
        return self.dice.choice(self.live())

    def any_range(self):
        first = self.dice.randrange(SLOTS)
        return range(first, first + self.dice.randint(1, 5))

    def write(self):
        flow = self.any_flow()
        if slots := [slot for slot in self.any_range() if slot not in self.flows[flow]]:
            flow.write(frames := numbered(slots, f"take {next(self.labels)}"))
            self.flows[flow] |= zip(slots, frames, strict=True)

    def clip(self):
        flow, slots = self.any_flow(), self.any_range()
        origin, frames = self.dice.choice(list(self.readable().items()))
        frames = {slot: frames[slot] for slot in slots if slot in frames}
        if frames and origin is not flow and not frames.keys() & self.flows[flow].keys():
            clip(flow, origin, span(slots.start * TICK, slots.stop * TICK))
            self.flows[flow] |= frames

    def cut(self):
        flow, slots = self.any_flow(), self.any_range()
        ok(flow.delete(span(slots.start * TICK, slots.stop * TICK)), 204)
        if gone := {slot: self.flows[flow].pop(slot) for slot in slots if slot in self.flows[flow]}:
            self.removals[flow].append(gone)

    def delete(self):
        ok((flow := self.any_flow()).request("DELETE"), 204)
        self.removals[flow].append(self.flows[flow])
        self.flows[flow] = None

    def undo(self):
        if flows := [flow for flow, removals in self.removals.items() if removals]:
            ok(undo(flow := self.dice.choice(flows)))
            self.flows[flow] = self.removals[flow].pop() | (self.flows[flow] or {})

    def snapshot(self):
        flow = self.any_flow()
        snapshot, kept = take(self.scene, f"v{next(self.labels)}", flows=[flow.id])
        self.snapshots.append((snapshot, {kept: dict(self.flows[flow])}))

    def remove_snapshot(self):
        if self.snapshots:
            remove(self.scene, self.snapshots.pop(self.dice.randrange(len(self.snapshots)))[0])

    def sleep(self):
        put_to_sleep(self.scene, self.any_flow())

    def gc(self):
        report = self.scene.gc(-3600) if self.dice.random() < 0.5 else hourly(self.scene, -3600)
        assert not report.skipped
        self.removals = {flow: [] for flow in self.removals}

    def gc_early(self):
        assert not self.scene.gc(3600).skipped

    def copy(self):
        target = self.dice.choices(self.targets, [4, 1, 1])[0]
        assert copy(self.scene.location, target)[1] == []
        framewell("scrub", "--store", target.url)

    def check(self, service):
        for flow, frames in self.readable().items():
            assert flow.via(service).read() == [frames[slot] for slot in sorted(frames)]


STEPS = {"write": 10, "clip": 10, "cut": 6, "delete": 3, "undo": 5, "snapshot": 3, "remove_snapshot": 1}
STEPS |= {"sleep": 1, "gc": 1.5, "gc_early": 0.5, "copy": 3}


def test_the_store_and_its_promoted_copy_agree_with_the_model(paged, new_store, start_service):
    seed = int(os.environ.get("FRAMEWELL_TEST_SEED", 0))
    dice = random.Random(seed)
    model = Model(paged, dice, [new_store() for _ in range(3)])
    for step in dice.choices(list(STEPS), list(STEPS.values()), k=80):
        print(step)
        getattr(model, step)()
        model.check(paged.service)
    paged.run("scrub")
    for target in model.targets:
        assert copy(paged.location, target)[1] == []
        framewell("scrub", "--store", target.url)
    promoted = start_service(model.targets[seed % 3], args=["--promote"])
    model.check(promoted)
    for flow, removals in model.removals.items():
        while removals:
            ok(undo(flow.via(promoted)))
            model.flows[flow] = removals.pop() | (model.flows[flow] or {})
    model.check(promoted)
