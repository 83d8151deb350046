"""Faults in which the store itself loses something, each followed by an operator's way back."""

import contextlib
import itertools
import shutil
import signal
import time
from pathlib import Path

from framewell_service.keys import object_key, parts_of, spread
from tests.faults.clients import FRAGILE
from tests.faults.history import Loss
from tests.faults.mirror import let_mirror_catch_up
from tests.servers import wait_until
from tests.store import raw

_LATEST_LANDING = 1
"""Seconds for which a commit of an earlier fault may still be on its way to the store."""


@contextlib.contextmanager
def _unmounted(folder):
    """A disk leaves the bare folder that it was mounted on, and hides what that holds when it comes back."""
    disk = folder.rename(folder.with_name(f"{folder.name}-unmounted"))
    try:
        folder.mkdir(exist_ok=True)
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        disk.rename(folder)


class Losses:
    """`alone` holds the other lanes back. With their help, a loss could be left with no witness."""

    def __init__(self, deployment, clients, history, alone, flush_redis):
        self._deployment = deployment
        self._clients = clients
        self._history = history
        self._alone = alone
        self._flush_redis = flush_redis

    def lose_newest_entries(self, dice):
        """Redis is the witness, and its copies are the way back."""
        return self._lose(dice, slice(-dice.randint(1, 2), None), keep_redis=True)

    def lose_middle_entry(self, dice):
        """Redis is emptied too. The later entries are the witness, and a backup is the way back."""
        at = dice.randint(1, 2)
        return self._lose(dice, slice(at, at + 1), keep_redis=False)

    def vanish_disk(self, dice):
        refused = len(self._history.refusals)
        with self._alone(), _unmounted(Path(self._deployment.store.url)):
            self._clients.look_at_every_flow(dice)
            time.sleep(dice.uniform(0.5, 1.5))
        return any("disk" in refusal.body for refusal in self._history.refusals[refused:])

    def vanish_mirror(self, dice):
        with _unmounted(Path(self._deployment.mirror.url)):
            time.sleep(dice.uniform(1, 2))
        return True

    def rot_both_copies(self, dice):
        """A bit flips in objects and in a log entry of each copy. The other copy is the way back."""
        deployment, clients = self._deployment, self._clients
        store, mirror, sound = deployment.store, deployment.mirror, {}

        def rot(place, key):
            sound[key] = raw.read(place, key)
            rotten = bytearray(sound[key])
            # Before an entry's last four bytes come the bits that pad its compressed form, and mean nothing.
            rotten[-dice.randint(1, 4)] ^= 1 << dice.randrange(8)
            raw.write(place, key, bytes(rotten))

        with self._alone():
            time.sleep(_LATEST_LANDING)
            log, positions = self._write_four_entries(dice)
            *objects, newest = map(object_key, clients.last_objects_of_fragile(3))
            entries = [spread(f"log.{log}.{position}") for position in dice.sample(positions[-2:], 2)]
            let_mirror_catch_up(deployment, clients)
            # Before the loss begins, since a rotten object may stop no read.
            rot(store, newest)
            clients.read_fragile(dice)
            self._history.losses.append(loss := Loss(FRAGILE, log, time.monotonic()))
            for place, key in zip([store, mirror] * 2, objects + entries, strict=True):
                rot(place, key)
            self._repair("--mirror", mirror.url)
            loss.ended = time.monotonic()
            for place, key in itertools.product([store, mirror], sound):
                assert raw.read(place, key) == sound[key], f"{key} was not mended in {place.url}"
        return True

    def _lose(self, dice, which, keep_redis):
        deployment, clients = self._deployment, self._clients
        with self._alone():
            time.sleep(_LATEST_LANDING)
            log, positions = self._write_four_entries(dice)
            keys = [spread(f"log.{log}.{position}") for position in positions[which]]
            backup = {key: deployment.stored(key) for key in keys}
            self._history.losses.append(loss := Loss(FRAGILE, log, time.monotonic()))
            for key in keys:
                deployment.with_store(lambda store, key=key: store.delete(key))
            if not keep_redis:
                self._flush_redis()
            # It goes unnoticed if a root holds the entries already.
            if noticed := self._is_noticed(dice):
                clients.write_fragile(dice, insist=False)
            is_rescued = noticed and keep_redis and self._is_rescued(log, positions[which])
            if not is_rescued:
                for key in keys:
                    deployment.with_store(lambda store, key=key: store.put(key, backup[key]))
        self._repair()
        loss.ended = time.monotonic()
        return is_rescued if keep_redis else noticed

    def _write_four_entries(self, dice):
        for _ in range(4):
            self._clients.write_fragile(dice)
        log = self._clients.log_of_fragile()
        last = max(int(parts_of(key)[2]) for key in self._deployment.keys(f".log.{log}."))
        return log, range(last - 3, last + 1)

    def _is_noticed(self, dice):
        with contextlib.suppress(TimeoutError):
            return wait_until(lambda: self._clients.all_say_damaged(dice), timeout=3)
        return False

    def _is_rescued(self, log, positions):
        """An instance may still be saving Redis's copies, and another lane could kill it or empty Redis."""
        keys = [spread(f"rescued.{log}.{position}") for position in positions]
        with contextlib.suppress(TimeoutError):
            return wait_until(lambda: all(map(self._deployment.stored, keys)), timeout=10)
        return False

    def _repair(self, *options):
        """Another lane's rule for `gc` may kill it part-way, and it is then run again."""
        flow, status = self._clients.ids[FRAGILE], -signal.SIGKILL
        while status == -signal.SIGKILL:
            process = self._deployment.begin_upkeep("scrub", "--repair", "--flow", flow, *options)
            status = process.popen.wait(300)
        assert status == 0, process.log
