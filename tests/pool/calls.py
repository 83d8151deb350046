"""Functions for the pool's children."""

import os
import time


def describe(data: memoryview) -> tuple[int, bytes, list[str]]:
    return os.getpid(), bytes(data), list(os.environ)


def hang(data: memoryview) -> None:
    time.sleep(60)
