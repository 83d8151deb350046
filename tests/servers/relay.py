"""A TCP relay in front of a real server, which loses, delays or alters what a test tells it to."""

import contextlib
import random
import re
import socket
import threading
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit


@dataclass
class Fault:
    """For the next `times` requests whose first line holds `request`, after `after` bytes of the reply."""

    request: bytes
    action: str
    after: int = 0
    times: int = 1
    reply: bytes = b""
    marker: bytes = b""
    """For a flip: `after` counts from its end, in the request or in the reply."""


class Flip:
    """Changes one bit, `after` bytes past the first `marker` in a message, however that is cut up."""

    def __init__(self, marker, after, on_flip, bit=1):
        self._marker, self._after, self._on_flip, self._bit = marker, after, on_flip, bit
        self._tail = b""

    def apply(self, data):
        if self._marker:
            seen = self._tail + data
            if (at := seen.find(self._marker)) < 0:
                self._tail = seen[-len(self._marker) :]
                return data
            self._after += at + len(self._marker) - len(self._tail)
            self._marker = b""
        at, self._after = self._after, self._after - len(data)
        if 0 <= at < len(data) and self._on_flip():
            return data[:at] + bytes([data[at] ^ self._bit]) + data[at + 1 :]
        return data


class Relay:
    def __init__(self, url):
        self.upstream = url
        self.requests = []
        self.connections = 0
        self.flips = 0
        self._every = None
        self._faults = []
        self._sockets = []
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, request, after=0, times=1):
        return self._add(Fault(request.encode(), "cut", after, times))

    def stall(self, request, after=0, times=1):
        return self._add(Fault(request.encode(), "stall", after, times))

    def corrupt(self, request, after, times=1):
        return self._add(Fault(request.encode(), "corrupt", after, times))

    def flip(self, request, marker, after=0, times=1):
        """Flips a bit in `times` requests that have `marker`, on their way to the server."""
        return self._add(Fault(request.encode(), "flip", after, times, marker=marker))

    def flip_reply(self, request, marker, after=0, times=1):
        return self._add(Fault(request.encode(), "flip reply", after, times, marker=marker))

    def flip_every(self, nth, seed=0):
        """Flips any bit of every `nth` request's body. If it has none, it flips a digit of its URL."""
        self._every = nth, random.Random(seed)

    def cut_request(self, request, times=1):
        """The server gets only the start of the request."""
        return self._add(Fault(request.encode(), "cut request", 0, times))

    def answer(self, request, status, body="", times=1):
        head = f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
        return self._add(Fault(request.encode(), "answer", 0, times, (head + body).encode()))

    def count(self, request):
        return sum(request.encode() in line for line in self.requests)

    def reset(self):
        self.requests, self._faults, self.flips, self._every = [], [], 0, None

    def drop_connections(self):
        sockets, self._sockets = self._sockets, []
        _close(*sockets)

    def close(self):
        _close(self._listener)
        self.drop_connections()

    def _add(self, fault):
        self._faults.append(fault)
        return fault

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._carry_requests, args=(near,), daemon=True).start()

    def _fault_for(self, line):
        with self._lock:
            self.requests.append(line)
            for fault in self._faults:
                if fault.times and fault.request in line and not fault.marker:
                    fault.times -= 1
                    return fault
        return None

    def _flips_for(self, head, action):
        def spend(fault=None):
            with self._lock:
                if fault and not fault.times:
                    return False
                if fault:
                    fault.times -= 1
                self.flips += 1
                return True

        line = head.partition(b"\r\n")[0]
        faults = [fault for fault in self._faults if fault.action == action and fault.request in line]
        flips = [Flip(fault.marker, fault.after, partial(spend, fault)) for fault in faults if fault.times]
        if action == "flip" and self._every and len(self.requests) % self._every[0] == 0:
            dice = self._every[1]
            if length := re.search(rb"(?i)\ncontent-length: ([1-9][0-9]*)", head.partition(b"\r\n\r\n")[0]):
                flips.append(Flip(b"\r\n\r\n", dice.randrange(int(length[1])), spend, 1 << dice.randrange(8)))
            elif digits := [found.start() for found in re.finditer(rb"[0-9]", line.rpartition(b" ")[0])]:
                flips.append(Flip(b"", dice.choice(digits), spend))
        return flips

    def _carry_requests(self, near):
        far = socket.socket()
        self._sockets += near, far
        state = {"fault": None, "sent": 0, "flip": [], "flip reply": []}
        with contextlib.suppress(OSError):
            far.connect(("127.0.0.1", urlsplit(self.upstream).port))
            for end in near, far:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._carry_replies, args=(far, near, state), daemon=True).start()
            while data := near.recv(1 << 18):
                if data.startswith((b"GET /", b"PUT /", b"POST /", b"DELETE /", b"HEAD /")):
                    state.update(fault=self._fault_for(data.partition(b"\r\n")[0]), sent=0)
                    state.update({way: self._flips_for(data, way) for way in ("flip", "flip reply")})
                    if state["fault"] and state["fault"].action == "answer":
                        near.sendall(state["fault"].reply)
                for flip in state["flip"]:
                    data = flip.apply(data)
                action = state["fault"] and state["fault"].action
                if action == "cut request":
                    far.sendall(data[:-1])
                    break
                if action != "answer":
                    far.sendall(data)
        _close(near, far)

    @staticmethod
    def _carry_replies(far, near, state):
        with contextlib.suppress(OSError):
            while data := far.recv(1 << 18):
                for flip in state["flip reply"]:
                    data = flip.apply(data)
                fault = state["fault"]
                at = fault.after - state["sent"] if fault else -1
                state["sent"] += len(data)
                if not 0 <= at < len(data):
                    near.sendall(data)
                elif fault.action == "corrupt":
                    near.sendall(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
                else:
                    near.sendall(data[:at])
                    if fault.action == "stall":
                        return
                    break
        _close(near, far)


def _close(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
