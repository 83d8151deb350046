"""Two instances behind HAProxy, Redis under Sentinel, MinIO and clients, each on a host of its own."""

import contextlib
import os
import shutil
import signal
import tempfile

import click
import httpx
import psutil
import pytest

from tests.faults.deployment import Deployment
from tests.faults.run import TINY_TAILS
from tests.faults.wires import Digests
from tests.servers import MinIO, RedisSentinel
from tests.servers.haproxy import HAProxy
from tests.servers.network import Network
from tests.servers.service import forget_own_settings

_TIMEOUT = httpx.Timeout(12, connect=3).as_dict()


@contextlib.contextmanager
def own_network():
    """For a command, whose whole process moves there."""
    forget_own_settings()
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "*"
    scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="fw-")

    def end_at_once(*_):
        """An orderly end would wait out the outage. The namespaces go with the processes."""
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(130)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, end_at_once)
    try:
        with Network() as network:
            yield network
    except pytest.skip.Exception as absent:
        raise click.ClickException(absent.msg) from None
    finally:
        tempfile.tempdir = None
        shutil.rmtree(scratch, ignore_errors=True)


class Site(contextlib.ExitStack):
    def __init__(self, network, without=""):
        super().__init__()
        self.network, self._without = network, without

    def __enter__(self):
        add = self.network.add_host
        with contextlib.ExitStack() as stack:
            self.balancer = HAProxy(add("balancer"))
            stack.callback(self.balancer.close)
            self.minio = stack.enter_context(MinIO(add("minio")))
            names = ["redis-1", "redis-2", "sentinel-1", "sentinel-2", "sentinel-3"]
            self.redis = stack.enter_context(RedisSentinel(hosts=[add(name) for name in names]))
            self.clients = {name: add(name) for name in ("workload", "python", "node")}
            self.network.keep_apart(self.clients.values(), self.minio.host)
            env = {"FRAMEWELL_PUBLIC_URL": self.balancer.url, "FRAMEWELL_ALLOW_ANONYMOUS": "true"}
            env["FAULTS_WITHOUT"] = self._without
            hosts, store = [add("instance-1"), add("instance-2")], self.minio.new_store()
            self.deployment = stack.enter_context(
                Deployment(store, self.redis, 2, env, TINY_TAILS[1:], hosts=hosts)
            )
            self.instances = self.balancer.instances = self.deployment.instances
            self.balancer.start()
            self.push(stack.pop_all())
        return self


class ThroughBalancer(Digests):
    """The workload's requests, from its own host."""

    def __init__(self, site):
        super().__init__(verify=site.balancer.certificates.context())
        self._host = site.clients["workload"]

    def handle_request(self, request):
        request.extensions["timeout"] = _TIMEOUT
        if request.url.path.endswith("/uploads"):
            request.url = request.url.copy_set_param("proxy", "true")
        # Unless the service itself has answered, the request may still be on its way, as after a time-out.
        try:
            with self._host.entered():
                response = super().handle_request(request)
        except (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError) as error:
            raise httpx.ReadTimeout(str(error)) from error
        if response.status_code in (408, 502, 503, 504) and "html" in response.headers["content-type"]:
            response.close()
            raise httpx.ReadTimeout(f"The balancer answered {response.status_code}.")
        return response
