"""The one listening socket. Only the supervisor holds it, so the port is free the moment that it dies."""

import contextlib
import errno
import ipaddress
import resource
import socket

from framewell.model.keepalive import drop_when_unheard
from framewell_service.errors import CannotStart

_BACKLOG = 4096
_MOST_FILES = 1 << 20


def listen(host: str, port: int, idle_timeout: float) -> socket.socket:
    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"  # It means every address, on a machine with no IPv6 too.
    try:
        # For a name with both kinds of address, such as localhost, clients are surer to try IPv4.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda a: a[0])
        listener = socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (socket.gaierror, UnicodeError):
        raise CannotStart(f"{host!r} is not an address or a known host name. Check --host.") from None
    except OSError as error:
        reasons = {
            errno.EADDRINUSE: f"Port {port} on {host} is in use. Stop what uses it, or give another --port.",
            errno.EACCES: f"This user may not listen on port {port}. Choose a --port above 1023.",
            errno.EADDRNOTAVAIL: f"{host} is not an address of this machine. Check --host.",
        }
        raise CannotStart(
            reasons.get(error.errno or 0, f"Cannot listen on {host}:{port}: {error}.")
        ) from None
    listener.setblocking(False)
    unpace_loopback(listener)
    # Connections inherit this. The system takes a follower's heartbeats even when its host has vanished, so
    # the follower would never look idle. The margin lets a client that is only stalled get its 408 first.
    drop_when_unheard(listener, idle_timeout + 5)
    return listener


def unpace_loopback(listener: socket.socket) -> None:
    """Use Reno on loopback. BBR's pacing timers take a quarter of a send's time, and do no good there."""
    if ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
        with contextlib.suppress(AttributeError, OSError):  # Not Linux.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")


def url_of(listener: socket.socket, tls: bool) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, and then refuses more than 10,240.
    for wanted in (_MOST_FILES if hard == resource.RLIM_INFINITY else hard, 10_240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return
