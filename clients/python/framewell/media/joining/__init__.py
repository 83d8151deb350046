"""Joining stretches of ingested media so that the pictures keep their rate and the sound its sync.

Internal: programs use `Flow.append` and `framewell.media.conform`. Nothing here imports PyAV.
"""

from framewell.media.joining.appending import plan_append
from framewell.media.joining.pcm import shorten
from framewell.media.joining.placing import mark_joined, place

__all__ = ["mark_joined", "place", "plan_append", "shorten"]
