"""One ingest from start to end, of a file or of a live feed."""

import contextlib
import hashlib
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from framewell import (
    Client,
    Conflict,
    Flow,
    FlowNotFound,
    FlowSummary,
    FramewellError,
    Timestamp,
    Unavailable,
)
from framewell.files.original import checked, read_original
from framewell.media.ingest import batch
from framewell.media.ingest.backlog import Backlog
from framewell.media.ingest.demux import Demuxer
from framewell.media.ingest.destination import Destination
from framewell.media.ingest.live_clock import LiveClock
from framewell.media.ingest.original import Splitter
from framewell.media.ingest.pipe import Pipe
from framewell.media.ingest.plan import Delivery, Plan
from framewell.model.projects import ID_TAKEN, next_id
from framewell.model.words import counted


@dataclass(frozen=True)
class KeptOriginal:
    xxh64: str
    is_second_copy: bool
    """Its frames were rewritten on the way in, so it shares few bytes with the tracks."""
    summary: str
    """A line of text."""


@dataclass(frozen=True)
class Ingested:
    flow: Flow | None
    """The one to export: the multi flow, if there are several tracks. None after a dry run."""
    tracks: list[str]
    """A line of text about each track."""
    problems: list[str]
    """A message for each part of the input that could not be stored."""
    original: KeptOriginal | None = None
    _summaries: Mapping[Flow, FlowSummary] = field(default_factory=dict, repr=False)
    """Those that the service has already given."""


def _ignore(_: object) -> None:
    pass


def ingest_media(
    client: Client,
    path: str | os.PathLike[str] | None,
    *,
    rate: Fraction | None = None,
    start: Timestamp | None = None,
    label: str | None = None,
    dry_run: bool = False,
    verify: bool = False,
    tags: Mapping[str, str] = {},
    original: bool = True,
    progress: Callable[[int], object] = _ignore,
    note: Callable[[str], object] = _ignore,
) -> Ingested:
    """Store a file, or with no path, standard input. Raises ValueError if it has nothing to store.

    With `original`, a file can later be exported byte for byte.
    """
    file = None if path is None else Path(path)
    job = Job(client, rate, start, label, tags, dry_run, progress, note)
    if file and file.is_file():
        return job.store_file(file, original=original, verify=verify)
    if verify and (file is None or file.exists()):
        raise ValueError("A pipe cannot be read twice. Leave out --verify.")
    if file:
        with file.open("rb", buffering=0) as fifo:
            return job.record(Pipe(fifo.fileno()), str(file))
    if sys.stdin.isatty():
        raise ValueError(
            "Standard input is a terminal. Pipe a feed in: ffmpeg … -f mpegts - | framewell ingest -"
        )
    return job.record(Pipe(sys.stdin.fileno()), "Standard input")


@dataclass(frozen=True)
class Job:
    client: Client
    rate: Fraction | None
    start: Timestamp | None
    label: str | None
    tags: Mapping[str, Any]
    dry_run: bool
    progress: Callable[[int], object]
    note: Callable[[str], object]
    batches: batch.Batches = field(default_factory=batch.Batches)
    """Jobs that run side by side may share it."""

    def store_file(
        self, path: Path, *, original: bool, verify: bool = False, id: str | None = None
    ) -> Ingested:
        label = self.label or path.stem.encode(errors="replace").decode()
        # The flow's id is a hash of the arguments, so a repeated command resumes the same flows.
        # Changing what is hashed would make an ingest begun by an earlier release store the file twice.
        facts = path.stat()
        identity = "\0".join(
            map(str, (path.resolve(), facts.st_size, facts.st_mtime_ns, self.rate, self.start, label))
        )
        id = id or str(uuid.UUID(bytes=hashlib.sha256(os.fsencode(identity)).digest()[:16], version=4))
        while True:
            try:
                return self._store_as(id, path, facts, label, original=original, verify=verify)
            except Conflict as error:
                if error.type != ID_TAKEN:
                    raise
                id = next_id(id)

    def _store_as(
        self, id: str, path: Path, facts: os.stat_result, label: str, *, original: bool, verify: bool
    ) -> Ingested:
        destination = Destination(self.client, {id: self.tags})
        is_short = facts.st_size <= batch.LARGEST_FILE
        is_batch = is_short and not self.dry_run and self.client._service.options.transfer != "direct"
        with contextlib.ExitStack() as opened:
            with batch.turn_to_split(path) if is_batch else contextlib.nullcontext():
                demuxer = Demuxer(path, str(path), self.rate, self.note, is_only_copy=not original)
                opened.enter_context(demuxer.container)
                file = opened.enter_context(path.open("rb", buffering=0))
                plan = Plan(demuxer, id, label, self.start, by_clock=False)
                splitter = Splitter(path, file, id) if original else None
                deliveries: Iterable[Delivery] = plan.deliveries(self.progress)
                if splitter:
                    for track in () if is_short else demuxer.tracks.values():
                        track.on_sample = splitter.prove
                    deliveries = _with_original(deliveries, splitter, path, facts, demuxer.problems)
                whole = list(deliveries) if is_batch else []
            summaries = (
                batch.store_batch(self.client, self.batches, whole, {id: self.tags}) if whole else None
            )
            if summaries:
                destination.flows = {flow.id: flow for flow in summaries}
            else:
                self._write(whole or deliveries, destination)
            result = replace(self._result(plan, demuxer, destination), _summaries=summaries or {})
        if splitter and splitter.xxh64:
            result = replace(
                result, original=KeptOriginal(splitter.xxh64, splitter.is_second_copy, splitter.summary())
            )
        if destination.already_stored:
            self.note(f"Resumed: {destination.already_stored} frames were already stored.")
        if verify and not self.dry_run:
            again = Demuxer(path, str(path), self.rate, _ignore)
            with again.container:
                for delivery in Plan(again, id, label, self.start, by_clock=False).deliveries(_ignore):
                    destination.verify(delivery)
            if result.original:
                chunks = read_original(self.client._service, id, facts.st_size)
                for _ in checked(chunks, result.original.xxh64, str(path)):
                    pass
            result.tracks.append(
                "Not verified: what was stored reads back right, but the tracks are not all of the file."
                if result.problems
                else "Verified: every frame reads back the same as in the file."
            )
        return result

    def _write(self, deliveries: Iterable[Delivery], destination: Destination) -> None:
        try:
            for delivery in deliveries:
                if not self.dry_run:
                    destination.write(delivery)
            destination.flush()
        except BaseException as error:
            if not _is_outage(error):
                with contextlib.suppress(FramewellError):
                    destination.flush()
                destination.remove_empty()
            destination.abandon()
            raise
        destination.remove_empty()

    def record(self, pipe: Pipe, name: str) -> Ingested:
        id = str(uuid.uuid4())
        if not self.dry_run:
            with contextlib.suppress(FlowNotFound):
                self.client.flow(id)  # a wrong address or token should fail now, not be taken for an outage
        destination = Destination(self.client, {id: self.tags})
        with pipe.stopping_on_signals():
            clock = LiveClock(lambda text: self.note(f"{name}: {text}")) if self.start is None else None
            demuxer = Demuxer(pipe, name, self.rate, self.note, clock, is_only_copy=True)
            label = self.label or f"recording {id[:8]}"
            plan = Plan(demuxer, id, label, self.start, by_clock=self.start is None)
            backlog = Backlog(destination, self.note, lambda: self.note(f"Recording to flow {id} ({label})."))
            try:
                try:
                    for delivery in plan.deliveries(self.progress):
                        if not self.dry_run:
                            backlog.add(delivery)
                        if backlog.failure:
                            break
                finally:
                    pipe.stop()
                    backlog.finish()
            except KeyboardInterrupt as interrupt:
                backlog.failure = interrupt
        if backlog.failure:
            destination.abandon()
            if not isinstance(backlog.failure, KeyboardInterrupt) and not _is_outage(backlog.failure):
                destination.remove_empty()
            raise FramewellError(
                f"The recording to flow {id} stopped, and up to {backlog.unstored + backlog.dropped} frames "
                f"that had arrived were not stored. {backlog.failure}".strip()
            ) from backlog.failure
        if backlog.dropped:
            demuxer.problems.append(
                f"Dropped {counted(backlog.dropped, 'frame')} that the service did not take in time."
            )
        destination.remove_empty()
        with demuxer.container:
            return self._result(plan, demuxer, destination)

    def _result(self, plan: Plan, demuxer: Demuxer, destination: Destination) -> Ingested:
        tracks = plan.summary()
        if not tracks:
            reasons = [problem.removesuffix(" What was whole is kept.") for problem in demuxer.problems]
            raise ValueError(
                "\n".join([*reasons, f"{demuxer.name} has no frame that can be kept. Nothing was stored."])
            )
        return Ingested(destination.flows.get(plan.id), tracks, demuxer.problems)


def _with_original(
    deliveries: Iterable[Delivery],
    splitter: Splitter,
    path: Path,
    before: os.stat_result,
    problems: list[str],
) -> Iterator[Delivery]:
    def has_changed() -> bool:
        now = path.stat()
        return (now.st_ino, now.st_size, now.st_mtime_ns) != (
            before.st_ino,
            before.st_size,
            before.st_mtime_ns,
        )

    has_frames = False
    for delivery in deliveries:
        has_frames = True
        yield delivery
        yield from splitter.add(delivery)
    if has_frames and not has_changed():
        yield from splitter.finish()
    if has_changed():
        problems.append(
            f"{path} changed during the ingest, so its original was not kept. "
            "Run it again once the file is finished."
        )
    elif has_frames:
        yield splitter.description()


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, Unavailable) or isinstance(error.__cause__, Unavailable)
