"""What differs between the versions of PyAV, so that a file is stored the same under each."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer

# PyAV 18 raises on metadata that is not UTF-8 unless told otherwise. Later versions always escape it.
_ESCAPE_METADATA: dict[str, Any] = (
    {"metadata_errors": "surrogateescape"} if av.__version__.startswith("18.") else {}
)


def open_input(file: Any, **options: Any) -> InputContainer:
    container: InputContainer = av.open(file, "r", **options, **_ESCAPE_METADATA)
    return container


def valid_text(metadata: Mapping[str, str]) -> dict[str, str]:
    """An input's metadata with U+FFFD for each byte that is not UTF-8, which JSON could not carry."""

    def replaced(text: str) -> str:
        return text.encode(errors="surrogateescape").decode(errors="replace")

    return {replaced(name): replaced(value) for name, value in metadata.items()}


def fraction(ratio: Any) -> Fraction | None:
    """A rate or other ratio, or None if it is unknown.

    PyAV 19 gives its own type, which `round` refuses and whose arithmetic is limited to 32 bits.
    """
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


def time_base(stream: Any) -> Fraction:
    return Fraction(stream.time_base.numerator, stream.time_base.denominator)
