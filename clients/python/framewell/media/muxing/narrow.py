"""Columns of numbers in as few bytes as their values need. The index of a day has 12 million of them."""

import numpy as np


class Narrow:
    """A column that is not empty, held as each number's distance from the least."""

    __slots__ = ("_above", "_least")

    def __init__(self, values: np.ndarray) -> None:
        self._least = int(values.min())
        self._above = (values - self._least).astype(np.min_scalar_type(int(values.max()) - self._least))

    def __len__(self) -> int:
        return len(self._above)

    def __getitem__(self, rows: slice) -> np.ndarray:
        values: np.ndarray = self._above[rows].astype(np.int64) + self._least
        return values

    @property
    def memory(self) -> int:
        return int(self._above.nbytes)


class Entries:
    """Some entries of a box's table. Their bytes are made when they are read."""

    __slots__ = ("_columns", "_word", "size")

    def __init__(self, columns: list[np.ndarray], word: str) -> None:
        """Each number is written as the numpy type `word`."""
        self._columns, self._word = list(map(Narrow, columns)), np.dtype(word)
        self.size = len(columns[0]) * len(columns) * self._word.itemsize

    @property
    def memory(self) -> int:
        return sum(column.memory for column in self._columns)

    def read(self, offset: int, size: int) -> bytes:
        width = len(self._columns) * self._word.itemsize
        rows = slice(offset // width, -(-(offset + size) // width))
        table = np.empty((rows.stop - rows.start, len(self._columns)), self._word)
        for at, column in enumerate(self._columns):
            table[:, at] = column[rows]
        return table.tobytes()[offset % width : offset % width + size]
