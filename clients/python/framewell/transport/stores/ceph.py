"""Reading the objects of a Ceph pool, through librados's C interface.

python-rados returns each read as new bytes, which would have to be copied into the frame. It is also not on
PyPI, so most virtual environments cannot import it.
"""

import ctypes
import errno
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from ctypes import byref, c_char, c_size_t, c_uint64, c_void_p

from framewell.model.keys import ROOT_KEY
from framewell.model.stripes import LAYOUT_ATTRIBUTE, STRIPE, Layout, ceph_user
from framewell.transport.workers import spawn

_KEPT_LAYOUTS = 1024
_LONGEST_LAYOUT = 256


@functools.cache
def _librados() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("librados.so.2")
    except OSError:
        raise OSError("Ceph's library is not installed: install the package librados2") from None


def _checked(result: int, problem: str = "") -> int:
    """librados returns an error as its negated number."""
    if result >= 0:
        return result
    if problem:
        raise OSError(f"{problem}: {os.strerror(-result)}")
    raise OSError(-result, os.strerror(-result))


def _disconnect(cluster: c_void_p, pool: c_void_p, pid: int) -> None:
    if pid == os.getpid():  # A forked child has none of the threads that this would wait for.
        if pool:
            _librados().rados_ioctx_destroy(pool)
        _librados().rados_shutdown(cluster)


class Ceph:
    """CEPH_CONF and CEPH_ARGS say how to connect. It disconnects once nothing uses it."""

    part_size = STRIPE

    def __init__(self, pool: str, namespace: str, timeout: float) -> None:
        rados, cluster, self._pool = _librados(), c_void_p(), c_void_p()
        self._layouts: dict[str, Future[Layout | None]] = {}
        self._lock = threading.Lock()
        user, conf = ceph_user(os.getenv("CEPH_ARGS", "")), os.getenv("CEPH_CONF")
        _checked(rados.rados_create(byref(cluster), user.encode() if user else None), "librados failed")
        weakref.finalize(self, _disconnect, cluster, self._pool, os.getpid()).atexit = False
        read = rados.rados_conf_read_file(cluster, os.fsencode(conf) if conf else None)
        _checked(read, "set CEPH_CONF to a ceph.conf that can be read")
        _checked(rados.rados_conf_parse_env(cluster, None), "CEPH_ARGS is refused")
        for limit in (b"client_mount_timeout", b"rados_mon_op_timeout", b"rados_osd_op_timeout"):
            _checked(rados.rados_conf_set(cluster, limit, b"%d" % max(timeout, 1)), "librados failed")
        _checked(rados.rados_connect(cluster), "check mon_host and the keyring in CEPH_CONF")
        _checked(rados.rados_ioctx_create(cluster, pool.encode(), byref(self._pool)), "there is no such pool")
        rados.rados_ioctx_set_namespace(self._pool, namespace.encode())
        try:
            _checked(rados.rados_stat(self._pool, ROOT_KEY.encode(), None, None))
        except FileNotFoundError:
            raise OSError("it holds no Framewell store") from None

    def read(self, key: str, offset: int, view: memoryview) -> Iterator[memoryview]:
        try:
            layout, done = self._layout(key), 0
            for name, at, size in layout.locate(offset, len(view)) if layout else [(key, offset, len(view))]:
                piece = view[done : done + size]
                into = byref(c_char.from_buffer(piece))
                count = _librados().rados_read(self._pool, name.encode(), into, c_size_t(size), c_uint64(at))
                if _checked(count) < size:
                    raise OSError(errno.EIO, "it is cut short")
                yield piece
                done += size
        except OSError:
            self.forget(key)
            raise

    def forget(self, key: str) -> None:
        """An object that has been mended has other stripes."""
        self._layouts.pop(key, None)

    def _layout(self, key: str) -> Layout | None:
        """None for an object in one piece. The parts of a frame share one request."""
        with self._lock:
            if (asked := self._layouts.get(key)) is None:
                if len(self._layouts) >= _KEPT_LAYOUTS:
                    self._layouts.clear()
                asked = self._layouts[key] = spawn(self._read_layout, key)
        return asked.result()

    def _read_layout(self, key: str) -> Layout | None:
        value, name = ctypes.create_string_buffer(_LONGEST_LAYOUT), LAYOUT_ATTRIBUTE.encode()
        size = _librados().rados_getxattr(self._pool, key.encode(), name, value, c_size_t(len(value)))
        try:
            return None if size == -errno.ENODATA else Layout.decode(key, value.raw[: _checked(size)])
        except ValueError as error:
            raise OSError(errno.EIO, str(error)) from None
