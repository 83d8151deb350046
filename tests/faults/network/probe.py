"""`probe.py NAME=URL...`: writes, reads and follows a flow at each URL with the Python SDK, until killed.

It prints `NAME ACTIVITY BEGAN ENDED` for each success, and exits on any error or wrong frame. A followed
frame began when its write did. clients/js/test/probe.js does the same.
"""

import itertools
import os
import sys
import threading
import time
import traceback

from framewell import Client

PAUSE = 0.5


def content(number):
    return f"{number:10}".encode() * 8000


class Probe:
    def __init__(self, name, url):
        # A writer's upload URLs lead to the balancer, so at an instance there are only puts.
        self._name, self._is_at_instance = name, name.startswith("instance")
        transfer = "proxy" if self._is_at_instance else "auto"
        # Only the patience is not the default: an outage may be longer than that.
        self._flow = Client(url, transfer=transfer, retry_for=300).create_flow(rate="25")
        self._writes_began = [time.time()]
        self._flow.put(self._flow.timestamp_of(0), content(0))
        self._newest = 0

    def write(self):
        for number in itertools.count(1):
            self._writes_began.append(began := time.time())
            if number % 2 and not self._is_at_instance:
                with self._flow.writer() as writer:
                    writer.write(self._flow.timestamp_of(number), content(number))
            else:
                self._flow.put(self._flow.timestamp_of(number), content(number))
            self._newest = number
            self._note("write", began)
            time.sleep(PAUSE)

    def read(self):
        for turn in itertools.count():
            began, number = time.time(), self._newest
            timestamp = self._flow.timestamp_of(number)
            [frame] = [self._flow.get(timestamp)] if turn % 2 else self._flow.read(f"[{timestamp}]")
            assert frame.data == content(number), number
            self._note("read", began)
            time.sleep(PAUSE)

    def follow(self):
        for number, frame in enumerate(self._flow.follow("_")):
            assert frame.data == content(number), number
            self._note("follow", self._writes_began[number])

    def _note(self, activity, began):
        os.write(1, f"{self._name} {activity} {began} {time.time()}\n".encode())


def _run_or_exit(job):
    try:
        job()
    except Exception:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    for name, _, url in (word.partition("=") for word in sys.argv[1:]):
        probe = Probe(name, url)
        for job in (probe.write, probe.read, probe.follow):
            threading.Thread(target=_run_or_exit, args=[job]).start()
    threading.Event().wait()
