"""Storing a tree: its movies as flows, its numbered stills as sequences, and every other file as bytes.

A file gets its entry in the index only once its bytes are durable. So a run may be killed at any point, and
the next one does what the index lacks.
"""

import contextlib
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace
from xxhash import xxh64

from framewell import (
    BadRequest,
    Client,
    Conflict,
    Flow,
    FlowNotFound,
    FramewellError,
    Timestamp,
    TooLarge,
    Writer,
)
from framewell.files.original import find_original
from framewell.files.tags import add_tags, has_placeholders, name_text, tags_for
from framewell.files.workers import Workers, by_size, stops_everything
from framewell.media import _tags
from framewell.media.ingest.batch import Batches
from framewell.media.ingest.job import Ingested, Job
from framewell.model.crc import crc32c
from framewell.model.projects import ID_TAKEN, next_id, only_classes
from framewell.sequences import scan
from framewell.sequences.ingest import Remainder, SequenceIngest
from framewell.trees import index
from framewell.trees.index import Entry, Index, derived_id, member_tag
from framewell.trees.plain import PlainFiles, lean_writer
from framewell.trees.sorting import Stills, sort_files
from framewell.trees.walk import Found, Listing, check_unchanged, read_chunks

_FLUSH_SECONDS = 2


@dataclass
class TreeIngest:
    client: Client
    root: Path
    label: str
    tags: Mapping[str, str]
    rate: Fraction
    original: bool
    rehash: bool
    """Read even the files whose size and times say that they are stored already."""
    note: Callable[[str], object]
    on_movie: Callable[[Path, Ingested], object]

    failed: dict[bytes, str] = field(default_factory=dict, init=False)
    """The paths that are not stored, with the reason."""
    added: list[Entry] = field(default_factory=list, init=False)
    """The files that this run stored."""
    replaced: list[bytes] = field(default_factory=list, init=False)
    """The paths where an earlier run had stored other bytes."""

    def open(self) -> Flow:
        """Find or make the tree's flow. The same folder and label always give the same one."""
        # Tags that name a file describe the movies and sequences, and not the tree.
        tags = only_classes(self.tags) if has_placeholders(self.tags) else dict(self.tags)
        id = derived_id(os.fsencode(self.root.resolve()), self.label)
        self.tree = self._find_or_create(id, {} if has_placeholders(tags) else tags)
        self.index = Index(self.tree)
        self.previous_run = self.index.last_run
        self._run = max(index.run_of(datetime.now(UTC)), self.previous_run + 1)
        self._durable: deque[Entry] = deque()
        self._as_bytes: list[Found] = []
        self._batches = Batches()
        return self.tree

    def _find_or_create(self, id: str, tags: dict[str, str]) -> Flow:
        if tree := self._find(id):
            add_tags(tree, {index.TREE: index.VERSION} | tree.tags | tags)
            return tree
        own = {index.TREE: index.VERSION, _tags.PATH: name_text(str(self.root.resolve()))}
        try:
            return self.client.create_flow(id=id, label=self.label, tags=tags | own)
        except Conflict as error:
            if error.type != ID_TAKEN:
                raise
        return self._find_or_create(next_id(id), tags)

    def store(self, listing: Listing, advance: Callable[[int], object]) -> None:
        self._workers = workers = Workers(advance)
        self.failed |= listing.unreadable
        files, plain = sort_files(listing.files), PlainFiles(self.tree, self.index.bytes_end)
        for found in listing.found:
            if found.kind != "file":
                self._store_name(found, found.kind)

        def store_media(media: Found | Stills) -> None:
            self._store_movie(media) if isinstance(media, Found) else self._store_stills(media)

        media: list[tuple[Found | Stills, int]] = [(movie, movie.size) for movie in files.movies]
        media += [(stills, sum(file.size for _, file in stills)) for stills in files.sequences]
        try:
            others = (1, [lambda: self._store_plain(plain, self._new_among(files.plain))])
            workers.run([*by_size(store_media, media), others], self._write_index)
            self._as_bytes.sort(key=lambda file: file.path)
            workers.run([(1, [lambda: self._store_plain(plain, iter(self._as_bytes))])], self._write_index)
        except BaseException as error:
            plain.writer._abandon()
            if not stops_everything(error):
                with contextlib.suppress(FramewellError):
                    self._write_index()
            raise
        self._write_index()
        sizes = [entry.size for entry in self.index.current() if entry.is_file]
        add_tags(self.tree, {index.FILES: str(len(sizes)), index.BYTES: str(sum(sizes))})

    def _write_index(self) -> None:
        try:
            self.index.add([self._durable.popleft() for _ in range(len(self._durable))])
        except Conflict:
            raise Conflict(
                f"Another ingest of {self.root} is running. Run this one again after it."
            ) from None

    # Which files are stored already

    def _same_as_before(self, file: Found) -> Entry | None:
        """The file's entry, if its bytes have not changed since. Its times may have."""
        old = self.index.entries.get(file.path)
        if old is None or not old.is_file or old.size != file.size:
            return None
        is_untouched = (old.modified_ns, old.changed_ns) == (file.modified_ns, file.changed_ns)
        if not old.xxh64:
            return old if old.modified_ns == file.modified_ns else None
        if is_untouched and not self.rehash:
            return old
        hashed = xxh64()
        for chunk in read_chunks(self.root, file):
            hashed.update(chunk)
            self._workers.advance(0)
        return old if hashed.hexdigest() == old.xxh64 else None

    def _keep(self, old: Entry, file: Found) -> None:
        if (old.modified_ns, old.changed_ns) != (file.modified_ns, file.changed_ns):
            self._durable.append(
                replace(old, modified_ns=file.modified_ns, changed_ns=file.changed_ns, run=self._run)
            )
        self._workers.advance(file.size)

    def _new_among(self, files: Sequence[Found]) -> Iterator[Found]:
        for file in files:
            with self._reading(file):
                old = self._same_as_before(file)
                if old and (old.kind == "bytes" or self._has_frame(old)):
                    self._keep(old, file)
                else:
                    yield file

    def _has_frame(self, entry: Entry) -> bool:
        flow = self._find(entry.flow) if entry.kind == "frame" else None
        info = flow.lookup([Timestamp.from_ns(entry.at)], match="exact")[0] if flow else None
        return info is not None and info.size == entry.size

    def _find(self, flow_id: str) -> Flow | None:
        try:
            return self.client.flow(flow_id)
        except FlowNotFound:
            return None

    # Storing

    @contextlib.contextmanager
    def _reading(self, file: Found) -> Iterator[None]:
        """A file that cannot be read is named, and stops no other."""
        try:
            yield
        except OSError as error:
            self.failed[file.path] = str(error.strerror or error)

    def _entry(self, found: Found, kind: Any, **fields: Any) -> Entry:
        return Entry(found.path, kind, found.size, found.modified_ns, found.changed_ns, self._run, **fields)

    def _record(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            old = self.index.entries.get(entry.path)
            if old and old.is_file and (old.size != entry.size or old.xxh64 not in ("", entry.xxh64)):
                self.replaced.append(entry.path)
        self.added += [entry for entry in entries if entry.is_file]
        self._durable += entries

    def _store_name(self, found: Found, kind: Literal["folder", "link"]) -> None:
        old = self.index.entries.get(found.path)
        if not old or (old.kind, old.modified_ns, old.target) != (kind, found.modified_ns, found.target):
            self._record([self._entry(found, kind, target=found.target)])

    def _store_plain(self, plain: PlainFiles, files: Iterator[Found]) -> None:
        def chunks(file: Found, advance: Callable[[int], object]) -> Iterator[bytes]:
            for chunk in read_chunks(self.root, file):
                advance(len(chunk))
                yield chunk

        def entries() -> Iterator[Entry]:
            for file in files:
                with self._reading(file), self._workers.counting(file.size) as advance:
                    at, digest = plain.add(partial(chunks, file, advance))
                    yield self._entry(file, "bytes", xxh64=digest, at=at)

        self._record_when_durable(plain.writer, entries())

    def _record_when_durable(self, writer: Writer, entries: Iterator[Entry]) -> None:
        waiting, flushed = [], time.monotonic()
        for entry in itertools.chain(entries, [None]):
            waiting += [entry] if entry else []
            if entry is None or time.monotonic() - flushed > _FLUSH_SECONDS:
                writer.flush()
                self._record(waiting)
                waiting, flushed = [], time.monotonic()

    def _member_label(self, name: str, file: Found) -> str:
        """The tree's label must name the tree alone."""
        return name if name != self.label else f"{self.label}/{name_text(os.fsdecode(file.path))}"

    def _store_movie(self, file: Found) -> None:
        path = file.under(self.root)
        with self._reading(file):
            tags, same = tags_for(path, self.tags), self._same_as_before(file)
            flow = self._find(same.flow) if same and same.kind == "movie" else None
            if same and (same.kind == "bytes" or (flow and self._has_movie(flow, same))):
                if flow:
                    add_tags(flow, tags)
                self._keep(same, file)
                return
            # With the hash of the file that was here before, since another may have its size and time.
            before = self.index.entries.get(file.path)
            facts = file.path, file.size, file.modified_ns, before.xxh64 if before else ""
            id = same.flow if same else derived_id(self.tree.id, *facts)
            label = self._member_label(name_text(path.stem), file)
            check_unchanged(file, path.lstat())
            try:
                with self._workers.counting(file.size) as advance:
                    all_tags = {**tags, **member_tag(self.tree.id, id)}
                    job = Job(
                        self.client, None, None, label, all_tags, False, advance, self.note, self._batches
                    )
                    result = job.store_file(path, original=self.original, id=id)
            except Exception as error:  # A damaged movie can fail in any way, and its bytes are still wanted.
                if stops_everything(error) or isinstance(error, PermissionError):
                    raise
                reason = str(error).replace(" Nothing was stored.", "")
                self.note(f"Keeping {path} as bytes, with no frames. {reason}")
                self._as_bytes.append(file)
                return
            check_unchanged(file, path.lstat())
            if kept := result.original:
                for problem in result.problems:
                    self.note(f"{problem} The original has every byte of the file.")
                fields = {"xxh64": kept.xxh64, "is_second_copy": kept.is_second_copy}
                self._record([self._entry(file, "movie", flow=id, **fields)])
            elif result.problems:
                # It gets no entry, so every run says this again.
                cure = [] if self.original else ["Without --no-original, all of it is kept."]
                self.failed[file.path] = " ".join([*result.problems, *cure])
            else:
                self._record([self._entry(file, "movie", flow=id)])
            self.on_movie(path, result)

    def _has_movie(self, flow: Flow, entry: Entry) -> bool:
        if not entry.xxh64:
            return not self.original
        return (original := find_original(flow)) is not None and original.xxh64 == entry.xxh64

    def _store_stills(self, stills: Stills) -> None:
        try:
            job, flow = self._open_sequence(stills)
        except (ValueError, OSError, BadRequest, TooLarge) as error:
            self.note(
                f"Keeping {stills[0][1].under(self.root)} and its like as bytes, not as frames. {error}"
            )
            self._as_bytes += list(self._new_among([file for _, file in stills]))
            return
        held = {info.timestamp.ns: (info.size, info.crc32c) for info in flow.frames()}

        def read(file: Found) -> bytes:
            return b"".join(read_chunks(self.root, file, file.size))

        def holds(start: int, file: Found) -> bool:
            """A fix may have replaced the frame since."""
            size, crc = held.get(start, (None, None))
            return size == file.size and (not self.rehash or crc == crc32c(read(file)))

        def entries() -> Iterator[Entry]:
            for name, file in stills:
                start, end = job.layout.time_of(name.number), job.layout.time_of(name.number + 1)
                with self._reading(file):
                    old = self._same_as_before(file)
                    is_here = old and (old.flow, old.at) == (flow.id, start)
                    if old and (
                        holds(start, file) if is_here else old.kind == "bytes" or self._has_frame(old)
                    ):
                        self._keep(old, file)
                        continue
                    data = read(file)
                    if start not in held:
                        writer.write(Timestamp.from_ns(start), data, duration=Timestamp.from_ns(end - start))
                    elif held[start] != (len(data), crc32c(data)):
                        # The sequence keeps the frame that it has. Replacing one is never done unasked.
                        self._as_bytes.append(file)
                        continue
                    self._workers.advance(file.size)
                    yield self._entry(file, "frame", xxh64=xxh64(data).hexdigest(), at=start, flow=flow.id)

        with lean_writer(flow) as writer:
            self._record_when_durable(writer, entries())

    def _open_sequence(self, stills: Stills) -> tuple[SequenceIngest, Flow]:
        name, first = stills[0]
        files = [
            scan.FrameFile(name, file.under(self.root), file.size, file.modified_ns, file.changed_ns)
            for name, file in stills
        ]
        sequence = scan.Sequence(files[0].path.parent, files, [])
        label = name.prefix.strip("._- ") or name_text(sequence.folder.resolve().name)
        job = SequenceIngest(sequence, self.rate, None, self._member_label(label, first))
        job.flow_id = derived_id(self.tree.id, first.path.rpartition(b"/")[0], name.family, str(self.rate))
        tags = tags_for(sequence.folder / str(sequence.pattern), self.tags)
        flow = self._find(job.flow_id) or job.store(
            self.client, Remainder(None, [], []), self._workers.advance, tags
        )
        add_tags(flow, {**job.layout.tags(), **tags, **member_tag(self.tree.id, flow.id)})
        return job, flow
