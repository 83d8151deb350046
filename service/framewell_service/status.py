"""What `GET /status` answers. Dates are ISO 8601, in UTC."""

import msgspec


class GcRun(msgspec.Struct):
    finished: str
    full: bool
    objects: int
    bytes: int
    skipped_logs: int


class GcStatus(msgspec.Struct):
    last: GcRun | None
    last_full: GcRun | None
    reclaimable_bytes: int
    """Of the removed frames that it has yet to collect. Clips and snapshots may keep some of them."""
    held: str | None
    """Why `gc` deletes nothing, until an operator confirms a repair."""


class ScrubRun(msgspec.Struct):
    finished: str
    quick: bool
    flows: int
    objects: int
    bytes: int
    faults: int
    first_faults: list[str]


class DamagedFlow(msgspec.Struct):
    id: str
    label: str | None
    fault: str


class MirrorLag(msgspec.Struct):
    url: str
    lag_seconds: float | None
    """None until the first copy has finished."""
    faults: int
    error: str | None


class RedisRoom(msgspec.Struct):
    """Of the primary that has the least room."""

    used_bytes: int
    limit_bytes: int | None
    free_bytes: int | None


class Status(msgspec.Struct):
    flows: int
    frames: int
    bytes: int
    uncounted_flows: int
    """Those that are in `frames` and `bytes` only as they were when they were last idle."""
    snapshots: int
    gc: GcStatus | None
    scrub: ScrubRun | None
    damaged_flows: list[DamagedFlow]
    mirror: MirrorLag | None
    redis: RedisRoom | None
    classes: list[str] | None = None
    """The token's. With any, the status is of its flows alone, and says nothing of the store's upkeep."""
