"""HEVC pictures, by the syntax in section 7.3 of ITU-T H.265."""

from typing import NamedTuple

from framewell.media.containers import bitstream
from framewell.media.containers.bits import Bits
from framewell.media.containers.picture_headers.picture import Picture, PictureReader, nearest_order
from framewell.model.buffers import Chunk

_LEADING, _SKIPPED_LEADING = range(6, 10), (8, 9)
_RANDOM_ACCESS, _IDR, _CRA = range(16, 24), (19, 20), 21
_SPS, _PPS = 33, 34
_SLICE_HEADER = 32


class _Sequence(NamedTuple):
    plane_bits: int
    order_bits: int
    reorders: bool


class _Parameters(NamedTuple):
    sequence_id: int
    output_bits: int
    extra_bits: int


class HevcReader(PictureReader):
    def __init__(self, extradata: bytes) -> None:
        self._sequences: dict[int, _Sequence] = {}
        self._parameters: dict[int, _Parameters] = {}
        self._length_size, units = bitstream.initial_units("hevc", extradata)
        for unit in filter(_in_base_layer, units):
            self._note(unit)
        self._order = 0

    def _note(self, unit: Chunk) -> None:
        if unit[0] >> 1 == _SPS:
            id, self._sequences[id] = _sequence(bitstream.unit_bits(unit[2:]))
        elif unit[0] >> 1 == _PPS:
            bits = bitstream.unit_bits(unit[2:12])
            id = bits.golomb()
            self._parameters[id] = _Parameters(bits.golomb(), bits.take(2) & 1, bits.take(3))

    def _read(self, data: Chunk, flagged: bool) -> Picture:
        for unit in filter(_in_base_layer, bitstream.nal_units(data, self._length_size)):
            if (kind := unit[0] >> 1) < 32:
                break
            self._note(unit)
        else:
            return Picture(False)
        keyframe, bits = kind in _RANDOM_ACCESS, bitstream.unit_bits(unit[2:_SLICE_HEADER])
        if not bits.take(1):  # its first slice is lost
            return Picture(False)
        bits.take(keyframe)
        parameters = self._parameters[bits.golomb()]
        sequence = self._sequences[parameters.sequence_id]
        if not sequence.reorders:
            return Picture(keyframe, 0, restarts=True, in_order=True)
        (
            bits.take(parameters.extra_bits),
            bits.golomb(),
            bits.take(parameters.output_bits + sequence.plane_bits),
        )
        order = 0 if kind in _IDR else bits.take(sequence.order_bits)
        restarts = keyframe and kind != _CRA
        if not restarts:
            order = nearest_order(order, sequence.order_bits, self._order)
        if unit[1] & 7 == 1 and kind not in _LEADING and (keyframe or kind % 2):  # a lasting reference
            self._order = order
        return Picture(
            keyframe, order, restarts, bidirectional=not keyframe, needs_previous_gop=kind in _SKIPPED_LEADING
        )


def _in_base_layer(unit: Chunk) -> bool:
    return not int.from_bytes(unit[:2]) & 0x1F8


def _sequence(bits: Bits) -> tuple[int, _Sequence]:
    sublayers = bits.take(8) >> 1 & 7
    bits.take(96)  # profile and level
    present = [bits.take(2) for _ in range(8 if sublayers else 0)][:sublayers]
    bits.take(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in present))
    id = bits.golomb()
    plane_bits = 2 * bits.take(bits.golomb() == 3)
    bits.golomb(), bits.golomb()  # width, height
    for _ in range(4 * bits.take(1) + 2):  # cropping, bit depths
        bits.golomb()
    order_bits = bits.golomb() + 4
    buffers = [[bits.golomb() for _ in range(3)] for _ in range(1 + sublayers * bits.take(1))]
    return id, _Sequence(plane_bits, order_bits, buffers[-1][1] > 0)
