"""Noticing a peer that has gone without a word. Left alone, TCP takes 15 minutes, or for ever if idle."""

import contextlib
import socket

_PROBES = 4
_MOST_SECONDS = 36_000


def drop_when_unheard(connection: socket.socket, seconds: float) -> None:
    """Have the system end the connection after about `seconds` with no packet from the other host.

    A server that is only slow to answer keeps its connection, since its host acknowledges the probes. Only
    Linux also times data that was sent, and it counts a peer that takes none of it for that long as gone.
    """
    seconds = min(seconds, _MOST_SECONDS)
    interval = max(int(seconds / (_PROBES + 1)), 1)
    options = {
        "TCP_KEEPIDLE": interval,
        "TCP_KEEPALIVE": interval,  # macOS's name for the same
        "TCP_KEEPINTVL": interval,
        "TCP_KEEPCNT": _PROBES,
        "TCP_USER_TIMEOUT": int(seconds * 1000),
    }
    for name, value in options.items():
        with contextlib.suppress(AttributeError, OSError):  # not every system has each option
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    with contextlib.suppress(OSError):  # macOS refuses it on a connection that was just reset
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
