import errno
import fcntl
import os
import random

import pytest

from framewell_service.store import direct
from framewell_service.store.direct import BUFFER, write_directly
from framewell_service.store.mount import Mount
from tests.servers import skip

DATA = random.Random(7).randbytes(3 * BUFFER + 5)


@pytest.fixture
def file(tmp_path):
    if not hasattr(os, "O_DIRECT"):
        skip("Only Linux has O_DIRECT")
    with (tmp_path / "file").open("w+b", buffering=0) as file:
        yield file


def is_direct(fd):
    return bool(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_DIRECT)


@pytest.mark.parametrize(
    "cuts",
    [
        [BUFFER, 2 * BUFFER, 3 * BUFFER],
        [BUFFER - 1, BUFFER, 2 * BUFFER - 4097, 2 * BUFFER, 3 * BUFFER],
        [1, 4096, BUFFER, 3 * BUFFER],
    ],
)
@pytest.mark.parametrize("order", [list, reversed])
def test_any_parts_in_any_order_make_the_file(file, cuts, order):
    for start, end in order(list(zip([0, *cuts], [*cuts, len(DATA)], strict=True))):
        part = memoryview(DATA)[start:end]
        write_directly(file.fileno(), [part[at : at + 70_001] for at in range(0, len(part), 70_001)], start)
    assert file.read() == DATA
    assert not is_direct(file.fileno())


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOSPC])
def test_a_refused_direct_write_is_made_the_usual_way_and_a_full_disk_is_not_hidden(
    file, monkeypatch, number
):
    write_at = direct.write_at

    def refuse_direct(fd, chunks, offset):
        if is_direct(fd):
            raise OSError(number, os.strerror(number))
        write_at(fd, chunks, offset)

    monkeypatch.setattr(direct, "write_at", refuse_direct)
    if number == errno.ENOSPC:
        with pytest.raises(OSError, match="No space"):
            write_directly(file.fileno(), [DATA[:BUFFER]], 0)
    else:
        write_directly(file.fileno(), [DATA[:BUFFER]], 0)
        assert file.read() == DATA[:BUFFER]


@pytest.mark.parametrize("kind", ["btrfs", "zfs", "nfs4", "tmpfs", "unknown"])
def test_other_file_systems_keep_their_own_way(kind):
    assert not Mount(kind, frozenset()).takes_direct_writes
