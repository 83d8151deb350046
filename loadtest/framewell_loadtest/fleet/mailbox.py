"""Where the runner and the agents leave messages: a prefix in S3, or a folder.

A host has two objects there, each overwritten in turn: its order and its status. So nothing has to connect
to a host, and the fleet needs no way in.
"""

import time
from pathlib import Path
from typing import Protocol

import msgspec

from framewell_loadtest.fleet.experiment import Transfer
from framewell_loadtest.results import HostResult
from framewell_loadtest.rig import Bucket
from framewell_loadtest.steps import Step


class StartRedis(msgspec.Struct, frozen=True, tag=True):
    id: int
    port: int
    password: str


class StartService(msgspec.Struct, frozen=True, tag=True):
    id: int
    port: int
    store: str
    redis: str
    token: str


class RunStep(msgspec.Struct, frozen=True, tag=True):
    id: int
    step: Step
    url: str
    token: str
    transfer: Transfer
    direct: str
    """Where `via = "store"` puts its objects."""
    start_at: float | None = None
    """Filled in once every host is prepared."""


Order = StartRedis | StartService | RunStep


class Status(msgspec.Struct, frozen=True):
    """How far a host has got with an order. An agent that is alive rewrites it every few seconds."""

    order: int = 0
    url: str | None = None
    prepared: bool = False
    result: HostResult | None = None
    clock: float = 0


class _Objects(Protocol):
    def put(self, key: str, data: bytes) -> None: ...
    def get(self, key: str) -> bytes | None: ...


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, key: str, data: bytes) -> None:
        path = self._root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".part").write_bytes(data)
        path.with_suffix(".part").replace(path)

    def get(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None


class _Prefix:
    def __init__(self, bucket: Bucket) -> None:
        # boto3 would wait a minute on a dead connection, and a host that is silent for 90 s counts as dead.
        retries = {"mode": "standard", "total_max_attempts": 12}
        self._bucket, self._s3 = bucket, bucket.client(connect_timeout=3, read_timeout=8, retries=retries)

    def put(self, key: str, data: bytes) -> None:
        self._s3.put_object(Bucket=self._bucket.name, Key=f"{self._bucket.prefix}/{key}", Body=data)

    def get(self, key: str) -> bytes | None:
        try:
            reply = self._s3.get_object(Bucket=self._bucket.name, Key=f"{self._bucket.prefix}/{key}")
        except self._s3.exceptions.NoSuchKey:
            return None
        return bytes(reply["Body"].read())


def role_of(host: str) -> str:
    return host.partition("-")[0]


class Mailbox:
    """infra/terraform/roles.tf lets each role read only its own orders, and write only its own status."""

    def __init__(self, location: str) -> None:
        remote = location.startswith("s3://")
        self._objects: _Objects = _Prefix(Bucket.at(location)) if remote else _Folder(Path(location))
        self.poll_seconds = 0.5 if remote else 0.05

    def give(self, host: str, order: Order) -> None:
        self._objects.put(f"orders/{role_of(host)}/{host}", msgspec.json.encode(order))

    def order(self, host: str) -> Order | None:
        data = self._objects.get(f"orders/{role_of(host)}/{host}")
        order: Order | None = msgspec.json.decode(data, type=Order) if data else None
        return order

    def post(self, host: str, status: Status) -> None:
        stamped = msgspec.structs.replace(status, clock=time.time())
        self._objects.put(f"hosts/{host}/status", msgspec.json.encode(stamped))

    def status(self, host: str) -> Status | None:
        data = self._objects.get(f"hosts/{host}/status")
        return msgspec.json.decode(data, type=Status) if data else None

    def log(self, host: str) -> str | None:
        """What a host printed. The start-up script leaves it here as the host ends."""
        data = self._objects.get(f"hosts/{host}/log")
        return None if data is None else data.decode(errors="replace")
