"""Storing a media file or a live feed, with no re-encoding. The modules in this package are internal.

A packet passes through `input`, `demux`, `track`, `cutter`, `plan` and `destination`, which `job` connects.
"""

from framewell.media.ingest.job import Ingested, ingest_media

__all__ = ["Ingested", "ingest_media"]
