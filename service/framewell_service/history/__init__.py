"""A flow's past: listing its removals, undoing them, and reading it as it was at some time."""
