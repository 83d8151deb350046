"""Getting a file's bytes as far as the disk itself."""

import errno
import os
import sys

_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)


def sync_to_disk(descriptor: int) -> None:
    """On macOS fsync leaves the bytes in the drive's cache. But there an SMB share takes nothing else."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        else:
            return
    os.fsync(descriptor)
