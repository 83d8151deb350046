"""The faults. Those of one lane take turns, in an order dealt by the seed; the lanes overlap."""

import contextlib
import random
import re
import signal
import threading
import time

import psutil
import redis

from tests.faults.losses import Losses
from tests.faults.mirror import copiers
from tests.faults.sabotage import LOG_ENTRY, PAGE, READS, TABLE_ROOT, WRITES
from tests.servers import wait_until

GC_GRACE = 6

_BUCKET_FLIPS = ["flip client to bucket", "flip to bucket", "flip from bucket"]
LANES = {
    "instances": ["kill worker", "kill instance", "die after commit", "die before commit", "stalled commits"],
    "redis": ["empty redis", "restore snapshot", "evict keys", "roll keys back", "fail over"],
    "store": ["slow store", "failing store", "lost replies", "late commits", "false conflicts"],
    "folds": ["die before root", "die after root", "lost fold replies", "late roots", "stalled fold"],
    "upkeep": ["gc", "gc killed"],
    "wires": ["flip to service", "flip from service", *_BUCKET_FLIPS],
    "losses": ["lose newest entries", "lose middle entry", "vanish disk"],
}
_ONLY_ON = {"vanish disk": "folder"} | dict.fromkeys(_BUCKET_FLIPS, "s3")


WITH_A_MIRROR = {
    "instances": ["kill copier"],
    "losses": ["rot both copies", "vanish mirror"],
}


def lanes_for(store, has_mirror=False):
    lanes = [faults + (WITH_A_MIRROR.get(name, []) if has_mirror else []) for name, faults in LANES.items()]
    return [[each for each in lane if _ONLY_ON.get(each, store.kind) == store.kind] for lane in lanes]


def _positions(server):
    return {key: int(server.client.hget(key, "position") or 0) for key in server.client.keys("*:tail")}


class Nemesis:
    """A fault is a method, and counts only if it returns true: it may have met no request."""

    def __init__(self, deployment, clients, wires, history):
        self._deployment = deployment
        self._redis = deployment.redis
        self._clients = clients
        self._wires = wires
        self._history = history
        self._losses = Losses(
            deployment, clients, history, self._alone, lambda: self._on_primary(lambda server: server.flush())
        )
        self._turnstile = threading.Condition()
        self._striking = 0
        self._is_held = False

    def run_lane(self, faults):
        dice = random.Random(f"{self._history.seed} {faults}")
        while True:
            for fault in dice.sample(faults, len(faults)):
                own = random.Random(dice.random())
                if self._clients.stopping.wait(own.uniform(0.2, 0.8)):
                    return
                began = time.monotonic()
                if self._strike(fault.replace(" ", "_"), own):
                    self._history.faults.append((began, fault))

    def _strike(self, name, dice):
        if loss := getattr(self._losses, name, None):
            return loss(dice)
        with self._turnstile:
            self._turnstile.wait_for(lambda: not self._is_held)
            self._striking += 1
        try:
            return getattr(self, name)(dice)
        finally:
            with self._turnstile:
                self._striking -= 1
                self._turnstile.notify_all()

    @contextlib.contextmanager
    def _alone(self):
        """Waits for the other lanes' faults to end, and lets none begin."""
        with self._turnstile:
            self._is_held = True
            self._turnstile.wait_for(lambda: not self._striking)
        try:
            for instance in self._deployment.instances:
                instance.wait_until_ready()
            yield
        finally:
            with self._turnstile:
                self._is_held = False
                self._turnstile.notify_all()

    # Instances

    def kill_worker(self, dice):
        workers = dice.choice(self._deployment.instances).workers()
        for worker in workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        return bool(workers)

    def kill_instance(self, dice):
        # It refuses to start while another lane has its store or Redis down.
        return wait_until(dice.choice(self._deployment.instances).restart, "a start", 200, RuntimeError)

    def kill_copier(self, dice):
        for copier in (found := copiers(self._deployment)):
            with contextlib.suppress(psutil.NoSuchProcess):
                copier.kill()
        return bool(found)

    def die_after_commit(self, dice):
        return self._sabotage(dice, 1, "die_after", ["create"], LOG_ENTRY, times=1)

    def die_before_commit(self, dice):
        return self._sabotage(dice, 1, "die_before", ["create"], LOG_ENTRY, times=1)

    def stalled_commits(self, dice):
        """For longer than the turn that an instance takes in Redis, so that only the store orders writers."""
        return self._sabotage(dice, 1, "hold_request", ["create"], LOG_ENTRY, longer=1.3)

    # Folds

    def die_before_root(self, dice):
        """The fold's pages are written, and nothing names them."""
        return self._strike_once("die_before", ["create"], TABLE_ROOT)

    def die_after_root(self, dice):
        """Neither Redis nor the log's hint has heard of the root."""
        return self._strike_once("die_after", ["create"], TABLE_ROOT)

    def lost_fold_replies(self, dice):
        return self._sabotage(dice, 3, "lose_reply", WRITES, f"{TABLE_ROOT}|{PAGE}", chance=0.5)

    def late_roots(self, dice):
        return self._sabotage(dice, 3, "land_late", ["create"], TABLE_ROOT, seconds=2 * dice.random())

    def stalled_fold(self, dice):
        """Between its pages and its root, for a whole run of `gc`."""
        with self._deployment.instances[0].sabotage.applying("hold_request", ["create"], TABLE_ROOT) as hits:
            self.gc(dice)
        return bool(hits.keys)

    def _strike_once(self, *rule):
        """On the instance that folds most."""
        sabotage = self._deployment.instances[0].sabotage
        with sabotage.applying(*rule, times=1) as hits, contextlib.suppress(TimeoutError):
            wait_until(lambda: hits.keys, timeout=3)
        return bool(hits.keys)

    # Redis

    def empty_redis(self, dice):
        return self._upset(dice, lambda server: server.flush())

    def evict_keys(self, dice):
        def evict(server):
            keys = sorted(server.client.keys())
            server.client.delete("", *dice.sample(keys, len(keys) // 2))

        return self._upset(dice, evict)

    def restore_snapshot(self, dice):
        snapshot = self._on_primary(lambda server: server.snapshot())
        time.sleep(dice.uniform(0.6, 1.2))
        return self._upset(dice, lambda server: server.restore(snapshot))

    def roll_keys_back(self, dice):
        """Old contents, with no connection lost to give the change away."""
        old = self._on_primary(
            lambda server: {key: server.client.dump(key) for key in server.client.keys("*:tail")}
        )
        time.sleep(dice.uniform(0.6, 1.2))

        def roll_back(server):
            for key in filter(old.get, old):
                server.client.restore(key, 0, old[key], replace=True)

        return self._upset(dice, roll_back)

    def fail_over(self, dice):
        self._redis.failover()
        self._clients.look_at_every_flow(dice)
        return True

    def _upset(self, dice, action):
        """Counts only if Redis is left knowing less of some log."""
        before = self._on_primary(_positions)
        self._on_primary(action)
        after = self._on_primary(_positions)
        self._clients.look_at_every_flow(dice)
        return any(after.get(key, 0) < position for key, position in before.items())

    def _on_primary(self, action):
        def attempt():
            server = getattr(self._redis, "primary", self._redis)
            return server.is_primary and [action(server)]

        return wait_until(attempt, "a primary", ignoring=redis.RedisError)[0]

    # The store

    def slow_store(self, dice):
        return self._sabotage(dice, 2, "slow", seconds=dice.uniform(0.05, 1.5), chance=0.3)

    def failing_store(self, dice):
        return self._sabotage(dice, 2, "fail", dice.choice([READS, WRITES]), chance=dice.choice([0.3, 1]))

    def lost_replies(self, dice):
        return self._sabotage(dice, 3, "lose_reply", WRITES, chance=0.5)

    def late_commits(self, dice):
        return self._sabotage(dice, 3, "land_late", ["create"], LOG_ENTRY, chance=0.7, seconds=dice.random())

    def false_conflicts(self, dice):
        action = dice.choice(["conflict_with_nobody", "conflict_with_itself"])
        return self._sabotage(dice, 3, action, ["create"], LOG_ENTRY, chance=0.7)

    def _sabotage(self, dice, instances, *rule, longer=0, **options):
        with contextlib.ExitStack() as stack:
            hits = [
                stack.enter_context(instance.sabotage.applying(*rule, **options, seed=dice.getrandbits(32)))
                for instance in dice.sample(self._deployment.instances, instances)
            ]
            time.sleep(longer + dice.uniform(0.4, 0.9))
        return any(each.keys for each in hits)

    # Wires

    def flip_to_service(self, dice):
        return self._flip(dice, self._wires.to_instances, "flip")

    def flip_from_service(self, dice):
        return self._flip(dice, self._wires.to_instances, "flip reply")

    def flip_client_to_bucket(self, dice):
        return self._flip(dice, self._wires.to_bucket, "flip")

    def flip_to_bucket(self, dice):
        return self._flip(dice, [self._deployment.to_bucket], "flip")

    def flip_from_bucket(self, dice):
        return self._flip(dice, [self._deployment.to_bucket], "flip reply")

    def _flip(self, dice, relays, way):
        with contextlib.ExitStack() as stack:
            for relay in relays:
                stack.enter_context(relay.flipping(way, random.Random(dice.random())))
            time.sleep(dice.uniform(1, 2))
            # Clients upload to the bucket only now and then.
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: any(relay.flips for relay in relays), timeout=8)
        return any(relay.flips for relay in relays)

    # Upkeep

    def gc(self, dice):
        began, process = time.monotonic(), self._deployment.begin_upkeep("gc", "--grace", GC_GRACE)
        if process.popen.wait(300) == -signal.SIGKILL:
            return False  # It met the rule that another lane had set for its own `gc`.
        if any(loss.ended > began and loss.log in process.log for loss in self._history.losses):
            return True  # It names the damaged flow, and leaves it alone.
        assert process.popen.returncode == 0, process.log
        objects, log_files = re.search(r"([\d,]+) objects? .* ([\d,]+) old log", process.log).groups()
        self._history.objects_reclaimed += int(objects.replace(",", ""))
        self._history.log_files_reclaimed += int(log_files.replace(",", ""))
        return True

    def gc_killed(self, dice):
        sabotage = self._deployment.upkeep_sabotage
        with sabotage.applying("die_after", WRITES, chance=0.3, seed=dice.getrandbits(32)) as hits:
            self._deployment.begin_upkeep("gc", "--grace", GC_GRACE).popen.wait(300)
        return bool(hits.keys)
