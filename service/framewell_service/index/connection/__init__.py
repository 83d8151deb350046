"""Scripts and pub/sub on Redis, whether it is one server, a Sentinel group or a cluster."""

from framewell_service.index.connection.client import Connection, connect

__all__ = ["Connection", "connect"]
