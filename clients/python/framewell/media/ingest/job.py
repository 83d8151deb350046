"""One ingest from start to end, of a file or of a live feed."""

import contextlib
import hashlib
import os
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from framewell import Client, Flow, FlowNotFound, FramewellError, Timestamp, Unavailable
from framewell.media.ingest.backlog import Backlog
from framewell.media.ingest.demux import Demuxer
from framewell.media.ingest.destination import Destination
from framewell.media.ingest.pipe import Pipe
from framewell.media.ingest.plan import Plan
from framewell.model.words import counted


@dataclass(frozen=True)
class Ingested:
    flow: Flow | None
    """The one to export: the multi flow, if there are several tracks. None after a dry run."""
    tracks: list[str]
    """A line of text about each track."""
    problems: list[str]
    """A message for each part of the input that could not be stored."""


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
    progress: Callable[[int], object] = _ignore,
    note: Callable[[str], object] = _ignore,
) -> Ingested:
    """Store a file, or with no path, standard input. Raises ValueError if it has nothing to store."""
    file = None if path is None else Path(path)
    job = _Job(client, rate, start, label, dry_run, progress, note)
    if file and file.is_file():
        return job.store_file(file, verify)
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
class _Job:
    client: Client
    rate: Fraction | None
    start: Timestamp | None
    label: str | None
    dry_run: bool
    progress: Callable[[int], object]
    note: Callable[[str], object]

    def store_file(self, path: Path, verify: bool) -> Ingested:
        label = self.label or path.stem.encode(errors="replace").decode()
        # The flow's id is a hash of the arguments, so a repeated command resumes the same flows.
        # Changing what is hashed would make an ingest begun by an earlier release store the file twice.
        facts = path.stat()
        identity = "\0".join(
            map(str, (path.resolve(), facts.st_size, facts.st_mtime_ns, self.rate, self.start, label))
        )
        id = str(uuid.UUID(bytes=hashlib.sha256(os.fsencode(identity)).digest()[:16], version=4))
        destination = Destination(self.client)
        demuxer = Demuxer(path, str(path), self.rate, self.note)
        with demuxer.container:
            plan = Plan(demuxer, id, label, self.start, by_clock=False)
            try:
                for delivery in plan.deliveries(self.progress):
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
            result = self._result(plan, demuxer, destination)
        if destination.already_stored:
            self.note(f"Resumed: {destination.already_stored} frames were already stored.")
        if verify and not self.dry_run:
            again = Demuxer(path, str(path), self.rate, _ignore)
            with again.container:
                for delivery in Plan(again, id, label, self.start, by_clock=False).deliveries(_ignore):
                    destination.verify(delivery)
            result.tracks.append("Verified: every frame reads back the same as in the file.")
        return result

    def record(self, pipe: Pipe, name: str) -> Ingested:
        id = str(uuid.uuid4())
        if not self.dry_run:
            with contextlib.suppress(FlowNotFound):
                self.client.flow(id)  # a wrong address or token should fail now, not be taken for an outage
        destination = Destination(self.client)
        with pipe.stopping_on_signals():
            demuxer = Demuxer(pipe, name, self.rate, self.note)
            label = self.label or f"recording {id[:8]}"
            plan = Plan(demuxer, id, label, self.start or pipe.began, by_clock=self.start is None)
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


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, Unavailable) or isinstance(error.__cause__, Unavailable)
