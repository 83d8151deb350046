"""One run: clients and faults together, then the loss of all but the store, then a read of everything."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil

from tests.faults.clients import Clients
from tests.faults.deployment import Deployment
from tests.faults.history import History
from tests.faults.mirror import destroy_primary, wait_for_mirror
from tests.faults.nemesis import Nemesis
from tests.faults.sabotage import PAGE, TABLE_ROOT
from tests.faults.wires import Wires

# Uploads expire in seconds, so that `gc` finds garbage within the run.
_SHORT_LIVES = {"FAULTS_DEADLINE_MARGIN": "2", "FRAMEWELL_URL_LIFETIME": "10"}
# Two instances fold every few commits, and into pages. The third keeps the defaults.
TINY_TAILS = [
    {"FRAMEWELL_TAIL_ENTRIES": entries, "FRAMEWELL_TAIL_SIZE": size, "FRAMEWELL_TAIL_IDLE": 0.4}
    | {"FRAMEWELL_INDEX_CACHE_SIZE": "1MiB"}
    for entries, size in [(2, 512), (5, 4096)]
]


def run(store, redis, seed, lanes, enough, breakage=(), without="", time_limit=200, mirror=None):
    """Runs until `enough(history)`.

    `breakage` is a rule under which every instance's store works. `without` names a defence that they lack.
    With a `mirror`, the store is destroyed too in the end, and everything is read from the mirror.
    """
    history, env = History(seed), _SHORT_LIVES | {"FAULTS_WITHOUT": without}
    with (
        Deployment(store, redis, 3, env, TINY_TAILS, mirror) as deployment,
        contextlib.closing(Wires(deployment.instances, deployment.bucket_url)) as wires,
    ):
        clients = Clients(deployment.instances, wires, history)
        nemesis = Nemesis(deployment, clients, wires, history)
        if mirror:
            wait_for_mirror(deployment, 1)
        faults = [partial(nemesis.run_lane, lane) for lane in lanes]
        drive(deployment, clients, history, faults, enough, time_limit, breakage)
    return history


def drive(deployment, clients, history, faults, enough, time_limit, breakage=()):
    """Each of `faults` is a function that runs beside the clients. The run also ends when one returns."""
    with _counting_folds(deployment, history), ThreadPoolExecutor(32) as pool:
        with contextlib.ExitStack() as broken:
            for instance in deployment.instances if breakage else ():
                broken.enter_context(instance.sabotage.applying(*breakage))
            followers = [pool.submit(job) for job in clients.followers()]
            jobs = [pool.submit(job) for job in clients.workers()]
            jobs += [pool.submit(job) for job in faults]
            try:
                deadline = time.monotonic() + time_limit
                while not enough(history) and time.monotonic() < deadline and not any(j.done() for j in jobs):
                    _note_memory(deployment, history)
                    time.sleep(0.5)
                clients.stopping.set()
                for job in jobs:
                    job.result()
                broken.close()
                clients.finish()
            finally:
                clients.stopping.set()
                clients.finished.set()
        for follower in followers:
            follower.result()
        deployment.lose_everything_but_the_store()
        clients.read_everything()
        _note_memory(deployment, history)
        if any(refusal.status == 500 and "Damaged" not in refusal.body for refusal in history.refusals):
            for instance in deployment.instances:
                print(instance.log[-20_000:])
        if deployment.mirror:
            destroy_primary(deployment, clients, history, pool)
            clients.read_everything()


@contextlib.contextmanager
def _counting_folds(deployment, history):
    with contextlib.ExitStack() as stack:

        def watch(*what):
            return [stack.enter_context(i.sabotage.applying("watch", *what)) for i in deployment.instances]

        roots, pages = watch(["create"], TABLE_ROOT), watch(["get"], PAGE)
        yield
    history.folds = len({key for hits in roots for key in hits.keys})
    history.pages_read = sum(len(hits.keys) for hits in pages)


def _note_memory(deployment, history):
    for instance in deployment.instances:
        with contextlib.suppress(psutil.Error):
            sizes = [worker.memory_info().rss for worker in instance.workers()]
            history.peak_memory = max([history.peak_memory, *sizes])
