"""A pickle names the module of each class in it. These are the names in pickles made by version 0.1.0."""

import sys

from framewell.model import errors, frame, time
from framewell.transport import service

sys.modules.update(
    {
        "framewell._errors": errors,
        "framewell._frame": frame,
        "framewell._service": service,
        "framewell._time": time,
    }
)
