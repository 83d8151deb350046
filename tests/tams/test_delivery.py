"""Webhooks when receivers or instances fail."""

from itertools import pairwise
from pathlib import Path

from framewell_service.log import Floor
from framewell_service.services import open_offline
from framewell_service.settings import Settings
from framewell_service.webhooks import delivery, registry
from tests.servers.process import wait_until
from tests.tams.client import second, video
from tests.tams.leader import restart_without_leader
from tests.tams.receiver import HANG

ADDED = "flows/segments_added"


def test_a_failing_receiver_is_tried_ever_more_slowly_and_loses_nothing(tams, flow, new_receiver):
    receiver = new_receiver(tams, events=["flows/updated"], flow_ids=[flow.id])
    receiver.status = 503
    for label in "abc":
        tams.put(f"{flow.path}/label", label)
    wait_until(lambda: len(receiver.attempts) >= 3, "three tries")
    tams.put(receiver.path, receiver.webhook | {"events": ["flows/updated", "flows/deleted"]}, 201)
    receiver.status = 200
    events = receiver.until("flows/updated", '"label": "c"')
    assert [body["flow"]["label"] for _, body in events] == ["a", "b", "c"]
    pauses = [later.time - earlier.time for earlier, later in pairwise(receiver.attempts[:3])]
    assert all(pause >= least for pause, least in zip(pauses, (0.25, 0.5), strict=True))


def test_dead_receivers_hold_up_neither_writes_nor_others_and_redirects_lead_nowhere(
    tams, flow, new_receiver
):
    hung, moved, healthy = (new_receiver(tams, events=[ADDED], flow_ids=[flow.id]) for _ in range(3))
    target = new_receiver(tams, status="disabled")
    hung.status, moved.status, moved.location = HANG, 307, target.url
    flow.add(second(0))
    wait_until(lambda: hung.attempts, "a request that hangs")
    healthy.until(ADDED, flow.add(second(1)))
    # A second try would mean that the first had to time out.
    assert len(hung.attempts) == 1
    wait_until(lambda: len(moved.attempts) >= 2, "the redirect to count as a failure")
    assert target.attempts == []


def test_events_outlive_the_instance_that_wrote_them_and_all_of_redis(own_tams, new_receiver):
    tams, service = own_tams, own_tams.service
    receiver = new_receiver(tams)
    kept, gone = tams.create(video()), tams.create(video())
    receiver.until(ADDED, kept.add(second(0)))
    receiver.status = 500
    refused = kept.add(second(1))
    wait_until(lambda: refused in str(receiver.attempts), "a try")

    restart_without_leader(service)
    receiver.status = 200
    untold, fleeting = kept.add(second(2)), gone.add(second(0))
    tams.delete(gone.path)
    service.kill()
    service.redis.flush()
    assert untold not in str(receiver.attempts)
    service.start()
    for object_id in (refused, untold, fleeting):
        receiver.until(ADDED, object_id)
    receiver.until("flows/deleted", gone.id)

    service.redis.flush()
    receiver.until(ADDED, kept.add(second(3)))


async def test_a_receiver_that_stays_dead_gets_the_status_error(own_tams, new_receiver, monkeypatch):
    tams = own_tams
    restart_without_leader(tams.service)
    receiver = new_receiver(tams, events=["flows/created"])
    receiver.status = 500
    tams.create(video())
    monkeypatch.setattr(delivery, "_LONGEST_PAUSE", 0)
    monkeypatch.setattr(delivery, "GIVE_UP_SECONDS", 0)
    async with open_offline(Settings(store=tams.service.store.url)) as services:
        (record,) = await registry.active_webhooks(services.catalogue)
        await delivery.Delivery(services, record).run()
    stopped = tams.get(receiver.path)
    assert (stopped["status"], stopped["error"]["summary"]) == ("error", "The receiver answered 500.")
    tams.refuses(400, "PUT", receiver.path, stopped | {"status": "disabled"}, "status")
    assert tams.put(receiver.path, stopped | {"status": "created"}, 201) == receiver.webhook

    receiver.status = 200
    tams.service.redis.flush()
    receiver.until("flows/created", tams.create(video()).id)


async def test_a_damaged_flow_holds_up_no_other_and_is_sent_once_it_is_mended(own_tams, new_receiver):
    tams, service = own_tams, own_tams.service
    receiver = new_receiver(tams, events=[ADDED, "flows/deleted"])
    restart_without_leader(service)
    broken, gone, sound = (tams.create(video()) for _ in range(3))
    delayed, _ = broken.add(second(0)), gone.add(second(0))
    async with open_offline(Settings(store=service.store.url)) as services:
        logs = [(await services.flows.open(flow.id)).table.log for flow in (broken, gone)]
    tams.delete(gone.path)
    paths = [Path(service.store.url, log.key(2)) for log in logs]
    whole = paths[0].read_bytes()
    for path in paths:
        path.write_bytes(b"rot")
    service.redis.client.delete(*service.redis.client.keys("*:upkeep"))
    receiver.until(ADDED, sound.add(second(0)))
    receiver.until("flows/deleted", gone.id)
    wait_until(lambda: f"gets no events of flow {broken.id}" in service.log, "the error")
    paths[0].write_bytes(whole)
    service.restart()
    receiver.until(ADDED, delayed)


async def test_a_floor_that_a_repair_raised_stops_no_webhook(own_tams, new_receiver):
    tams, service = own_tams, own_tams.service
    receiver, flow = new_receiver(tams, events=[ADDED]), tams.create(video())
    receiver.until(ADDED, flow.add(second(0)))
    # A receiver that fails has the cursor saved at once.
    receiver.status = 500
    given_up = flow.add(second(1))
    wait_until(lambda: str(receiver.attempts).count(given_up) > 1 and len(receiver.attempts) > 2, "two tries")
    service.kill()
    async with open_offline(Settings(store=service.store.url)) as services:
        table = (await services.flows.open(flow.id)).table
        await table.fold()
        root = (await table.log.read_hint()).root
        await table.log.floors.publish(
            Floor(position=root.tip.position, commit=root.tip.commit, root=root.number)
        )
    receiver.status = 200
    service.start()
    assert given_up not in str(receiver.until(ADDED, flow.add(second(2))))
    assert tams.get(receiver.path)["status"] == "started"
