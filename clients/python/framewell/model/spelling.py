"""Text that is the same to a reader, though its code points differ."""

import unicodedata

_UNACCENTED = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ŧ": "t", "ı": "i", "æ": "ae", "œ": "oe", "’": "'"}
)
"""Unicode gives these no decomposition, but they are typed as the plain letters."""


def composed(text: str) -> str:
    """A keyboard gives é as one code point, and a file name from macOS as two. Compare this form of both."""
    return unicodedata.normalize("NFC", text)


def spellings(text: str) -> set[str]:
    """`text` as it is, composed and decomposed."""
    return {text, composed(text), unicodedata.normalize("NFD", text)}


def folded(text: str) -> str:
    """Without case or accents, and with one space between words."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        text = composed("".join(one for one in letters if not unicodedata.combining(one)))
    return " ".join(text.lower().translate(_UNACCENTED).split())
