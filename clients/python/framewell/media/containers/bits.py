"""Reading the fields of a codec's headers."""


class Bits:
    """Raises ValueError at the end of the data."""

    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data)
        self.left = 8 * len(data)

    def take(self, count: int) -> int:
        if count > self.left:
            raise ValueError("a header is cut short")
        self.left -= count
        field = self._value >> self.left
        self._value -= field << self.left
        return field

    def take_bytes(self, count: int) -> bytes:
        return self.take(8 * count).to_bytes(count)

    def golomb(self) -> int:
        """An unsigned Exp-Golomb number."""
        return self.take(2 * (self.left - self._value.bit_length()) + 1) - 1

    def signed_golomb(self) -> int:
        code = self.golomb()
        return (code + 1) // 2 if code % 2 else -code // 2
