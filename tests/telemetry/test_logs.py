import base64
import json
from urllib.parse import quote

import httpx
import pytest

from framewell_service.telemetry.redaction import redact
from tests.servers import Redis, wait_until
from tests.servers.redis import PASSWORD


def test_every_line_is_json_and_a_request_has_its_trace_id(http, flow, observed):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    http.get(f"{flow}/frames/1%0A%22:0", headers={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    wait_until(lambda: trace in observed.log)
    records = [json.loads(line) for line in observed.log.splitlines()]
    (record,) = [record for record in records if record.get("trace_id") == trace]
    assert (record["path"], record["status"], record["level"]) == (f'{flow}/frames/1\n":0', 400, "info")


def test_no_secret_reaches_the_log(start_service, minio):
    token, wrong, password = "the-right-token", "a-mistyped-token", quote(PASSWORD, safe="")
    env = {
        "FRAMEWELL_TOKENS": f"ada:read+write:{token}",
        "FRAMEWELL_LOG_LEVEL": "debug",
        "FRAMEWELL_ACCESS_LOG": 1,
        "OTEL_TRACES_EXPORTER": "console",
        "OTEL_TRACES_SAMPLER": "always_on",
    }
    with Redis(secure=True) as redis:
        service = start_service(minio.new_store(), redis, env=env)
        with httpx.Client(base_url=service.url, auth=("", token), timeout=60) as http:
            flow = f"/flows/{http.post('/flows', json={}).json()['id']}"
            http.put(f"{flow}/frames/0:0", content=b"frame").raise_for_status()
            signed = httpx.URL(http.get(f"{flow}/frames?presigned=true").json()[0]["url"])
            http.get("/media/a-signed-url")
            http.get("/x%0Aa forged line")
            http.delete(flow)
            redis.kill()
            for secret in (token, wrong):
                http.get(flow, params={"access_token": secret})
                http.get(flow, headers={"Authorization": f"Bearer {secret}"}, auth=None)
        service.stop()
    assert f"ada PUT {flow}/frames/0:0 201" in service.log
    assert f"ada DELETE {flow} 403" in service.log
    assert "\na forged line" not in service.log
    basic, signature = base64.b64encode(f":{token}".encode()).decode(), signed.params["X-Amz-Signature"]
    for secret in (token, wrong, password, PASSWORD, basic, signature, "a-signed-url", "Credential="):
        assert secret not in service.log


def test_with_the_sdk_disabled_the_service_works_and_has_no_metrics(start_service):
    service = start_service(env={"OTEL_SDK_DISABLED": "true"})
    with httpx.Client(base_url=service.url, timeout=60) as http:
        assert http.post("/flows", json={}).status_code == 201
        assert "OTEL_SDK_DISABLED" in http.get("/metrics").json()["summary"]
    assert "POST" not in service.log


@pytest.mark.parametrize(
    "text",
    [
        "Cannot reach redis://:SECRET@host:6379",
        "rediss://user:p@ss:SECRET@host/0",
        "redis+sentinel://host/main?sentinel_password=SECRET&db=0",
        "url='https://bucket/key?X-Amz-Credential=SECRET%2Fs3&X-Amz-Signature=SECRET'",
        "GET /flows?access_token=SECRET",
        "http://host/media/lKNHRVTZJDAwMDAwMDAwMDAw.SECRET failed",
        "http://host/links/lKNHRVTZJDAwMDAwMDAwMDAw-SECRET/file.mp4 failed",
        "{'Authorization': 'Bearer 0123456789SECRET'}",
        "bad token eyJhbGciOiJub25lIn0.eyJzdWIiOiJ4In0.SECRET",
    ],
)
def test_credentials_that_a_library_quotes_are_removed(text):
    assert "SECRET" not in redact(text)
    assert redact(text).startswith(text[:5])


def test_ordinary_text_is_kept():
    text = "Cannot write /media/footage/a.mov by http://host:8080/flows. Basic checks need a Bearer token."
    assert redact(text) == text
