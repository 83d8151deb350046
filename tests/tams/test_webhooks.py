"""Registering webhooks, and the events that they are sent."""

from tests.api.remote import RemoteFlow, numbered
from tests.servers.process import wait_until
from tests.tams.client import Tams, fetched, multi, new_id, second, video

ADDED, DELETED = "flows/segments_added", "flows/segments_deleted"


def subjects(events):
    """Each event's type, and the id of its flow or source."""
    return [
        (kind, body.get("flow_id") or body.get("source_id") or (body.get("flow") or body["source"])["id"])
        for kind, body in events
    ]


def test_a_webhook_is_kept_as_given_but_its_key_is_never_returned(tams, new_receiver):
    fields = {"api_key_name": "X-Key", "tags": {"a": ["b"]}, "flow_ids": [], "presigned": False}
    receiver = new_receiver(tams, **fields, api_key_value="hush", status="disabled")
    webhook, path = receiver.webhook, receiver.path
    assert fields.items() <= webhook.items()
    assert tams.get(path) == webhook
    changed = tams.put(path, webhook | {"events": [], "api_key_value": "hush again"}, 201)
    assert tams.get(path) == changed == webhook | {"events": []}
    assert "hush" not in str([webhook, tams.get("/service/webhooks"), tams.service.log])

    tams.refuses(400, "PUT", path, webhook | {"id": new_id()}, "id")
    for name, value in [("api_key_name", "Host"), ("api_key_name", "a b"), ("api_key_value", "a\r\nb: c")]:
        tams.refuses(400, "PUT", path, webhook | {name: value}, name)
    tams.delete(path)
    tams.refuses(404, "GET", path)


def test_webhooks_are_listed_by_url(tams, new_receiver):
    tag = new_id()
    made = [new_receiver(tams, status="disabled", tags={tag: str(n)}).webhook for n in range(4)]
    ordered = [webhook["id"] for webhook in sorted(made, key=lambda webhook: webhook["url"])]
    assert tams.listed("/service/webhooks", **{f"tag_exists.{tag}": True}) == ordered
    assert tams.listed("/service/webhooks", reverse_order=True, **{f"tag.{tag}": "0,1,2,3"}) == ordered[::-1]
    assert tams.listed("/service/webhooks", **{f"tag.{tag}": "2"}) == [made[2]["id"]]


def test_every_type_of_event_is_sent_with_the_key(tams, spec, new_receiver):
    receiver = new_receiver(tams, api_key_name="Authorization", api_key_value="Bearer hush")
    flow = tams.create(video())
    object_id = flow.add(second(3), b"pictures")
    assert fetched(receiver.until(ADDED, object_id)[-1][1]["segments"][0]) == b"pictures"
    tams.delete(f"{flow.path}/segments", timerange="[0:0_9:0)")
    tams.put(f"{flow.path}/label", "flow")
    tams.put(f"{flow.source_path}/label", "source")
    tams.delete(flow.path)

    events = receiver.until("sources/deleted", flow["source_id"])
    bodies = dict(events)
    assert sorted(kind for kind, _ in events) == sorted(spec.document["webhooks"])
    assert [kind for kind, _ in events[:3]] == ["sources/created", "flows/created", ADDED]
    assert bodies["flows/created"] == {"flow": flow}
    assert bodies[DELETED] == {"flow_id": flow.id, "timerange": second(3)}
    assert bodies["flows/updated"]["flow"]["label"] == "flow"
    assert bodies["sources/updated"]["source"]["label"] == "source"
    assert {attempt.headers["authorization"] for attempt in receiver.attempts} == {"Bearer hush"}
    assert tams.get(receiver.path)["status"] == "started"


def test_filters_choose_the_events(tams, new_receiver):
    member, loose = video(), video()
    whole = tams.create(multi(member))
    member, loose = tams.create(member), tams.create(loose)
    loose.add(second(9))

    def of_flow(flow):
        return {(ADDED, flow.id), ("flows/deleted", flow.id)}

    def of_source(flow):
        return {("sources/deleted", flow["source_id"])}

    everything = of_flow(member) | of_flow(loose) | (sources := of_source(member) | of_source(loose))
    cases = [
        ({"flow_ids": []}, everything),
        ({"flow_ids": [loose.id]}, of_flow(loose) | sources),
        ({"source_ids": [loose["source_id"]]}, of_flow(loose) | of_source(loose)),
        ({"flow_collected_by_ids": [whole.id]}, of_flow(member) | sources),
        ({"flow_collected_by_ids": []}, of_flow(loose) | sources),
        ({"source_collected_by_ids": [whole["source_id"]]}, of_flow(member) | of_source(member)),
        ({"source_collected_by_ids": []}, of_flow(loose) | of_source(loose)),
        ({"flow_ids": [loose.id], "source_ids": [member["source_id"]]}, of_source(member)),
    ]
    kinds = [ADDED, "flows/deleted", "sources/deleted"]
    receivers = [new_receiver(tams, events=kinds, **fields) for fields, _ in cases]
    # A wrong event would come before the second round's last right one.
    for _ in range(2):
        for flow in (member, loose):
            flow.add(second(0))
            tams.delete(flow.path)
            tams.create(flow)
    for receiver, (fields, expected) in zip(receivers, cases, strict=True):
        wait_until(lambda r=receiver, e=expected: len(r.taken()) >= 2 * len(e), fields)
        assert sorted(subjects(receiver.taken())) == sorted([*expected] * 2), fields
        assert second(9) not in str(receiver.taken())


def test_a_webhook_chooses_urls_as_a_query_does(tams, flow, new_receiver):
    cases = [
        ({}, {}),
        ({"accept_get_urls": []}, {"accept_get_urls": ""}),
        ({"accept_get_urls": ["copy"]}, {"accept_get_urls": "copy"}),
        ({"accept_storage_ids": [(unknown := new_id())]}, {"accept_storage_ids": unknown}),
        ({"presigned": True},) * 2,
        ({"presigned": False, "verbose_storage": True, "include_object_timerange": True},) * 2,
    ]
    receivers = [new_receiver(tams, events=[ADDED], flow_ids=[flow.id], **fields) for fields, _ in cases]
    # A segment and its URLs must arrive together.
    object_id = flow.add(second(0), get_urls=[{"url": "x:y", "label": "copy"}])
    for receiver, (_, query) in zip(receivers, cases, strict=True):
        ((_, event),) = receiver.until(ADDED, object_id)
        sent, listed = event["segments"], flow.segments(**query)
        for url in (*sent[0]["get_urls"], *listed[0]["get_urls"]):
            url["url"] = url.get("presigned") or url["url"]
        assert sent == listed


def test_frames_are_events_too_and_a_split_adds_nothing(tams, new_receiver):
    frames = RemoteFlow.create(tams.service, rate="25")
    receiver = new_receiver(tams, events=[ADDED, DELETED], flow_ids=[frames.id])
    frames.write(numbered(range(75)))
    frames.delete(second(1))
    frames.write(numbered(range(100, 125)))
    told = [
        (kind, part["timerange"])
        for kind, body in receiver.until(ADDED, second(4))
        for part in body.get("segments", [body])
    ]
    assert told == [(ADDED, "[0:0_3:0)"), (DELETED, second(1)), (ADDED, second(4))]


def test_a_disabled_webhook_misses_events_and_keeps_its_key(tams, flow, new_receiver):
    key = {"api_key_name": "X-Key", "api_key_value": "hush"}
    receiver = new_receiver(tams, events=["flows/updated", ADDED], flow_ids=[flow.id], **key)
    tams.put(f"{flow.path}/label", "before")
    receiver.until("flows/updated", "before")
    tams.put(receiver.path, receiver.webhook | {"status": "disabled"}, 201)
    tams.put(f"{flow.path}/label", "while disabled")
    missed = flow.add(second(0))
    tams.put(receiver.path, receiver.webhook, 201)
    tams.put(f"{flow.path}/label", "after")
    receiver.until("flows/updated", "after")
    told = str(receiver.until(ADDED, flow.add(second(1))))
    assert "while disabled" not in told
    assert missed not in told
    assert receiver.attempts[-1].headers["x-key"] == "hush"

    elsewhere = new_receiver(tams, status="disabled")
    tams.put(receiver.path, receiver.webhook | {"url": elsewhere.url}, 201)
    elsewhere.until(ADDED, flow.add(second(2)))
    assert "x-key" not in elsewhere.attempts[-1].headers


def test_what_an_undo_brings_back_is_sent_as_new(tams, new_receiver):
    flow = tams.create(video())
    object_id = flow.add(second(3), b"pictures")
    tams.delete(flow.path)
    receiver = new_receiver(tams, flow_ids=[flow.id], events=["flows/created", ADDED])
    assert RemoteFlow(tams.service, flow.id).request("POST", "/undo").json()["done"]
    events = receiver.until(ADDED, object_id)
    assert subjects(events) == [("flows/created", flow.id), (ADDED, flow.id)]
    assert fetched(events[-1][1]["segments"][0]) == b"pictures"


def test_events_are_sent_while_redis_is_full(start_service, own_redis, spec, new_receiver):
    own_redis.client.config_set("maxmemory", 1)
    tams = Tams(start_service(redis=own_redis), spec)
    receiver = new_receiver(tams)
    assert receiver.until(ADDED, tams.create(video()).add(second(3), b"pictures"))
