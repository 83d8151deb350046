"""Decoding stored frames into pictures, and saving a picture as an image file."""

from framewell.media.decoding.pictures import pictures, save_picture

__all__ = ["pictures", "save_picture"]
