"""A flow as a folder with a file for each frame, named as `framewell export` names them."""

import stat
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

from framewell import Flow, TooLarge
from framewell.mount.blocks import fetch_frame
from framewell.mount.dates import content_ns
from framewell.mount.locating import Locator
from framewell.mount.nodes import Block, File, Folder, Unopened
from framewell.sequences.export import file_extension, number_files

MOST_FILES = 1_000_000


class Sequence(Folder):
    """The flow as it was when this was made. It takes about 60 bytes a frame."""

    def __init__(self, flow: Flow) -> None:
        if (count := flow.frame_count()) > MOST_FILES:
            raise TooLarge(
                f"Flow {flow.id} has {count:,} frames, and a folder in the mount has at most {MOST_FILES:,} "
                "files. `framewell clip` makes a flow of a shorter range."
            )
        self.modified_ns = content_ns(flow.metadata)
        self.locator = Locator(flow)
        self.times, self._sizes = array("q"), array("q")
        for info in flow.frames():
            self.times.append(info.timestamp.ns)
            self._sizes.append(info.size)
        self.weight = len(self.times)
        self._layout, numbers = number_files(flow, self.times, file_extension(flow))
        self._numbers = range(len(self.times)) if numbers is None else numbers
        self._patterns = {pattern for _, pattern in self._layout.runs}

    def names(self) -> Iterator[tuple[str, int]]:
        return ((self._layout.name_of(number), stat.S_IFREG) for number in self._numbers)

    def child(self, name: str) -> Unopened | None:
        for parts in filter(None, (pattern.split(name) for pattern in self._patterns)):
            at = bisect_left(self._numbers, parts.number)
            if at < len(self.times) and self._layout.name_of(self._numbers[at]) == name:
                return Unopened(self._sizes[at], self.modified_ns, partial(_FrameFile, self, at))
        return None


class _FrameFile(File):
    """It is the frame that is there when it is opened, which may have replaced the one that was listed."""

    is_frame = True

    def __init__(self, sequence: Sequence, at: int) -> None:
        self._sequence, self._at = sequence, at
        self._info = sequence.locator.at(sequence.times[at])
        self.size, self.modified_ns = self._info.size, sequence.modified_ns

    def blocks(self, offset: int) -> Iterator[Block]:
        flow, info = self._sequence.locator.flow, self._info
        if offset < self.size:
            key = flow.id, info.object_id, info.offset, info.size
            yield Block(key, 0, self.size, partial(fetch_frame, flow, info))

    def following(self) -> Iterator[File]:
        return (_FrameFile(self._sequence, at) for at in range(self._at + 1, len(self._sequence.times)))
