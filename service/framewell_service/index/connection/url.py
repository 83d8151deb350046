"""Redis URLs; redis-py reads none for Sentinel or with several hosts.

No message made here repeats the URL, which may hold a password.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from redis.asyncio.connection import Connection, SSLConnection, UnixDomainSocketConnection

from framewell_service.errors import CannotStart

_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster")
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_ENCODE = "Percent-encode any / ? # % or & in a password."


class Address(NamedTuple):
    host: str
    port: int | None
    """None when `host` is the path of a Unix socket."""

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Login:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    db: int = 0


@dataclass(frozen=True)
class RedisUrl:
    addresses: tuple[Address, ...]
    login: Login
    tls: dict[str, str] | None
    cluster: bool
    master_name: str | None
    sentinel_login: Login

    def options(
        self, to: Address, login: Login | None = None, timeout: float | None = None
    ) -> dict[str, Any]:
        """redis-py's arguments for a connection to one server."""
        options = asdict(login or self.login) | {"protocol": 2, "socket_read_size": 1 << 18}
        options |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        if to.port is None:
            return options | {"connection_class": UnixDomainSocketConnection, "path": to.host}
        options |= {"connection_class": Connection, "host": to.host, "port": to.port}
        if self.tls is not None:
            options |= {"connection_class": SSLConnection, "ssl_check_hostname": True, **self.tls}
        return options


def parse_url(text: str) -> RedisUrl:
    try:
        # The brackets are escaped, because urlsplit refuses more than one IPv6 host.
        url = urlsplit(text.strip().replace("[", "%5B").replace("]", "%5D"))
    except ValueError:
        raise CannotStart(f"The Redis URL is malformed. {_ENCODE}") from None
    if url.scheme not in _SCHEMES:
        raise CannotStart(f"The Redis URL must begin with one of {', '.join(f'{s}://' for s in _SCHEMES)}.")
    if url.fragment or (url.scheme != "unix" and "@" in url.path):
        raise CannotStart(f"The Redis URL is malformed. {_ENCODE}")
    transport, _, kind = url.scheme.partition("+")
    options = _query(url, transport == "rediss", kind == "sentinel")

    master_name, db = None, "" if transport == "unix" else url.path.strip("/")
    if kind == "sentinel":
        master_name, _, db = db.partition("/")
        if not master_name:
            raise CannotStart("A Sentinel URL names its master: redis+sentinel://HOST:26379,HOST:26379/NAME.")
    db = options.get("db", db) or "0"
    if not db.isdecimal():
        raise CannotStart("The database in the Redis URL must be a number, as in redis://HOST:6379/0.")
    if kind == "cluster" and int(db):
        raise CannotStart("A Redis cluster has only database 0. Leave the number out of the URL.")

    password = options.get("password") or unquote(url.password or "") or None
    return RedisUrl(
        addresses=_addresses(url, kind),
        login=Login(options.get("username") or unquote(url.username or "") or None, password, int(db)),
        tls={name: options[name] for name in _TLS_FILES if name in options}
        if transport == "rediss"
        else None,
        cluster=kind == "cluster",
        master_name=master_name and unquote(master_name),
        sentinel_login=Login(options.get("sentinel_username"), options.get("sentinel_password")),
    )


def _query(url: SplitResult, tls: bool, sentinel: bool) -> dict[str, str]:
    known = ["db", "username", "password"]
    known += _TLS_FILES if tls else ()
    known += ("sentinel_username", "sentinel_password") if sentinel else ()
    # Not parse_qsl, which would turn the + of a base64 password into a space.
    pairs = (pair.partition("=") for pair in url.query.split("&") if pair)
    options = {name: unquote(value) for name, _, value in pairs}
    if not options.keys() <= set(known):
        raise CannotStart(f"A {url.scheme}:// URL takes only the options {', '.join(known)}. {_ENCODE}")
    for name in _TLS_FILES:
        if name in options and not Path(options[name]).is_file():
            raise CannotStart(f"There is no file {options[name]!r}. Check {name} in the Redis URL.")
    return options


def _addresses(url: SplitResult, kind: str) -> tuple[Address, ...]:
    hosts = url.netloc.rpartition("@")[2]
    if url.scheme == "unix":
        if hosts or not url.path:
            raise CannotStart("A unix:// URL needs the socket's full path, as in unix:///run/redis.sock.")
        return (Address(unquote(url.path), None),)
    if "," in hosts and not kind:
        raise CannotStart("For several Redis hosts, use a redis+sentinel:// or a redis+cluster:// URL.")
    default_port = 26379 if kind == "sentinel" else 6379
    try:
        parts = [urlsplit(f"//{unquote(host)}") for host in hosts.split(",")]
        addresses = tuple(Address(part.hostname or "", part.port or default_port) for part in parts)
    except ValueError:
        raise CannotStart(f"A host or port in the Redis URL is malformed. {_ENCODE}") from None
    if not all(address.host for address in addresses):
        raise CannotStart("The Redis URL lacks a host, as in redis://HOST:6379.")
    return addresses
