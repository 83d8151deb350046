"""The search for the most streams that keep up."""

from collections.abc import Callable


def most_that_hold(holds: Callable[[int], bool], most: int, first: int = 1, growth: float = 2) -> int:
    """Grows or shrinks from `first`, then bisects to within a tenth. 0 if not even one keeps up."""
    held, failed = 0, most + 1
    count = min(first, most)
    while failed - held > max(1, held // 10):
        if holds(count):
            held = count
        else:
            failed = count
        if failed > most:
            count = min(max(count + 1, int(count * growth)), most)
        else:
            count = (held + failed) // 2 if held else max(1, min(count - 1, int(count / growth)))
        if held == most:
            break
    return held
