import re
import shutil
import tempfile
import uuid
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import ROOT, wait_until

FRAME = "/flows/{flow_id}/frames/{timestamp}"


def scrape(service):
    """By a new connection, and so from the next worker."""
    text = httpx.get(f"{service.url}/metrics", timeout=60, verify=False).raise_for_status().text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_a_scrape_is_the_sum_of_the_workers_and_survives_the_death_of_one(start_service, own_redis):
    service = start_service(redis=own_redis, workers=2)
    with httpx.Client(base_url=service.url, headers={"Connection": "close"}, timeout=60) as http:
        flow = f"/flows/{http.post('/flows', json={}).json()['id']}"
        for n in range(10):
            http.put(f"{flow}/frames/{n}:0", content=bytes(100)).raise_for_status()
        own_redis.kill()
        own_redis.start()
        wait_until(lambda: http.get(f"{flow}/frames/0:0").status_code == 200)

    def shows_it_all():
        samples = scrape(service)
        writes = {"http_route": FRAME, "http_request_method": "PUT", "http_response_status_code": "201"}
        reads = writes | {"http_request_method": "GET", "http_response_status_code": "200"}
        assert total(samples, "http_server_request_duration_seconds_count", **writes) == 10
        assert total(samples, "http_server_request_duration_seconds_bucket", **writes, le="+Inf") == 10
        assert total(samples, "framewell_http_received_bytes_total", **writes) == 1000
        assert total(samples, "framewell_http_sent_bytes_total", **reads) == 100
        assert total(samples, "framewell_store_requests_total", operation="put") == 10
        assert total(samples, "framewell_store_bytes_total", direction="write") > 1000
        assert total(samples, "framewell_commits_total", outcome="committed") >= 10
        assert total(samples, "framewell_index_lag_sum") >= 10
        assert total(samples, "process_cpu_seconds_total") > 0
        return samples

    for _ in range(2):
        samples = wait_until(shows_it_all, ignoring=AssertionError)
    service.workers()[0].kill()
    wait_until(lambda: "Starting another" in service.log)
    shows_it_all()

    documented = (ROOT / "docs/telemetry.md").read_text()
    names = {re.sub("_(bucket|count|sum)$", "", sample.name) for sample in samples}
    assert [name for name in names if f"`{name}`" not in documented] == []


def test_a_scrape_has_what_another_worker_did_a_moment_ago(start_service):
    service = start_service(workers=2)
    for done in range(1, 7):
        httpx.post(f"{service.url}/flows", json={}, timeout=60).raise_for_status()
        # Connections go to the workers in turn, and a commit is counted before its reply.
        assert total(scrape(service), "framewell_commits_total", outcome="committed") >= done


def test_a_worker_is_replaced_after_the_shared_folder_was_cleaned_away(start_service, own_redis):
    with tempfile.TemporaryDirectory() as scratch:
        service = start_service(redis=own_redis, env={"TMPDIR": scratch})
        (shared,) = Path(scratch).glob("framewell-*")
        shutil.rmtree(shared)
        service.workers()[0].kill()
        wait_until(lambda: "Starting another" in service.log)
        httpx.post(f"{service.url}/flows", json={}, timeout=20).raise_for_status()
        assert total(scrape(service), "framewell_commits_total", outcome="committed") >= 1


def test_nothing_that_a_client_sends_becomes_a_label(http):
    def series_after_odd_requests():
        words = [str(uuid.uuid4()) for _ in range(10)]
        for word in words:
            for path in (f"/{word}", f"/media/{word}", f"/flows/{word}", f"/flows/{word}/frames/{word}"):
                http.get(path, params={"x": word})
        for method in ("PATCH", "PURGE", "REPORT"):
            http.request(method, "/flows")
        lines = http.get("/metrics").text.splitlines()
        assert not any(word in line for word in [*words, "PURGE"] for line in lines)
        return {line.rpartition(" ")[0] for line in lines if re.search('"(4..)"', line)}

    first = series_after_odd_requests()
    assert any('http_request_method="_OTHER"' in series for series in first)
    assert series_after_odd_requests() == first
