"""Frames that are numpy arrays. The flow states their dtype and shape, and a frame is the bare values."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from framewell.model.buffers import Chunk

if TYPE_CHECKING:
    from numpy.typing import NDArray

_URN = "urn:x-framewell:array:"
_DTYPES = "bool|u?int(?:8|16|32|64)|float(?:16|32|64)|complex(?:64|128)"
_split = re.compile(rf"{_URN}({_DTYPES})((?::[1-9][0-9]{{0,9}}){{0,16}})").fullmatch


class ArrayType(NamedTuple):
    """Values are little-endian, in C order. numpy is slow to import, so each method imports it."""

    dtype: str
    shape: tuple[int, ...]

    @staticmethod
    def of(dtype: Any, shape: int | Iterable[int]) -> ArrayType:
        import numpy

        sides = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if not _split((made := ArrayType(numpy.dtype(dtype).name, sides)).urn):
            raise ValueError(
                f"Frames cannot be arrays of {made}. Give a dtype of numbers, such as float32, and a shape "
                "whose sides are 1 or more."
            )
        return made

    @staticmethod
    def stated_in(document: Mapping[str, Any]) -> ArrayType | None:
        """That of a flow, from its TAMS `data_type`."""
        return ArrayType.parse(str((document.get("essence_parameters") or {}).get("data_type")))

    @staticmethod
    def parse(urn: str) -> ArrayType | None:
        parts = _split(urn)
        return ArrayType(parts[1], tuple(map(int, parts[2].split(":")[1:]))) if parts else None

    @property
    def urn(self) -> str:
        return _URN + ":".join(map(str, (self.dtype, *self.shape)))

    def __str__(self) -> str:
        return f"{self.dtype} with shape {self.shape}"

    def encode(self, data: Any) -> bytes:
        """Floats may lose precision. Any other change of a value is refused. Bytes are taken as they are."""
        import numpy

        stored = numpy.dtype(self.dtype).newbyteorder("<")
        if isinstance(data, bytes | bytearray | memoryview) and memoryview(data).format == "B":
            self._check_size(len(plain := bytes(data)))
            return plain
        given = numpy.asarray(data)
        if given.shape != self.shape or given.dtype.kind not in "biufc":
            raise ValueError(
                f"This flow's frames are arrays of {self}, not of {given.dtype} with shape {given.shape}."
            )
        if given.dtype == stored:
            return given.tobytes()
        if given.dtype.kind != "c" or stored.kind == "c":
            with numpy.errstate(all="ignore"):
                cast = given.astype(stored)
            kept = numpy.isfinite(cast) == numpy.isfinite(given) if stored.kind in "fc" else cast == given
            if kept.all():
                return cast.tobytes()
        raise ValueError(f"These values do not fit this flow's {self.dtype}. Round or clip them first.")

    def decode(self, frames: Sequence[Chunk]) -> NDArray[Any]:
        """A new array, whose first axis counts the frames."""
        import numpy

        for size in set(map(len, frames)):
            self._check_size(size)
        values = numpy.frombuffer(bytearray().join(frames), numpy.dtype(self.dtype).newbyteorder("<"))
        return values.astype(self.dtype, copy=False).reshape(len(frames), *self.shape)

    def _check_size(self, size: int) -> None:
        import numpy

        if size != (right := numpy.dtype(self.dtype).itemsize * math.prod(self.shape)):
            raise ValueError(f"A frame of {size} bytes is no array of {self}, which takes {right}.")
