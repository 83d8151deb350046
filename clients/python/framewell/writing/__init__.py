"""Packing frames into objects, uploading those, and committing them.

Internal: programs import the public names from `framewell`.
"""
