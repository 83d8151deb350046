"""Decoding stored frames into pictures, showing them as their source means them, and saving them."""

from framewell.media.decoding.display import as_shown
from framewell.media.decoding.pictures import pictures, save_picture

__all__ = ["as_shown", "pictures", "save_picture"]
