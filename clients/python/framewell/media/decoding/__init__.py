"""Turning stored frames into pictures.

Internal: programs use `Flow.pictures` and `framewell.media.pictures`.
"""
