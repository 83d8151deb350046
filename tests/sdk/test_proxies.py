"""The proxy variables and the certificate variables. Only the test's own proxy knows the name used here."""

import base64
import contextlib
import os
import re
import socket
import socketserver
import ssl
import threading
from urllib.parse import urlsplit

import pytest
import trustme

from framewell import Client, FramewellError, Unavailable
from framewell.transport.environment import proxy_for
from tests.sdk.frames import contents, fill, payload, payloads
from tests.servers import Service, free_port

NAME = "framewell.test"


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def service():
    with Service(env={"FRAMEWELL_ALLOWED_HOSTS": NAME}) as running:
        yield running


def _carry(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)


@pytest.fixture
def proxy(service, tmp_path):
    """Leads every request to the service. At the end of a tunnel it also speaks TLS, as NAME."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(NAME).configure_cert(tls)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            with contextlib.suppress(OSError), socket.create_connection(upstream) as far:
                data = near.recv(1 << 16)
                server.openings.append(data.partition(b"\r\n\r\n")[0].decode())
                if data.startswith(b"CONNECT"):
                    near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    near = tls.wrap_socket(near, server_side=True)
                    data = near.recv(1 << 16)
                threading.Thread(target=_carry, args=(far, near), daemon=True).start()
                while data:
                    far.sendall(re.sub(rb"^([A-Z]+) http://[^/]+", rb"\1 ", data))
                    data = near.recv(1 << 16)
                far.shutdown(socket.SHUT_RDWR)

    upstream = "127.0.0.1", urlsplit(service.url).port
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.openings = True, []
        server.address, server.ca = f"127.0.0.1:{server.server_address[1]}", tmp_path / "ca.pem"
        authority.cert_pem.write_to_path(server.ca)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("scheme", "trust", "opening"),
    [
        ("http", "SSL_CERT_FILE", f"POST http://{NAME}/flows "),
        ("https", "SSL_CERT_FILE", f"CONNECT {NAME}:443 "),
        ("https", "REQUESTS_CA_BUNDLE", f"CONNECT {NAME}:443 "),
    ],
)
def test_frames_travel_through_the_proxy(proxy, monkeypatch, scheme, trust, opening):
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:p%40ss@{proxy.address}")
    monkeypatch.setenv(trust, str(proxy.ca))
    with Client(f"{scheme}://{NAME}", retry_for=0) as client:
        flow = client.create_flow(rate=25)
        flow.put("0:0", payload(0, 100_000))
        assert contents(flow.read("[0:0]", decodable=True)) == [payload(0, 100_000)]
    assert proxy.openings[0].startswith(opening)
    assert f"Basic {base64.b64encode(b'me:p@ss').decode()}" in proxy.openings[0]


def test_a_tag_named_like_a_parent_folder_stays_a_tag_through_a_proxy(proxy, flow, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    proxied = Client(f"http://{NAME}").flow(flow.id)
    proxied.set_tag("..", "up")
    assert proxied.tags[".."] == "up"
    proxied.delete_tag("..")
    assert ".." not in proxied.tags


def test_a_certificate_from_an_unknown_authority_is_refused_at_once(proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    with pytest.raises(FramewellError, match=f"certificate of https://{NAME}.*REQUESTS_CA_BUNDLE"):
        Client(f"https://{NAME}").flows()
    assert len(proxy.openings) == 1


def test_loopback_is_never_proxied(proxy, service, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.address)
    assert contents(fill(Client(service.url).create_flow(rate=25), range(3)).read()) == payloads(range(3))
    assert proxy.openings == []


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        *[(host, False) for host in ("localhost", "::1", "127.8.9.1", "a.inside.test", "192.0.2.7")],
        *[(host, True) for host in ("notinside.test", "198.51.100.7", "localhost.test")],
    ],
)
def test_no_proxy_names_hosts_domains_and_networks(monkeypatch, host, proxied):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", "inside.test, 192.0.2.0/24")
    assert proxy_for("https", host, 443) == ("http://proxy.test:3128" if proxied else None)


def test_a_bad_setting_is_named_and_its_password_is_not(monkeypatch, tmp_path):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable, match="through the proxy") as dead:
        Client(f"http://{NAME}", retry_for=0).flows()
    monkeypatch.setenv("HTTP_PROXY", "socks5://me:secret@127.0.0.1:1")
    with pytest.raises(FramewellError, match="HTTP_PROXY must be like") as unknown:
        Client(f"http://{NAME}").flows()
    assert "secret" not in f"{dead.value}{unknown.value}"
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
    with pytest.raises(FramewellError, match=r"REQUESTS_CA_BUNDLE=.*absent"):
        Client(f"https://127.0.0.1:{free_port()}").flows()
