"""The spec's examples are accepted, and what its schemas forbid is refused."""

import copy

import pytest

from framewell_service.errors import BadRequest
from framewell_service.tams import shapes
from framewell_service.tams.posting import SegmentPost
from framewell_service.webhooks.registry import WebhookPost
from tests.tams.client import new_id, object_path, second, video

ABSENT = object()
ODD_VALUES = [ABSENT, None, True, -1, 0, 1.5, "", "?", [], [1], {}]
MANAGED = {"created", "metadata_updated", "segments_updated", "timerange", "collected_by"}
MAPPING = {
    "track_index": 0,
    "format_track_index": 1,
    "audio_track": {"channel_numbers": [0], "channel_range": "0_1"},
    "mp2ts_container": {"pid": 257},
    "mxf_container": {"package_uid": "urn:uuid:7a1b0c5e-1111-4222-8333-444455556666", "track_id": 1},
    "isobmff_container": {"track_id": 1},
}


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(1, len(value))):
            yield (*path, key)
            yield from places(value[key], (*path, key))
        if isinstance(value, dict):
            yield (*path, "unheard_of")


def mutated(example, path, value):
    parent = mutant = copy.deepcopy(example)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    if value is ABSENT:
        del parent[path[-1]]
    return mutant


def mutants(examples, values=ODD_VALUES):
    """Each with one field changed, and that field's name."""
    seen = set()
    for example in examples:
        for path in places(example):
            place = (
                (example.get("format") if path[0] == "essence_parameters" else None, path)
                if isinstance(example, dict)
                else path
            )
            if place not in seen:
                seen.add(place)
                # The keys of `tags` are users' text, not fields.
                names = [
                    key
                    for key in (path[: path.index("tags") + 1] if "tags" in path else path)
                    if isinstance(key, str)
                ]
                yield from ((mutated(example, path, value), (names or [""])[-1]) for value in values)


class Stage:
    """Sends an example to a place that is ready for it."""

    def __init__(self, tams, spec, receiver):
        self.tams, self.spec, self.receiver = tams, spec, receiver
        self.flow = tams.create(video())
        self.object = self.flow.add(second(0))
        self.backend = tams.get("/service/storage-backends")[0]["id"]

    def fitted(self, operation, example):
        """Its path, and the example with this service's ids. A webhook's URL is our own receiver's."""
        flow, path = self.flow, operation.split()[1]
        ids = {"flowId": flow.id, "sourceId": flow["source_id"], "name": "tag", "objectId": self.object}
        if isinstance(example, dict):
            example = dict(example)
            ids |= dict.fromkeys(["flowId", "profileId"] if "id" in example else [], example.get("id"))
            if "storage_id" in example:
                example["storage_id"] = self.backend
            if "events" in example:
                example["url"] = self.receiver.url
                ids["webhookId"] = self.receiver.webhook["id"]
                example |= {"id": ids["webhookId"]} if "id" in example else {}
        return path.format(**ids), example

    def state(self):
        paths = [
            self.flow.path,
            self.flow.source_path,
            f"{self.flow.path}/segments",
            object_path(self.object),
        ]
        lists = ["/flows", "/sources", "/service/profiles", "/service/webhooks"]
        return [self.tams.get(path, presigned=False, limit=3) for path in [*paths, *lists, "/service"]]


@pytest.fixture
def stage(tams, spec, new_receiver):
    return Stage(tams, spec, new_receiver(tams, status="disabled"))


def test_every_example_request_is_accepted(tams, spec, stage):
    examples = [(name, example) for name in spec.operations for example in spec.example_requests(name)]
    assert len(examples) > 20
    for operation, example in sorted(examples, key=lambda pair: "profiles" not in pair[0]):
        path, body = stage.fitted(operation, example)
        if operation.endswith("/segments"):
            stage.flow.upload(object_ids=[body["object_id"]])
        reply = tams.request(operation.split()[0], path, body)
        assert reply.is_success, (operation, reply.text)
        if operation == "POST /service/webhooks":
            tams.delete(f"{path}/{reply.json()['id']}")
        if operation.endswith("/read_only"):
            tams.put(path, False)


def flow_examples(spec):
    examples = [spec.file(path) for path in sorted(spec.folder.glob("examples/flow-get-*.json"))]
    assert examples
    return examples


def test_every_example_flow_comes_back_as_it_was_stored(tams, spec):
    for example in flow_examples(spec):
        given = example | {"id": new_id(), "source_id": new_id()}
        given.pop("profile_id", None)
        found = tams.get(tams.create(given).path)
        assert {k: found[k] for k in given.keys() - MANAGED} == {k: given[k] for k in given.keys() - MANAGED}


def test_a_forbidden_body_is_refused_by_name_and_changes_nothing(tams, spec, stage):
    before, refused = stage.state(), 0
    for operation in spec.operations:
        fitted = [stage.fitted(operation, example) for example in spec.example_requests(operation)]
        for path, example in fitted[:2]:
            wholes = [(value, "") for value in ODD_VALUES[1:]]
            for body, name in [*wholes, *mutants([example], [ABSENT, None])]:
                if spec.fault(body, spec.body_of(operation)["schema"]):
                    tams.refuses(400, operation.split()[0], path, body, name)
                    refused += 1
    assert refused > 250
    assert stage.state() == before


def check_flow(document):
    shapes.check(document, shapes.FlowCommon, "flow")
    shapes.check(document, shapes.Technical, "flow")


def disagreements(spec, schema, examples, check):
    for mutant, name in mutants(examples):
        try:
            check(mutant)
            refusal = None
        except BadRequest as error:
            refusal = str(error)
        fault = spec.fault(mutant, schema)
        if (fault is None) != (refusal is None) or name not in (refusal or name):
            yield name, mutant, refusal, fault and fault.message


def test_flows_are_judged_as_the_schema_judges_them(spec):
    rare = video(
        container_mapping=MAPPING, status="ingesting", read_only=False, max_bit_rate=1, timerange="_"
    )
    rare["essence_parameters"] |= {"init_segments": True, "vfr": False}
    examples = sorted([rare, *flow_examples(spec)], key=lambda example: len(str(example)))
    for example in examples:
        example.pop("profile_id", None)
    assert list(disagreements(spec, "flow-put", examples, check_flow)) == []


def test_segments_and_webhooks_are_judged_as_the_schemas_judge_them(spec):
    segment = spec.example("flow-segment-post") | {"get_urls": [{"url": "x:y", "label": "z"}]}
    segment |= {"ts_offset": "0:0", "last_duration": "0:0", "object_timerange": "_", "init_object_id": "i"}
    segment |= dict.fromkeys(["sample_offset", "sample_count", "key_frame_count"], 1)
    found = disagreements(spec, "flow-segment-post", [segment], lambda v: shapes.check(v, SegmentPost, ""))
    # An empty id could never be asked for by URL.
    assert [(name, mutant[name]) for name, mutant, *_ in found] == [("object_id", ""), ("init_object_id", "")]

    webhook = spec.example("webhook-post") | {
        "accept_get_urls": ["a"],
        "tags": {"a": "b"},
        "status": "created",
    }
    for name, field in spec.file("schemas/webhook.json")["properties"].items():
        webhook.setdefault(name, [new_id()] if field.get("type") == "array" else True)
    found = disagreements(spec, "webhook-post", [webhook], lambda v: shapes.check(v, WebhookPost, ""))
    assert [(name, mutant[name]) for name, mutant, *_ in found] == [("api_key_name", "?")]


@pytest.mark.parametrize(
    "fields",
    [
        {"container": "video/mp2t\n"},
        {"codec": "video/h264\n"},
        {"container_mapping": {"audio_track": {"channel_range": "0_1\n"}}},
        {"source_id": "7a1b0c5e-1111-7222-8333-444455556666"},
        {"id": "7a1b0c5e-1111-4222-8333-444455556666"},
    ],
    ids=str,
)
def test_a_near_miss_is_refused(tams, flow, fields):
    tams.refuses(400, "PUT", flow.path, flow | fields, *fields)
    assert tams.get(flow.path) == flow


@pytest.mark.parametrize("name", ["framewell_rate", "segment_retention_offset", "flow_retention_offset"])
def test_a_tag_that_the_service_acts_on_must_make_sense(tams, name):
    flow = tams.create(video(essence_parameters={"frame_width": 1, "frame_height": 1, "vfr": True}))
    for value in ("soon", "", [], ["25"], "-1:0", "1/0", "1e999999999"):
        tams.refuses(400, "PUT", f"{flow.path}/tags/{name}", value, name)
    assert tams.get(flow.path) == flow


def test_a_forbidden_query_is_refused_by_name(tams, spec, stage):
    refused = 0
    for operation, described in spec.operations.items():
        method, path = operation.split()
        for parameter in described.get("parameters", []) if method != "HEAD" else []:
            if "$ref" in parameter:
                parameter = spec.document["components"]["parameters"][parameter["$ref"].rpartition("/")[2]]
            for text in ("what,", "[01:0_2:0)", "_\n") if parameter["in"] == "query" else ():
                if spec.fault(text, parameter["schema"]):
                    name = parameter["name"].format(name="x")
                    tams.refuses(400, method, stage.fitted(operation, None)[0], naming=name, **{name: text})
                    refused += 1
    assert refused > 100
    for path in ("/flows", "/sources", f"{stage.flow.path}/segments"):
        tams.refuses(400, "GET", path, naming="limit", limit=0)
        tams.refuses(400, "GET", path, naming="page", page="\0")
