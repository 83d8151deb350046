import subprocess
import sys
import time

import pytest

from framewell_service.errors import Damaged
from framewell_service.keys import object_key, parts_of, spread
from framewell_service.maintenance.gc import Collector
from tests.api.remote import TICK, http, numbered, ok, put_part
from tests.api.wire import span
from tests.servers import free_port, wait_until

LATER = -7200


def one_by_one(flow, frames):
    for frame in frames:
        ok(flow.put(frame.time, frame.data), 201)
    return flow


def entry_keys(site):
    """Each log's entries in order, the catalogue's under that name."""
    logs = {}
    for key in sorted(site.keys("log"), key=lambda key: int(parts_of(key)[2])):
        logs.setdefault(parts_of(key)[1], []).append(key)
    return logs


def test_reclaims_what_was_deleted_and_keeps_the_rest(any_site):
    site, frames = any_site, numbered(range(12))
    flow = one_by_one(site.flow(), frames)
    ok(site.flow().write(numbered(range(3))).request("DELETE"), 204)
    ok(flow.delete(span(0, 5 * TICK)), 204)
    before = site.keys()

    assert "Would reclaim 6 objects" in site.command("gc", "--grace", "0", "--dry-run").stdout
    assert site.keys() == before
    waiting = site.gc(grace=3600)
    assert (waiting.objects, site.keys() >= before) == (0, True)

    done = site.command("gc", "--grace", "0")
    assert (done.returncode, "Reclaimed 6 objects" in done.stdout) == (0, True), done
    assert f"({waiting.waiting_bytes:,} bytes)" in done.stdout
    assert site.keys("object") == {object_key(row["object_id"]) for row in flow.listing()}
    assert len(site.keys("log")) < 13
    site.service.restart()
    site.service.redis.flush()
    assert flow.read() == frames[5:]
    assert one_by_one(flow, numbered([20])).summary()["frames"] == 8
    assert site.command("scrub").returncode == 0


def test_an_upload_is_kept_until_its_deadline(any_site):
    flow = any_site.flow()
    waiting, _abandoned = flow.segment_of(numbered([0])), flow.segment_of(numbered([1]))
    assert any_site.gc().objects == 0
    ok(flow.post("/segments", waiting), 201)
    assert any_site.gc(LATER).objects == 1
    assert flow.read() == numbered([0])


@pytest.mark.parametrize("store_location", ["s3"], indirect=True)
def test_aborts_a_multipart_upload_once_it_has_expired(any_site):
    data = bytes(11 << 20)
    upload = ok(any_site.flow().post("/uploads", {"size": len(data)}), 201).json()
    ok(put_part(upload["parts"][0], data))
    assert [any_site.gc(grace).uploads for grace in (0, LATER, LATER)] == [0, 1, 0]


def test_an_object_lives_until_its_last_reference_goes(site):
    frames = numbered(range(3))
    origin, clip = one_by_one(site.flow(), frames), site.flow()
    ok(clip.post("/references", {"flow_id": origin.id, "timerange": span(TICK, 3 * TICK)}), 201)
    ok(origin.request("DELETE"), 204)
    assert site.gc(LATER).objects == 1
    assert clip.read() == frames[1:]
    ok(clip.request("DELETE"), 204)
    assert site.gc(grace=3600).objects == 0
    assert site.gc().objects == 2
    assert site.keys("object") == set()


def test_a_clip_deleted_lately_does_not_shelter_what_it_never_used(site):
    origin, clip = one_by_one(site.flow(), numbered(range(2))), site.flow()
    ok(clip.post("/references", {"flow_id": origin.id, "timerange": "[0:0]"}), 201)
    ok(origin.delete("_"), 204)
    between = time.time()
    ok(clip.request("DELETE"), 204)

    async def collect(services):
        return await Collector(services, time.time() - between).run()

    assert site.offline(collect).objects == 1


def test_a_chosen_id_is_free_again_once_its_object_is_gone(site):
    flow, asked = site.flow(), {"object_ids": ["reel/1"]}
    url = ok(flow.post("/storage", asked), 201).json()["media_objects"][0]["put_url"]["url"]
    ok(http().put(url, content=b"media"))
    ok(flow.post("/segments", {"object_id": "reel/1", "timerange": "[0:0_1:0)"}), 201)
    site.gc(LATER)
    ok(flow.post("/storage", asked), 400)
    ok(flow.request("DELETE", "/segments"), 204)
    assert site.gc().objects == 1
    ok(flow.post("/storage", asked), 201)


def log_of(flow):
    return flow.listing()[0]["object_id"].split("-")[0]


def recorded_damage(site, log):
    return site.offline(lambda services: services.tables.open(log).log.floors.refresh()).damage


@pytest.mark.parametrize("harm", ["garble", "hole", "newer"])
def test_a_damaged_flow_keeps_all_that_it_may_need_and_the_rest_is_collected(site, harm):
    damaged, origin, other = (one_by_one(site.flow(), numbered(range(5))) for _ in range(3))
    log, others = log_of(damaged), log_of(other)
    ok(damaged.post("/references", {"flow_id": origin.id, "timerange": "[0:0]", "ts_offset": "9:0"}), 201)
    ok(damaged.delete("[0:0_0:40000000)"), 204)
    for flow in (origin, other):
        ok(flow.delete("_"), 204)
    path = site.path(entry_keys(site)[log][2])
    if harm == "hole":
        path.unlink()
    else:
        path.write_bytes(b"rot" if harm == "garble" else b"FWLOG\n\x00\x63" + path.read_bytes()[8:])
    before = site.keys()

    assert list(site.gc(dry_run=True).skipped) == [log]
    assert site.keys() == before
    done = site.command("gc", "--grace", "0")
    assert (done.returncode, damaged.id in done.stderr) == (1, True), done
    assert site.keys("object") == {key for key in before if ".object." in key and others not in key}
    assert site.keys() >= {key for key in before if log in key}


def test_a_gap_that_only_the_listing_shows_is_recorded(site):
    log = log_of(one_by_one(site.flow(), numbered(range(3))))
    last = site.path(entry_keys(site)[log][-1])
    beyond = site.path(spread(f"log.{log}.500"))
    beyond.parent.mkdir(exist_ok=True)
    beyond.write_bytes(last.read_bytes())
    assert list(site.gc(LATER).skipped) == [log]
    assert recorded_damage(site, log).witness.position == 500


def test_a_log_that_the_catalogue_has_lost_stops_it_and_is_recorded(site):
    ok(one_by_one(site.flow(), numbered(range(2))).delete("_"), 204)
    one_by_one(site.flow(), numbered(range(2)))
    site.service.kill()
    site.path(entry_keys(site)["catalogue"][-1]).unlink()
    before = site.keys()
    with pytest.raises(Damaged, match="backup"):
        site.gc(LATER)
    assert site.keys() >= before
    assert recorded_damage(site, "catalogue")


def test_a_full_store_is_collected_though_retention_cannot_write(site):
    flow = one_by_one(site.flow(), numbered(range(6)))
    ok(flow.delete(span(0, 2 * TICK)), 204)
    ok(flow.request("PUT", "/tags/segment_retention_offset", json="3600:0"), 204)
    done = site.command("gc", "--grace", "0", full=True)
    assert "Reclaimed 2 objects" in done.stdout, done
    assert (done.returncode, "no room" in done.stderr) == (1, True)
    assert flow.read() == numbered(range(2, 6))


def test_a_deleted_flow_leaves_no_pages(site):
    flow = one_by_one(site.flow().write(numbered(range(4, 3000))), numbered(range(4)))

    def table_bytes():
        return sum(site.path(key).stat().st_size for key in site.keys("page") | site.keys("root"))

    site.gc()
    assert table_bytes() > 10_000
    ok(flow.request("DELETE"), 204)
    site.gc()
    assert table_bytes() < 1000
    site.service.redis.flush()
    ok(flow.request("GET"), 404)


def test_goes_on_once_a_damaged_flow_is_deleted(site):
    flow = one_by_one(site.flow(), numbered(range(5)))
    (entries,) = (keys for name, keys in entry_keys(site).items() if name != "catalogue")
    site.path(entries[2]).write_bytes(b"rot")
    ok(flow.request("DELETE"), 204)
    assert site.gc().objects == 5


def test_leaves_alone_what_is_not_its_own(site):
    foreign = [site.path(key) for key in ("ab/notes.txt", object_key("0" * 16 + "-000000001-" + "0" * 16))]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("someone's")
    assert site.gc(LATER).unowned == 1
    assert all(path.exists() for path in foreign)


def test_keeps_the_log_entries_that_a_webhook_has_yet_to_send(site):
    webhook = {"url": f"http://127.0.0.1:{free_port()}/", "events": ["flows/segments_added"]}
    ok(http().post(f"{site.service.url}/service/webhooks", json=webhook), 201)
    one_by_one(site.flow(), numbered(range(8)))
    assert site.gc().log_files == 0


def test_instances_collect_by_themselves(make_site, start_service):
    upkeep = {"FRAMEWELL_UPKEEP_INTERVAL": 0.5, "FRAMEWELL_GC_GRACE": 0}
    site = make_site(**upkeep)
    second = start_service(site.service.store, site.service.redis, env=upkeep)
    flow = one_by_one(site.flow(), numbered(range(4))).via(second)
    site.service.kill()
    ok(flow.delete(span(0, 2 * TICK)), 204)
    wait_until(lambda: len(site.keys("object")) == 2, "gc", timeout=120)
    assert flow.read() == numbered([2, 3])


@pytest.mark.parametrize("command", ["gc", "scrub"])
def test_a_wrong_store_is_one_line_and_creates_nothing(tmp_path, command):
    for store in (tmp_path / "absent", tmp_path):
        words = [sys.executable, "-m", "framewell", command, "--store", store]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr.count("\n"), str(store) in done.stderr) == (1, 1, True), done
    assert not list(tmp_path.iterdir())


def test_an_undo_leaves_out_what_was_collected_in_a_full_store(site):
    flow = one_by_one(site.flow(), numbered(range(2)))
    ok(flow.delete("_"), 204)
    assert "Reclaimed 2 objects" in site.command("gc", "--grace", "0", full=True).stdout
    (undone,) = ok(flow.request("POST", "/undo")).json()["flows"]
    assert (undone["restored"], undone["lost"], flow.read()) == (0, 2, [])


def test_its_horizons_give_a_later_run_nothing_to_commit(site):
    ok(one_by_one(site.flow(), numbered(range(6))).delete(span(0, 2 * TICK)), 204)
    ok(one_by_one(site.flow(), numbered(range(2))).request("DELETE"), 204)

    def ends():
        site.gc()
        return {log: keys[-1] for log, keys in entry_keys(site).items() if log not in ("gc", "catalogue")}

    assert ends() == ends() == ends()
