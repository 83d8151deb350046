"""What `Clips` and `Windows` share: the index, pickling, and fetching a batch side by side."""

import gc
import logging
import operator
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from threading import Semaphore
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeVar

import av

from framewell import Flow, FramewellError, Snapshot
from framewell.datasets.cache import DiskCache
from framewell.datasets.fetching import Fetcher
from framewell.datasets.index import Placed, Run, Track
from framewell.datasets.index_file import IndexSource
from framewell.datasets.reads import Read, Tools
from framewell.media.decoding.display import ToRgb
from framewell.model.time import format_ns
from framewell.model.units import parse_size
from framewell.model.words import counted
from framewell.transport.workers import Lanes

Flows = Snapshot | Flow | Iterable[Flow]
Folder = str | os.PathLike[str]
Sample = dict[str, Any]
T = TypeVar("T")

_JOBS_AT_ONCE = 32
_MOST_DECODERS = 4
_logger = logging.getLogger("framewell")


class Group(NamedTuple, Generic[T]):
    """The samples that one flow gives."""

    path: tuple[Track, ...]
    """From the flow that was chosen down to the one whose tags count least."""
    samples: int
    details: T


class Plan(NamedTuple):
    timestamp: int
    parts: dict[str, Any]
    """A `Read` among them gives way to its array."""
    others: Sequence[Read] = ()
    """These fill arrays that are among the parts."""


def at_least_1(name: str, value: SupportsIndex) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or operator.index(value) < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}.")
    return operator.index(value)


def _frames(runs: list[Run]) -> list[Placed]:
    return [frame for run in runs for frame in run.frames]


class Dataset(ABC, Generic[T]):
    _noun: str
    _pid: int | None = None
    """Of the process that last used it. A pickle leaves it out, so any other process is a forked child."""

    def __init__(
        self, flows: Flows, size: int | Sequence[int] | None, cache: Folder | None, cache_size: int | str
    ) -> None:
        sides = list(size) if isinstance(size, Iterable) else [size, size]
        if len(sides) != 2:
            raise ValueError(f"size is a height and a width, such as (224, 224), not {size!r}.")
        self._size = (
            None if size is None else (at_least_1("size", sides[0] or 0), at_least_1("size", sides[1] or 0))
        )
        self._cache = None
        if cache is not None:
            limit = at_least_1("cache_size", parse_size(cache_size))
            self._cache = DiskCache(Path(cache).expanduser().absolute(), limit)
            self._cache.prepare()
        self._source = IndexSource.of(flows)
        self._pid = os.getpid()
        used = {group.path[0] for group in self._groups}
        if unused := [flow for flow in self._flows if flow not in used]:
            which = f"{counted(len(unused), 'flow')}, such as" if len(unused) > 1 else "the"
            _logger.warning("No %s fits in %s %s.", self._noun, which, unused[0])

    @abstractmethod
    def _find_groups(self, flows: list[Track]) -> Iterator[Group[T]]:
        """It must depend on nothing but the index and the arguments, since each process works it out anew."""

    @abstractmethod
    def _plan(self, details: T, number: int) -> Plan: ...

    @cached_property
    def _flows(self) -> list[Track]:
        return self._source.open()

    @cached_property
    def _groups(self) -> list[Group[T]]:
        return [group for group in self._find_groups(self._flows) if group.samples > 0]

    @cached_property
    def _firsts(self) -> list[int]:
        return list(accumulate((group.samples for group in self._groups), initial=0))

    @cached_property
    def _blank_tags(self) -> dict[str, str]:
        """Collation needs the same names in every sample."""
        names = {name for group in self._groups for flow in group.path for name in flow.head.tags}
        return dict.fromkeys(sorted(names), "")

    @cached_property
    def _fetcher(self) -> Fetcher:
        return Fetcher(self._source.client, self._cache)

    @cached_property
    def _idle_converters(self) -> list[ToRgb]:
        """Setting one up takes as long as converting a whole clip."""
        return []

    def __getstate__(self) -> dict[str, Any]:
        worked_out = ("_flows", "_groups", "_firsts", "_blank_tags", "_fetcher", "_idle_converters", "_pid")
        return {name: value for name, value in vars(self).items() if name not in worked_out}

    def __len__(self) -> int:
        return self._firsts[-1]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {counted(len(self), self._noun)}>"

    def __getitem__(self, index: SupportsIndex) -> Sample:
        return self._samples([index])[0]

    def __getitems__(self, indexes: Iterable[SupportsIndex]) -> list[Sample]:
        """A whole batch, fetched side by side. PyTorch's `DataLoader` calls this."""
        if type(self).__getitem__ is not Dataset.__getitem__:  # A subclass's own must not be passed by.
            return [self[index] for index in indexes]
        return self._samples(indexes)

    def _samples(self, indexes: Iterable[SupportsIndex]) -> list[Sample]:
        if self._pid not in (None, os.getpid()):
            # A full collection would walk all that was inherited, and so copy it: 0.4 s with torch loaded.
            gc.freeze()
        self._pid = os.getpid()
        planned = [self._planned(operator.index(index)) for index in indexes]
        jobs = [(name, read, runs) for name, _, reads in planned for read in reads for runs in read.jobs]
        self._fetcher.prepare((read.track.head.id, _frames(runs)) for _, read, runs in jobs)
        # More than one decoder for each worker, so that a core is not idle while another worker waits.
        lanes, decoders = Lanes(lambda: _JOBS_AT_ONCE), Semaphore(min(os.cpu_count() or 1, _MOST_DECODERS))
        started: list[Future[None]] = [lanes.submit(self._do, decoders, *job) for job in jobs]
        try:
            for future in started:
                future.result()
        finally:
            for future in started:
                future.cancel()
        for _, sample, _ in planned:
            sample |= {key: part.result() for key, part in sample.items() if isinstance(part, Read)}
        return [sample for _, sample, _ in planned]

    def _planned(self, index: int) -> tuple[str, Sample, list[Read]]:
        """The sample's name for an error, the sample so far, and what is to be read for it."""
        if not -len(self) <= index < len(self):
            raise IndexError(f"There is no {self._noun} {index}: the data set has {len(self):,}.")
        index %= len(self)
        group = self._groups[at := bisect_right(self._firsts, index) - 1]
        timestamp, parts, others = self._plan(group.details, index - self._firsts[at])
        tags = dict(self._blank_tags)
        for flow in reversed(group.path):
            tags |= flow.head.tags
        sample = parts | {
            "tags": tags,
            "flow": group.path[0].head.original_id,
            "timestamp": format_ns(timestamp),
        }
        name = f"{self._noun.capitalize()} {index}, at {format_ns(timestamp)} of {group.path[0]},"
        return name, sample, [*(part for part in parts.values() if isinstance(part, Read)), *others]

    def _do(self, decoders: Semaphore, name: str, read: Read, runs: list[Run]) -> None:
        flow_id = read.track.head.id
        with _naming(name):
            data = self._fetcher.read(flow_id, _frames(runs))
            with decoders:
                try:
                    to_rgb = self._idle_converters.pop()
                except IndexError:
                    to_rgb = ToRgb(self._size)
                header_of, buffers = (
                    partial(self._fetcher.header, flow_id),
                    self._source.client._service.buffers,
                )
                read.decode(runs, iter(data), Tools(header_of, to_rgb, buffers))
                self._idle_converters.append(to_rgb)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except FramewellError as error:
        raise type(error)(f"{name} cannot be read. {error}", error.status, error.type) from None
    except (av.FFmpegError, ValueError) as error:
        cause = error.strerror if isinstance(error, av.FFmpegError) else str(error).rstrip(".")
        raise FramewellError(f"{name} cannot be decoded: {cause}.", type="Undecodable") from None
