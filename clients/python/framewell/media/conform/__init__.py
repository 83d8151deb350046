"""Making a flow from an edit list. The modules in this package are internal."""

from framewell.media.conform.job import Conformed, conform

__all__ = ["Conformed", "conform"]
