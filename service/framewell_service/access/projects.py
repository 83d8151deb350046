"""The routes that a token with classes may use. It is refused any other.

Such a token is served by `Services.limited_to`, where nothing outside its classes can be opened or listed.
Add a route here once it reads only through those, and `tests/access/test_projects.py` walks it.
"""

import re

from framewell_service.errors import Forbidden

_FIELDS = "tags(?:/.+)?|label|description"
_OF_A_FLOW = (
    f"{_FIELDS}|read_only|flow_collection|(?:max|avg)_bit_rate",
    "frames(?:/[^/]+)?|stream|summary|tracks|references|replacements",
    "segments|storage|objects/[^/]+|uploads(?:/[^/]+/complete)?",
    "history|undo|past",
    r"links|viewer|original|pictures/[^/]+|file\.(?:mp4|mov|wav)|hls/[^/]+(?:/[^/]+)?|tables",
)
_ROUTES = (
    # First, since most requests are for frames.
    f"/flows/[^/]+(?:/(?:{'|'.join(_OF_A_FLOW)}))?",
    "/flows|/flow-batches|/deleted-flows|/flow-delete-requests/[^/]+",
    f"/sources(?:/[^/]+(?:/(?:{_FIELDS}))?)?",
    "/objects/.+",
    "/snapshots(?:/[^/]+(?:/frame-index|/flows(?:/[^/]+)?)?)?",
    "/frame-index(?:/urls)?",
    "/service/webhooks(?:/[^/]+)?",
    "/status",
)
_keeps_to_classes = re.compile("|".join(_ROUTES), re.DOTALL).fullmatch
# These belong to no project, so any may read them and none may change them.
_is_shared = re.compile("/|/caller|/service(?:/storage-backends|/profiles(?:/[^/]+)?)?").fullmatch


def check_route(method: str, path: str) -> None:
    if not (_keeps_to_classes(path) or (method in ("GET", "HEAD") and _is_shared(path))):
        raise Forbidden("This request is not one that a token with classes may make. Use a token with none.")
