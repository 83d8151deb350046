"""The memory that one process may spend on moving bytes faster."""

WINDOW = 256 << 10
"""What every stream may hold without asking, so that it moves whatever the others do."""


class Budget:
    """Nobody waits for it: whoever is refused does the job with less."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.free = limit

    def try_take(self, size: int) -> bool:
        if size > self.free:
            return False
        self.free -= size
        return True

    def take(self, size: int) -> None:
        """Take it even if that overdraws the budget, for a caller that keeps a limit of its own."""
        self.free -= size

    def give(self, size: int) -> None:
        self.free += size


class Lease:
    """One stream's share of the budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._taken = 0

    def cover(self, size: int) -> bool:
        """Hold `size` bytes in all, if that is fair. Holding less always succeeds."""
        budget = self._budget
        wanted = max(0, size - WINDOW)
        more = wanted - self._taken
        # Leave about as much as we hold for the next stream, and an eighth for those who pack frames.
        if more > 0 and budget.free - more < max(self._taken, budget.limit // 8):
            return False
        budget.free -= more
        self._taken = wanted
        return True
