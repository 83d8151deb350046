"""Fixtures for every test. docs/development.md lists them."""

import contextlib
import functools
import os
import signal
import threading

import httpx
import pytest
from hypothesis import HealthCheck, settings

from tests.servers import ROOT, Ceph, LocalStack, MinIO, RadosGateway, Redis, Service, StoreLocation, skip
from tests.servers.service import forget_own_settings

pytest_plugins = ["tests.tams.coverage"]
# Run only when named, as `make test-image` does.
collect_ignore = ["image"]

_NO_SHARED = "is absent: it holds the TAMS specification and samples"
STORE_KINDS = ["folder", "s3", "rados"]
_STORE_SERVERS = {"s3": "minio", "rados": "ceph", "localstack": "localstack", "radosgw": "radosgw"}

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("explore", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests spend their time waiting for a server or a clock."""
    return os.cpu_count() + 1


def _share_tls_contexts():
    """Each `httpx.get` would read every root certificate again, which takes ten times as long as the rest."""
    transports = httpx._transports.default
    make = transports.create_ssl_context
    cached = functools.cache(lambda _authorities, **options: make(**options))
    transports.create_ssl_context = lambda **options: cached(os.environ.get("SSL_CERT_FILE"), **options)


def pytest_configure():
    forget_own_settings()
    _share_tls_contexts()
    # A run that is terminated stops its servers too, as it does on Ctrl-C.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # A background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def _fail_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        if os.environ.get("FRAMEWELL_TEST_WITHOUT_SHARED") and _NO_SHARED in report.longrepr[2]:
            return report
        report.outcome = "failed"
        report.longrepr = f"CI runs every test, but this one was skipped. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.fixture(scope="session")
def shared_dir():
    folder = ROOT.parent / "shared"
    return folder if folder.is_dir() else skip(f"{folder} {_NO_SHARED}")


@pytest.fixture(scope="session")
def redis_server():
    """Shared. A test that stops or empties Redis takes `own_redis`."""
    with Redis() as server:
        yield server


@pytest.fixture
def own_redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def minio():
    with MinIO() as server:
        yield server


@pytest.fixture(scope="session")
def localstack():
    with LocalStack() as server:
        yield server


@pytest.fixture(scope="session")
def ceph():
    with Ceph() as server:
        yield server


@pytest.fixture(scope="session")
def radosgw(ceph):
    with RadosGateway(ceph) as server:
        yield server


@pytest.fixture(scope="session")
def new_store(request, tmp_path_factory):
    """Makes an empty store of a kind: folder, s3 (MinIO), rados, localstack or radosgw."""

    def make(kind="folder"):
        if kind == "folder":
            return StoreLocation(str(tmp_path_factory.mktemp("store")))
        return request.getfixturevalue(_STORE_SERVERS[kind]).new_store()

    return make


@pytest.fixture(params=STORE_KINDS)
def store_location(request, new_store, monkeypatch):
    """An empty store of each kind, with its variables set in this process too."""
    location = new_store(request.param)
    for name, value in location.env.items():
        monkeypatch.setenv(name, value)
    return location


@pytest.fixture
def start_service():
    """Takes the arguments of `Service`. What it starts ends with the test, which shows its log on failure."""
    with contextlib.ExitStack() as stack:

        def start(*args, **kwargs):
            service = stack.enter_context(Service(*args, **kwargs))
            stack.callback(lambda: print(f"Log of {service.url}:\n{service.log[-8000:]}"))
            return service

        yield start


@pytest.fixture(scope="session")
def service():
    with Service(workers=2) as running:
        yield running


@pytest.fixture(scope="session")
def s3_service(minio):
    with Service(minio.new_store(), workers=2) as running:
        yield running


@pytest.fixture(scope="session")
def rados_service(ceph):
    with Service(ceph.new_store(), workers=2) as running:
        yield running


@pytest.fixture(scope="session", params=STORE_KINDS)
def any_service(request):
    return request.getfixturevalue("service" if request.param == "folder" else f"{request.param}_service")
