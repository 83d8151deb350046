import pytest

import framewell
from framewell_service.access import check_retention_change
from framewell_service.access.principal import DELETE, WRITE, Principal
from framewell_service.errors import Forbidden
from tests.access.tokens import SECRETS, bearer, flow_with_a_frame


def test_a_token_works_as_bearer_as_a_basic_password_and_in_the_url(http):
    frame, secret = f"{flow_with_a_frame(http)}/frames/0:0", SECRETS["read"]
    for how in (
        {"headers": {"Authorization": f"bearer  {secret}"}},
        {"auth": ("anyone", secret)},
        {"auth": ("", secret)},
        {"params": {"match": "exact", "access_token": secret}},
        {"params": {"access_token": secret}, "auth": ("", "")},
    ):
        assert http.get(frame, **how).content == b"frame", how


@pytest.mark.parametrize(
    "value",
    [b"", b"Bearer", b"Bearer secret-of-rea", b"Bearer \xff\xfe", b"Bearer a.b.c", b"Basic a", b"Basic Og==",
     b"Basic c2VjcmV0LW9mLXJlYWQ6", b"Digest secret-of-read", b"secret-of-read"],
)  # fmt: skip
def test_a_wrong_token_gets_401_and_a_challenge(http, value):
    reply = http.get("/metrics", headers={b"Authorization": value})
    assert (reply.status_code, reply.json()["type"]) == (401, "Unauthorized")
    assert reply.headers["WWW-Authenticate"] == 'Bearer realm="framewell", Basic realm="framewell"'


def test_a_refusal_names_the_missing_scope(http):
    reply = http.delete(flow_with_a_frame(http), headers=bearer("read+write"))
    assert reply.json()["summary"] == (
        "This request needs the scope tams-api/delete, and the token has tams-api/read, tams-api/write."
    )


@pytest.mark.parametrize("transfer", ["proxy", "direct"])
def test_the_sdk_needs_only_write_to_record_and_only_read_to_play(guarded, transfer):
    frames = [b"small", bytes(9 << 20)]
    with framewell.Client(guarded.url, token=SECRETS["write"], transfer=transfer) as client:
        flow = client.create_flow(rate="25")
        flow.put(flow.timestamp_of(0), frames[0])
        with flow.writer() as writer:
            writer.write(flow.timestamp_of(1), frames[1])
        with pytest.raises(framewell.FramewellError, match="tams-api/read"):
            flow.get("0:0")
    with framewell.Client(guarded.url, token=SECRETS["read"], transfer=transfer) as client:
        flow = client.flow(flow.id)
        assert [bytes(frame.data) for frame in flow.read()] == frames
        assert bytes(flow.get_many(["0:0"])[0].data) == frames[0]
        with pytest.raises(framewell.FramewellError, match="tams-api/write"):
            flow.put("5:0", frames[1])


@pytest.mark.parametrize("tag", ["segment_retention_offset", "flow_retention_offset"])
def test_a_writer_cannot_delete_footage_by_way_of_retention(http, tag):
    flow = flow_with_a_frame(http)
    assert http.put(f"{flow}/tags/{tag}", json="1:0", headers=bearer("write")).status_code == 403
    changed = http.get(flow, headers=bearer("read")).json() | {"tags": {tag: "1:0"}}
    assert http.put(flow, json=changed, headers=bearer("write")).status_code == 403
    assert http.put(flow, json=changed | {"read_only": True}, headers=bearer("write")).status_code == 403
    http.post("/flows", json={"id": changed["id"], "tags": changed["tags"]}, headers=bearer("write"))
    assert tag not in http.get(flow, headers=bearer("read")).json().get("tags", {})
    assert http.put(f"{flow}/tags/{tag}", json="9000:0", headers=bearer("write+delete")).is_success


def test_a_writer_may_keep_or_drop_a_retention_tag():
    def change(scopes, old, new):
        check_retention_change({"state": {"caller": Principal("someone", frozenset(scopes))}}, old, new)

    hour, second = {"segment_retention_offset": "3600:0"}, {"segment_retention_offset": "1:0"}
    change([WRITE], hour, hour | {"other": "tag"})
    change([WRITE], hour, None)
    change([WRITE, DELETE], hour, second)
    with pytest.raises(Forbidden, match="tams-api/delete"):
        change([WRITE], hour, second)


def test_a_writer_cannot_delete_footage_by_way_of_a_multi_flows_retention(http):
    def member(path):
        return {"id": path.rpartition("/")[2], "role": "track"}

    def create(token, members):
        multi = {"format": "urn:x-nmos:format:multi", "tags": tags, "flow_collection": members}
        return http.post("/flows", json=multi, headers=bearer(token))

    def collect(multi, track):
        path = f"/flows/{multi.json()['id']}/flow_collection"
        return http.put(path, json=[member(track)], headers=bearer("write")).status_code

    def tags_of(path):
        return http.get(f"{path}/tags", headers=bearer("read")).json()

    tags = {"segment_retention_offset": "9999999999:0"}
    footage = flow_with_a_frame(http)
    empty = f"/flows/{http.post('/flows', headers=bearer('write')).json()['id']}"
    assert create("write", [member(footage)]).status_code == 403
    assert collect(create("write", []), empty) == 204
    assert collect(create("admin", []), footage) == 403
    assert tags_of(footage) == tags_of(empty) == {}
    assert collect(create("admin", []), empty) == 204
    assert tags_of(empty) == tags
