"""What macOS is asked to do. Its answers are stand-ins: the `macos` workflow runs the real calls."""

import errno
import fcntl
import os
import sys
from unittest.mock import Mock

import pytest

from framewell.model.durability import sync_to_disk


def test_macos_gets_a_full_sync_and_a_plain_one_only_where_that_is_unsupported(monkeypatch):
    full, plain = (
        Mock(side_effect=[0, OSError(errno.ENOTSUP, "a share"), OSError(errno.EIO, "a disk")]),
        Mock(),
    )
    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        macos.setattr(fcntl, "fcntl", full)
        macos.setattr(os, "fsync", plain)
        sync_to_disk(1)
        sync_to_disk(2)
        with pytest.raises(OSError, match="a disk"):
            sync_to_disk(3)
    assert [call.args for call in full.mock_calls] == [(1, 51), (2, 51), (3, 51)]
    plain.assert_called_once_with(2)
