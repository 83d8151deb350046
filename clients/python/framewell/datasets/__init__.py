"""Map-style data sets for training runs. They give numpy arrays, and import no framework.

`Clips` and `Windows` are public. The modules in this package are internal.
"""

from framewell.datasets.clips import Clips
from framewell.datasets.windows import Windows

__all__ = ["Clips", "Windows"]
