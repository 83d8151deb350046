"""H.264 pictures, by the syntax in section 7.3 of ITU-T H.264."""

from typing import NamedTuple

from framewell.media.containers import bitstream
from framewell.media.containers.bits import Bits
from framewell.media.containers.picture_headers.picture import Picture, PictureReader, nearest_order
from framewell.model.buffers import Chunk

_SLICE, _IDR, _SEI, _SPS, _PPS = 1, 5, 6, 7, 8
_B, _I = 1, 2
_RECOVERY_POINT = 6
_HIGH_PROFILES = (100, 110, 122, 244, 44, 83, 86, 118, 128, 138, 139, 134, 135)
_SLICE_HEADER = 32


class _Sequence(NamedTuple):
    plane_bits: int
    number_bits: int
    order_type: int
    order_bits: int
    has_fields: bool


class H264Reader(PictureReader):
    def __init__(self, extradata: bytes) -> None:
        self._sequences: dict[int, _Sequence] = {}
        self._sequence_ids: dict[int, int] = {}
        self._length_size, units = bitstream.initial_units("h264", extradata)
        for unit in units:
            self._note(unit)
        self._order = self._number = 0
        self._first_field: tuple[int, int] | None = None
        self._flags_are_wrong = self._open_gop = self._needs_another_cycle = False
        self._keyframes = 0
        self._to_recover = 0
        """How many more reference pictures the last keyframe needs to redraw the whole picture."""

    def _note(self, unit: Chunk) -> None:
        if unit[0] & 31 == _SPS:
            bits = bitstream.unit_bits(unit[1:])
            profile, id = bits.take(24) >> 16, bits.golomb()
            self._sequences[id] = _sequence(bits, profile)
            self.knows_order &= self._sequences[id].order_type != 1
        elif unit[0] & 31 == _PPS:
            bits = bitstream.unit_bits(unit[1:9])
            id = bits.golomb()
            self._sequence_ids[id] = bits.golomb()

    def _read(self, data: Chunk, flagged: bool) -> Picture:
        recovery, units = None, bitstream.nal_units(data, self._length_size)
        for unit in units:
            kind = unit[0] & 31
            if kind in (_SLICE, _IDR):
                break
            if kind == _SEI and recovery is None:
                recovery = _recovery_count(unit)
            self._note(unit)
        else:
            return Picture(False)
        picture = self._picture(unit)
        if picture.second_field:
            return picture
        if kind == _IDR:
            recovery = 0
        elif flagged and recovery is None:
            # Many encoders start an open GOP with a plain I picture, and leave it to the container to say so.
            slices = [unit, *(other for other in units if other[0] & 31 == _SLICE)]
            self._flags_are_wrong |= any(_slice_type(each)[1] != _I for each in slices)
            recovery = None if self._flags_are_wrong else 0
        # A decoder goes back one keyframe from a gradual one, so the redrawing from that one must be done.
        if recovery and self._needs_another_cycle:
            self._needs_another_cycle, self._to_recover = False, recovery
        elif recovery == 0 or (recovery and self._to_recover <= 0):
            picture.keyframe, picture.gradual = True, recovery > 0
            self._keyframes, self._to_recover = self._keyframes + 1, recovery
            self._open_gop = kind != _IDR
            # FFmpeg makes up a missing reference from a gap in the frame numbers, and before 0 it sees none.
            self._needs_another_cycle = picture.gradual and not self._number
        picture.needs_previous_gop = self._open_gop
        picture.incomplete = self._keyframes == 1 and (self._to_recover > 0 or self._needs_another_cycle)
        self._to_recover -= unit[0] & 0x60 > 0
        return picture

    def _picture(self, unit: Chunk) -> Picture:
        bits, slice_type = _slice_type(unit)
        sequence = self._sequences[self._sequence_ids[bits.golomb()]]
        bits.take(sequence.plane_bits)
        number, idr = bits.take(sequence.number_bits), unit[0] & 31 == _IDR
        self._number = number
        field = (number, bits.take(1)) if sequence.has_fields and bits.take(1) else None
        if field and self._first_field == (number, 1 - field[1]):
            self._first_field = None
            return Picture(False, second_field=True)
        self._first_field = field
        if sequence.order_type == 1:
            return Picture(False)
        if sequence.order_type == 2:
            return Picture(False, 0, restarts=True, in_order=True)
        if idr:
            bits.golomb()
        order = nearest_order(bits.take(sequence.order_bits), sequence.order_bits, 0 if idr else self._order)
        if unit[0] & 0x60:
            self._order = order
        return Picture(False, order, restarts=idr, bidirectional=slice_type == _B)


def _slice_type(unit: Chunk) -> tuple[Bits, int]:
    bits = bitstream.unit_bits(unit[1:_SLICE_HEADER])
    bits.golomb()
    return bits, bits.golomb() % 5


def _sequence(bits: Bits, profile: int) -> _Sequence:
    plane_bits = order_bits = 0
    if profile in _HIGH_PROFILES:
        chroma = bits.golomb()
        plane_bits = 2 * bits.take(chroma == 3)
        bits.golomb(), bits.golomb(), bits.take(1)  # bit depths, lossless
        for number in range((12 if chroma == 3 else 8) * bits.take(1)):  # scaling lists
            scale = 8
            for _ in range((16 if number < 6 else 64) * bits.take(1)):
                if not (scale := (scale + bits.signed_golomb()) % 256):
                    break
    number_bits, order_type = bits.golomb() + 4, bits.golomb()
    if order_type == 0:
        order_bits = bits.golomb() + 4
    elif order_type == 1:
        bits.take(1), bits.golomb(), bits.golomb()
        for _ in range(bits.golomb()):
            bits.golomb()
    bits.golomb(), bits.take(1), bits.golomb(), bits.golomb()  # references, gaps, width, height
    return _Sequence(plane_bits, number_bits, order_type, order_bits, not bits.take(1))


def _recovery_count(unit: Chunk) -> int | None:
    """After how many reference pictures a decoder that starts here is right, if an SEI unit says."""
    data, at = bitstream.unescaped(unit[1:]), 0
    while at + 2 < len(data):
        kind, at = bitstream.summed_bytes(data, at)
        size, at = bitstream.summed_bytes(data, at)
        if kind == _RECOVERY_POINT:
            return Bits(data[at : at + size]).golomb()
        at += size
    return None
