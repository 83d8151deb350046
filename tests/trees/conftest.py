from tests.cli.conftest import client, framewell
from tests.media.conftest import clip

__all__ = ["client", "clip", "framewell"]
