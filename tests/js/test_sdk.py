import os

import httpx
import pytest
import trustme

from tests.compatibility.conftest import release
from tests.js.node import run_tests
from tests.servers import free_port

__all__ = ["release"]

TOKEN = "a-token-that-is-long-enough-for-tests"


def test_golden_streams():
    run_tests("golden")


def test_http_and_tls(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ca"))
    for name in ("127.0.0.1", "other.invalid"):
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(tmp_path / name)
    run_tests("http", pem=str(tmp_path / "127.0.0.1"), other=str(tmp_path / "other.invalid"))


@pytest.mark.parametrize(
    ("server", "transfer"), [("service", "auto"), ("service", "direct"), ("s3_service", "auto")]
)
def test_in_node(request, server, transfer):
    run_tests("node", url=request.getfixturevalue(server).url, transfer=transfer)


def test_it_works_with_a_released_service(release, start_service):
    source = os.pathsep.join(str(release / part) for part in ("clients/python", "service"))
    service = start_service(env={"PYTHONPATH": source})
    assert "content-digest" not in httpx.get(f"{service.url}/flows").headers, "This is today's service"
    run_tests("node", url=service.url, transfer="direct")


def test_in_chromium(start_service, minio, chromium):
    port = free_port()
    settings = {"FRAMEWELL_CORS_ORIGINS": f"http://127.0.0.1:{port}", "FRAMEWELL_ADMIN_TOKEN": TOKEN}
    service = start_service(minio.new_store(), env=settings)
    run_tests("browser", url=service.url, token=TOKEN, page_port=port, chromium=chromium)


def test_over_a_bad_link(start_service):
    service = start_service(env={"FRAMEWELL_ADMIN_TOKEN": TOKEN})
    run_tests("faults", url=service.url, token=TOKEN, store=service.store.url)
