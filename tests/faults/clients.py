"""Writers, readers and followers. Each request goes to an instance picked by the seed, and is recorded."""

import contextlib
import hashlib
import itertools
import random
import threading
import time
from functools import partial

import httpx
from crc32c import crc32c

from framewell_service.keys import origin_of
from tests.api import wire
from tests.api.remote import TICK, RemoteFlow, tabled
from tests.api.wire import Frame, span
from tests.faults.history import NEVER, Delete, Follow, Read, Refusal, Write
from tests.faults.wires import FRAME_START, passes

LAST_SLOT = 10**9
FRAGILE = "fragile"
"""The flow whose log loses entries."""
FOLLOWED = ("bulk", "contested", FRAGILE)
_PUT_OUTCOMES = {201: "created", 200: "repeated", 409: "conflict"}
_RACERS = 3
_BATCH = 250
_PATIENCE = 120


class _NoAnswer(Exception):
    """The request may or may not have taken effect."""


class _Flow(RemoteFlow):
    def __init__(self, service, flow_id, client):
        super().__init__(service, flow_id)
        self._client = client

    def request(self, method, path="", **options):
        return self._client.request(method, self.url + path, **options)


def _value(frame):
    timing = f"{frame.time % TICK} {frame.duration} {frame.keyframe}".encode()
    return hashlib.blake2b(timing + frame.data, digest_size=8).hexdigest()


def _sighting(frame):
    return frame.time // TICK, _value(frame)


class Clients:
    def __init__(self, instances, wires, history, slowness=1):
        """`slowness` multiplies each worker's pauses."""
        self._slowness = slowness
        self._http = httpx.Client(transport=wires, timeout=120, trust_env=False)
        self._instances = instances
        self._history = history
        names = (*FOLLOWED, "quiet", "rushes", "clips")
        self.ids = {name: RemoteFlow.create(instances[0], label=name, rate="25").id for name in names}
        self._newest = dict.fromkeys(names, 0)
        self._fragile_slots = itertools.count()
        self._race = threading.Barrier(_RACERS)
        self.stopping = threading.Event()
        self.finished = threading.Event()
        self._is_resting = False

    def workers(self):
        """Those that run until `stopping`."""
        jobs = [partial(self._stream, lane) for lane in range(2)] + [self._contest] * _RACERS
        jobs += [self._write_seldom, self._edit, self._read, self._read]
        return [partial(job, self._dice(number)) for number, job in enumerate(jobs)]

    def followers(self):
        """Those that run until they have seen what `finish` writes."""
        return [partial(self._follow, flow, self._dice(f"follow {flow}")) for flow in FOLLOWED]

    def last_writers(self, destroyed):
        """Those that go on after `finish`, until the store is `destroyed`."""

        def write(flow, dice):
            for first in itertools.count(LAST_SLOT + 1, 3):
                with contextlib.suppress(_NoAnswer):
                    frames = [self._frame(dice, first + n) for n in range(3)]
                    dice.choice([self._send, self._register])(dice, flow, frames)
                if destroyed.wait(0.02):
                    return

        return [partial(write, flow, self._dice(f"last {flow}")) for flow in self.ids if flow not in FOLLOWED]

    @contextlib.contextmanager
    def resting(self):
        """The workers end the requests that they are making, and begin no more."""
        self._is_resting = True
        try:
            yield
        finally:
            self._is_resting = False

    def finish(self):
        dice = self._dice("finish")
        for flow in FOLLOWED:
            self._insist(self._put, dice, flow, self._frame(dice, LAST_SLOT))
        self.finished.set()

    def look_at_every_flow(self, dice):
        """Straight after a fault, before a writer can put Redis right."""
        for flow in reversed(self.ids):
            with contextlib.suppress(_NoAnswer):
                self._read_range(dice, flow, self._newest[flow] - 30, self._newest[flow] + 30)

    def write_fragile(self, dice, insist=True):
        """One new frame, and so one log entry, through the instance that folds least."""
        put = partial(self._put, instance=self._instances[-1])
        frame = self._frame(dice, next(self._fragile_slots))
        with contextlib.suppress(_NoAnswer):
            self._insist(put, dice, FRAGILE, frame) if insist else put(dice, FRAGILE, frame)

    def log_of_fragile(self):
        """An object's name begins with that of its flow's log."""
        flow = RemoteFlow(self._instances[-1], self.ids[FRAGILE])
        return origin_of(flow.segments()[0]["object_id"]).incarnation

    def last_objects_of_fragile(self, count):
        """Those of its newest frames, oldest first."""
        flow, stop = RemoteFlow(self._instances[-1], self.ids[FRAGILE]), self._newest[FRAGILE] + 1
        return [
            frame["object_id"] for frame in flow.listing(timerange=span((stop - count) * TICK, stop * TICK))
        ]

    def read_fragile(self, dice):
        """Its newest frame, from each instance."""
        for instance in self._instances:
            self._insist(self._get, dice, FRAGILE, self._newest[FRAGILE], instance)

    def all_say_damaged(self, dice):
        def says(instance):
            with contextlib.suppress(_NoAnswer):
                return self._get(dice, FRAGILE, self._newest[FRAGILE], instance) == "damaged"

        answers = [says(instance) for instance in self._instances]
        return all(answers)

    def read_everything(self):
        dice = self._dice("final")
        for flow in self.ids:
            self._insist(partial(self._read_range, final=True), dice, flow, 0, 2 * LAST_SLOT)

    def _pause(self, seconds):
        """True once the workers are to stop."""
        while not self.stopping.wait(seconds * self._slowness):
            if not self._is_resting:
                return False
        return True

    def _dice(self, name):
        return random.Random(f"{self._history.seed} {name}")

    @staticmethod
    def _frame(dice, slot):
        size = dice.choice([0, 30, 300, 1000]) if dice.random() > 0.001 else 1_200_000
        return Frame(slot * TICK, FRAME_START + dice.randbytes(8 + size), TICK)

    # The jobs

    def _stream(self, lane, dice):
        """Two of these take alternate stretches of one flow, so frames commit out of time order."""
        for batch in itertools.count(lane, 2):
            frames = [self._frame(dice, _BATCH * batch + n) for n in range(_BATCH)]
            self._insist(dice.choice([self._send, self._send, self._register]), dice, "bulk", frames)
            if self._pause(0.1):
                return

    def _contest(self, dice):
        for slot in itertools.count():
            # Racers at every third slot bring the same bytes.
            frame = self._frame(dice if slot % 3 else self._dice(f"same {slot}"), slot)
            try:
                self._race.wait(_PATIENCE)
            except threading.BrokenBarrierError:
                return
            self._insist(self._put, dice, "contested", frame)
            if self._pause(0.05):
                return self._race.abort()

    def _write_seldom(self, dice):
        for slot in itertools.count():
            self._insist(self._put, dice, "quiet", self._frame(dice, slot))
            if self._pause(0.5):
                return

    def _edit(self, dice):
        """Clips frames and deletes their origin, so that `gc` has objects both to take and to spare."""
        for first in itertools.count(0, 10):
            frames = [self._frame(dice, first + n) for n in range(10)]
            self._insist(dice.choice([self._send, self._register]), dice, "rushes", frames)
            if dice.random() < 0.6:
                self._insist(self._clip, dice, "clips", frames[3:7])
            start, stop = dice.choice([(0, 10), (0, 10), (2, 5)])
            self._insist(self._delete, dice, "rushes", first + start, first + stop)
            if self._pause(0.2):
                return

    def _read(self, dice):
        while not self._pause(0.04):
            flow, back = dice.choice(list(self.ids)), dice.choice([0, 0, dice.random()])
            slot = int(self._newest[flow] * (1 - back))
            with contextlib.suppress(_NoAnswer):
                if dice.random() < 0.5:
                    self._get(dice, flow, slot)
                else:
                    self._read_range(dice, flow, slot - 40, slot + 40)

    def _follow(self, flow, dice):
        seen, query, chances = [], {"follow": True, "timerange": "_"}, 20
        while chances > 0 and not (seen and seen[-1][0] == LAST_SLOT):
            pending, had, began = [], len(seen), time.monotonic()
            with contextlib.suppress(_NoAnswer), self._records(dice, flow, query) as records:
                for kind, value in records:
                    if kind == wire.FRAME:
                        pending.append(_sighting(value))
                    elif kind == wire.CURSOR:
                        seen += pending
                        query["cursor"], last, pending = value, pending[-1:], []
                        if dice.random() < 0.01 or (last and last[0][0] == LAST_SLOT):
                            break
                    elif kind == wire.HEARTBEAT and self.finished.is_set():
                        break
                    elif kind == wire.ERROR and value["status"] != 503:
                        refusal = Refusal(
                            "follow", value["status"], str(value), False, began, time.monotonic()
                        )
                        self._history.refusals.append(refusal)
            chances -= self.finished.is_set() and len(seen) == had
            time.sleep(0.05)
        self._history.follows.append(Follow(flow, seen))

    # Single tries

    def _insist(self, attempt, dice, *arguments):
        """Tries again until it has an answer, with dice of its own: retries do not change what comes next."""
        own, deadline = random.Random(dice.random()), time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            try:
                return attempt(own, *arguments)
            except _NoAnswer as failure:
                if failure.args and failure.args[0] not in (503, 400, 403, 408):
                    return None
                time.sleep(0.05)
        self._history.refusals.append(Refusal(f"{attempt} on {arguments[0]}", 0, "No answer came.", False))

    def _via(self, dice, flow, instance=None):
        return _Flow(instance or dice.choice(self._instances), self.ids[flow], self._http)

    def _answer(self, response, *statuses):
        if response.status_code not in statuses:
            request = f"{response.request.method} {response.request.url}"
            body, advised = response.read()[:400].decode(errors="replace"), "retry-after" in response.headers
            began, noisy = response.extensions["began"], response.extensions["noisy"]
            self._history.refusals.append(
                Refusal(request, response.status_code, body, advised, began, time.monotonic(), noisy)
            )
            raise _NoAnswer(response.status_code)
        return response

    @contextlib.contextmanager
    def _writing(self, flow, frames):
        """Yields the outcomes, for the try to fill in."""
        outcomes, began, ended = ["unknown"] * len(frames), time.monotonic(), None
        try:
            yield outcomes
        except httpx.TransportError as failure:
            ended = NEVER if isinstance(failure, httpx.TimeoutException) else None
            raise _NoAnswer from None
        finally:
            ended = ended or time.monotonic()
            self._history.writes += [
                Write(flow, *_sighting(frame), began, ended, outcome)
                for frame, outcome in zip(frames, outcomes, strict=True)
            ]
        self._newest[flow] = frames[-1].time // TICK

    def _put(self, dice, flow, frame, instance=None):
        with self._writing(flow, [frame]) as outcomes:
            response = self._via(dice, flow, instance).put(frame.time, frame.data)
            outcomes[0] = _PUT_OUTCOMES[self._answer(response, *_PUT_OUTCOMES).status_code]

    def _send(self, dice, flow, frames):
        with self._writing(flow, frames) as outcomes:
            reply = self._answer(self._via(dice, flow).stream(wire.encode(frames)), 200).json()
            failed = {wire.nanoseconds(each["timestamp"]) for each in reply["failed"]}
            outcome = "created" if not reply["repeated"] else "stored" if reply["written"] else "repeated"
            outcomes[:] = ["conflict" if frame.time in failed else outcome for frame in frames]

    def _register(self, dice, flow, frames):
        data, table = tabled(frames)
        with self._writing(flow, frames) as outcomes:
            asked, other = self._via(dice, flow), dice.choice(self._instances)
            upload = self._answer(
                asked.post("/uploads", {"size": len(data), "crc32c": [crc32c(data)]}), 201
            ).json()
            (part,) = upload["parts"]
            url = part["url"].replace(asked.service.url, other.url)
            self._answer(self._http.put(url, content=data, headers=part["headers"]), 200)
            segment = {"object_id": upload["object_id"], "frames": table}
            self._answer(self._via(dice, flow).post("/segments", segment), 201)
            outcomes[:] = ["stored"] * len(frames)

    def _clip(self, dice, flow, frames):
        asked = {"flow_id": self.ids["rushes"], "timerange": span(frames[0].time, frames[-1].time + TICK)}
        with self._writing(flow, frames) as outcomes:
            self._answer(self._via(dice, flow).post("/references", asked), 201)
            outcomes[:] = ["stored"] * len(frames)

    def _delete(self, dice, flow, first, stop):
        began, done = time.monotonic(), False
        try:
            self._answer(self._via(dice, flow).delete(span(first * TICK, stop * TICK)), 204)
            done = True
        except httpx.TransportError:
            raise _NoAnswer from None
        finally:
            self._history.deletes.append(Delete(flow, first, stop, began, time.monotonic(), done))

    def _get(self, dice, flow, slot, instance=None):
        began, frames = time.monotonic(), []
        try:
            response = self._via(dice, flow, instance).get(slot * TICK)
        except httpx.TransportError:
            raise _NoAnswer from None
        kind = response.json()["type"] if response.is_error else None
        if kind not in ("FrameNotFound", "Damaged"):
            headers = self._answer(response, 200).headers
            if not passes(headers["repr-digest"], response.content):
                raise _NoAnswer
            start, duration = (
                wire.nanoseconds(headers[f"frame-{name}"]) for name in ("timestamp", "duration")
            )
            frames = [_sighting(Frame(start, response.content, duration))]
        outcome = "damaged" if kind == "Damaged" else "whole"
        self._history.reads.append(Read(flow, slot, slot + 1, began, time.monotonic(), frames, outcome))
        return outcome

    def _read_range(self, dice, flow, first, stop, final=False):
        began, frames, outcome = time.monotonic(), [], "failed"
        try:
            with self._records(dice, flow, {"timerange": span(first * TICK, stop * TICK)}) as records:
                for kind, value in records:
                    if kind == wire.FRAME:
                        frames.append(_sighting(value))
                    elif kind == wire.END:
                        outcome = "whole"
                    elif kind == wire.ERROR and value["status"] != 503:
                        outcome = "damaged"
        finally:
            self._history.reads.append(
                Read(flow, first, stop, began, time.monotonic(), frames, outcome, final)
            )
        if outcome == "failed":
            raise _NoAnswer

    @contextlib.contextmanager
    def _records(self, dice, flow, query):
        try:
            with self._http.stream("GET", f"{self._via(dice, flow).url}/stream", params=query) as response:
                yield wire.records(self._answer(response, 200).iter_bytes())
        except (httpx.TransportError, wire.CutShort, wire.WrongCrc):
            raise _NoAnswer from None
