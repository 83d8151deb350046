"""What the environment's variables say about the network: proxies and certificate authorities."""

import contextlib
import functools
import ipaddress
import os
import ssl
from pathlib import Path

from framewell.model.errors import FramewellError


def proxy_for(scheme: str, host: str, port: int) -> str | None:
    """The URL of the proxy that leads to a server, or None to connect directly."""
    if host == "localhost" or host.endswith(".localhost"):
        return None
    address = None
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
    if address and (address.is_loopback or address.is_unspecified):
        return None
    import urllib.request  # slow to import, and loopback does not need it

    proxies = urllib.request.getproxies_environment()
    if urllib.request.proxy_bypass_environment(f"{host}:{port}", proxies):  # type: ignore[attr-defined]
        return None
    # The standard library does not know that NO_PROXY may list networks, such as 10.0.0.0/8.
    for entry in proxies.get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if address and address in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    proxy = proxies.get(scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def tls_context() -> ssl.SSLContext:
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("REQUESTS_CA_BUNDLE"))


@functools.cache
def _tls_context(instead: str | None, besides: str | None) -> ssl.SSLContext:
    setting = f"SSL_CERT_FILE={instead}"
    try:
        context = ssl.create_default_context(cafile=instead)
        setting = f"REQUESTS_CA_BUNDLE={besides}"
        if besides and Path(besides).is_dir():
            context.load_verify_locations(capath=besides)
        elif besides and besides != instead:
            context.load_verify_locations(besides)
    except OSError as error:
        raise FramewellError(
            f"Cannot load certificates from {setting} ({error.strerror}). Name a PEM file, or unset it."
        ) from None
    return context
