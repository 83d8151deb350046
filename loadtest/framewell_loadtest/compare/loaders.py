"""The sides of the `datasets` rows. This is a script, for a Python that has PyTorch.

It reads a JSON request from each line of its input, and answers with a line.
"""

import json
import sqlite3  # noqa: F401  (after Lance, it would find the wrong C++ library)
import sys
import time
from pathlib import Path
from typing import Any

import av
import numpy
import torch
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize

from framewell import Client
from framewell.datasets import Clips

FRAMES, STRIDE, STEP, SIZE = 16, 4, 64, (224, 224)
BATCH, WORKERS = 8, 2
Request = dict[str, Any]


def _by_torchcodec(source: str | bytes, first: int, *, resized: bool = True) -> Any:
    """With no scan of the file, and with the resizing done in its own conversion to RGB."""
    transforms = [Resize(SIZE)] if resized else None
    decoder = VideoDecoder(source, dimension_order="NHWC", seek_mode="approximate", transforms=transforms)
    return decoder.get_frames_in_range(first, first + (FRAMES - 1) * STRIDE + 1, STRIDE).data


class Torchcodec:
    """Reads files, by their paths or their URLs."""

    def __init__(self, request: Request) -> None:
        self.request = request

    def place(self, index: int) -> tuple[int, int]:
        """The file and the first frame of a sample, numbered as `Clips` numbers them."""
        file, number = divmod(index, self.request["clips_in_a_file"])
        return file, number * STEP

    def __getitem__(self, index: int) -> Any:
        file, first = self.place(index)
        return {"pictures": _by_torchcodec(self.request["files"][file], first)}


class Lance(Torchcodec):
    """A batch's files come in one planned read, which Lance makes side by side."""

    table: Any = None

    def __getitems__(self, indexes: list[int]) -> Any:
        import lance  # only in a worker, since it does not survive a fork

        if self.table is None:
            self.table = lance.dataset(self.request["table"], storage_options=self.request["options"])
        files, firsts = zip(*map(self.place, indexes), strict=True)
        rows = list(set(files))
        blobs = dict(
            zip(rows, self.table.read_blobs("video", indices=rows, preserve_order=True), strict=True)
        )
        return [
            {"pictures": _by_torchcodec(blobs[f][1], first)} for f, first in zip(files, firsts, strict=True)
        ]


class PyAv(Torchcodec):
    """Seeks to the keyframe, and skips the unwanted frames that nothing refers to."""

    def __getitem__(self, index: int) -> Any:
        file, first = self.place(index)
        scaler, pictures = av.video.reformatter.VideoReformatter(), []
        with av.open(self.request["files"][file]) as container:
            stream: Any = container.streams.video[0]
            stream.codec_context.thread_count, ticks = 1, 1 / (stream.guessed_rate * stream.time_base)
            wanted = {round((first + n * STRIDE) * ticks) for n in range(FRAMES)}
            container.seek(min(wanted), stream=stream)
            for packet in container.demux(stream):
                stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
                for picture in packet.decode():
                    if picture.pts in wanted:
                        pictures.append(scaler.reformat(picture, *SIZE, "rgb24", threads=1).to_ndarray())
                if len(pictures) == FRAMES:
                    break
        return {"pictures": numpy.stack(pictures)}


def _ours(request: Request, size: tuple[int, int] | None = SIZE) -> Clips:
    snapshot = Client(request["url"], token="").snapshot(request["snapshot"])
    return Clips(snapshot, frames=FRAMES, stride=STRIDE, step=STEP, size=size)


def _time_loader(request: Request) -> float:
    """Samples a second. The workers are new, and each has loaded one batch before the timing."""
    sides: dict[str, Any] = {"framewell": _ours, "torchcodec": Torchcodec, "lance": Lance, "pyav": PyAv}
    indexes = request["indexes"]
    sampler = indexes[: BATCH * WORKERS]
    dataset, count = sides[request["side"]](request), 0
    loader = torch.utils.data.DataLoader(
        dataset, BATCH, sampler=sampler, num_workers=WORKERS, persistent_workers=True
    )
    list(loader)
    sampler[:] = indexes[BATCH * WORKERS :]
    began = time.perf_counter()
    for batch in loader:
        assert batch["pictures"].shape[1:] == (FRAMES, *SIZE, 3) and batch["pictures"].dtype == torch.uint8
        count += len(batch["pictures"])
    return count / (time.perf_counter() - began)


def _same_pixels(request: Request) -> float:
    """The percentage of pictures that are torchcodec's in every byte."""
    ours, same = _ours(request, None), list[bool]()
    for index in request["indexes"]:
        file, first = Torchcodec(request).place(index)
        theirs = _by_torchcodec(request["files"][file], first, resized=False).numpy()
        same += map(numpy.array_equal, ours[index]["pictures"], theirs)
    return 100 * sum(same) / len(same)


def _write_table(request: Request) -> float:
    """Ask this of a process that runs no loader afterwards."""
    import lance
    import pyarrow

    videos = lance.blob_array([Path(path).read_bytes() for path in request["files"]])
    table = pyarrow.table([videos], schema=pyarrow.schema([lance.blob_field("video")]))
    lance.write_dataset(table, request["table"], storage_options=request["options"])
    return 0


if __name__ == "__main__":
    tasks = {"time": _time_loader, "pixels": _same_pixels, "table": _write_table}
    for asked in map(json.loads, sys.stdin):
        print(json.dumps(tasks[asked["task"]](asked)), flush=True)
