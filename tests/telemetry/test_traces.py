import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from framewell_service.errors import CannotStart
from framewell_service.telemetry.providers import start_providers
from tests.servers import free_port, wait_until

APPLICATION = """
import sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from framewell import Client

provider = TracerProvider(resource=Resource({"service.name": "application"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[2] + "/v1/traces")))
trace.set_tracer_provider(provider)
with Client(sys.argv[1], transfer="proxy") as client:
    flow = client.create_flow()
    with trace.get_tracer("test").start_as_current_span("job") as job:
        flow.put("0:0", b"frame")
        flow.get("0:0")
print(f"{job.get_span_context().trace_id:032x}")
"""
FRAME = "/flows/{flow_id}/frames/{timestamp}"


def traced(flags="01"):
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{secrets.token_hex(8)}-{flags}"}


def test_one_trace_runs_from_the_sdk_through_the_service_to_redis_and_the_store(observed, collector):
    command = [sys.executable, "-c", APPLICATION, observed.url, collector.http_url]
    trace = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    read = collector.await_span(trace, f"GET {FRAME}")
    collector.await_span(trace, f"PUT {FRAME}")
    spans = {span.id: span for span in collector.spans(trace)}

    def path(span):
        return f"{path(spans[span.parent])} > {span.name}" if span.parent else span.name

    put, get = f"job > framewell.put > PUT > PUT {FRAME}", f"job > framewell.get > GET > GET {FRAME}"
    assert {
        f"{put} > store put",
        f"{put} > commit > store create",
        f"{put} > commit > redis EVALSHA",
        f"{get} > redis EVALSHA",
        f"{get} > store get",
    } <= {path(span) for span in spans.values()}
    assert (read.service, read.attributes["http.response.body.size"]) == ("framewell", "5")


@pytest.mark.parametrize("place", range(26, 31))
def test_a_traced_write_shows_its_commit_among_untraced_ones(http, flow, collector, place):
    """It may go alone, or lead a group of frames, or join one."""
    trace, headers = traced()
    with ThreadPoolExecutor(8) as pool:
        writes = [
            pool.submit(http.put, f"{flow}/frames/{n}:0", content=b"x", headers=headers if n == place else {})
            for n in range(60)
        ]
    assert {write.result().status_code for write in writes} == {201}
    collector.await_span(trace, "PUT")
    wait_until(lambda: {"commit", "store create"} <= {span.name for span in collector.spans(trace)})


def test_a_trace_holds_only_its_own_request(http, flow, collector, observed):
    (first, upload), (unsampled, declined), (last, marker) = traced(), traced("00"), traced()
    # Large, so that the connection's reading is paused and resumed from within the request.
    http.put(f"{flow}/frames/0:0", content=bytes(20 << 20), headers=upload).raise_for_status()
    http.get(f"{flow}/frames/0:0").raise_for_status()
    http.get(flow, headers=declined).raise_for_status()
    http.get(flow, headers={"traceparent": "00-nonsense"}).raise_for_status()
    http.get(flow, headers=marker)
    collector.await_span(last, "GET /flows/{flow_id}")
    assert collector.spans(unsampled) == []
    assert sum(first in line for line in observed.log.splitlines()) == 1


def test_a_signed_url_is_not_exported(http, flow, collector):
    url = http.post(f"{flow}/uploads", json={"size": 1}).json()["parts"][0]["url"]
    trace, headers = traced()
    http.put(f"{url}?access_token=hunter2", content=b"x", headers=headers).raise_for_status()
    assert collector.await_span(trace, "PUT /media/{token}").attributes["url.path"] == "/media/REDACTED"
    assert url.rpartition(".")[2] not in collector.process.log
    assert "hunter2" not in collector.process.log


def test_grpc_the_default_sampling_and_the_flush_at_exit(start_service, collector):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.grpc_url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_SERVICE_NAME": "by-grpc",
        "OTEL_BSP_SCHEDULE_DELAY": 600_000,
        "OTEL_METRIC_EXPORT_INTERVAL": 600_000,
    }
    service = start_service(env=env)
    with httpx.Client(base_url=service.url, timeout=60) as http:
        flow = f"/flows/{http.post('/flows', json={}).json()['id']}"
        http.put(f"{flow}/frames/0:0", content=b"frame")
        for _ in range(1500):
            http.get(f"{flow}/frames/0:0")
    assert service.stop() == 0
    # One in a hundred falls outside these bounds in fewer than one run in a million.
    assert 1 <= sum((s.service, s.name) == ("by-grpc", f"GET {FRAME}") for s in collector.spans()) <= 50
    metrics = collector.metrics("by-grpc")
    assert sum(int(point["count"]) for point in metrics["http.server.request.duration"]) == 1502
    assert {
        "framewell.http.sent",
        "framewell.commits",
        "framewell.store.requests",
        "framewell.store.bytes",
    } <= metrics.keys()


def test_a_collector_that_is_down_holds_up_nothing(start_service):
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "OTEL_TRACES_SAMPLER": "always_on",
    }
    service = start_service(env=env)
    assert httpx.post(f"{service.url}/flows", json={}, timeout=60).status_code == 201
    assert service.stop(timeout=20) == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1:1"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_TRACES_SAMPLER_ARG", "10%"),
        ("OTEL_TRACES_SAMPLER_ARG", "2"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, collector, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.http_url)
    monkeypatch.setenv(name, value)
    with pytest.raises(CannotStart, match=f"{name} must be"):
        start_providers.__wrapped__()
