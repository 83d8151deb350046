"""Each SDK carries out the one list of scenarios, and must leave what the sync Python SDK leaves."""

import functools
import json
import re
from contextlib import closing

import pytest

from framewell import AsyncClient, Client, FlowNotFound
from framewell.media.ingest import ingest_media
from framewell.model.crc import crc32c
from tests.access.issuer import IssuerSite
from tests.js import drivers, node
from tests.js.desk import Desk
from tests.js.scenarios import MOVIES, SCENARIOS
from tests.media import stock
from tests.media.clips import ffmpeg
from tests.servers import Service, free_port, require
from tests.servers.relay import Relay

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_STOCK = "-f lavfi -i testsrc2=s=64x32:r=25:d=2 -f lavfi -i anoisesrc=d=2 -c:v libx264"
_OF_ONE_RUN = ("created", "metadata_updated", "segments_updated", "metadata_version")


@pytest.fixture(scope="module")
def given():
    port = free_port()
    with IssuerSite() as issuer:
        env = {"FRAMEWELL_OIDC_ISSUER": issuer.url, "FRAMEWELL_OIDC_AUDIENCE": "framewell"}
        env["FRAMEWELL_CORS_ORIGINS"] = f"http://127.0.0.1:{port}"
        with (
            Service(env=env) as service,
            closing(Relay(service.url)) as relay,
            closing(Desk(issuer, relay)) as desk,
            Client(service.url, token=functools.partial(desk.token, "usual")) as client,
        ):
            yield client, {"url": relay.url, "desk": desk.url, "page_port": port}


@pytest.fixture(scope="module")
def movies(given, tmp_path_factory):
    ids = {}
    for name, (suffix, rate, seconds, words) in MOVIES.items():
        path = tmp_path_factory.mktemp("movie") / f"movie.{suffix}"
        inputs = f"-f lavfi -i testsrc2=s=64x32:r={rate}:d=3 -f lavfi -i anoisesrc=d={seconds}:seed=1"
        ffmpeg(*f"{inputs} -c:v prores {words}".split(), path)
        ids[f"movie {name}"] = ingest_media(given[0], path).flow.id
    folder = tmp_path_factory.mktemp("stock")
    ffmpeg(*f"{_STOCK} -g 25 -c:a aac -f segment -segment_time 0.99".split(), folder / "%d.ts")
    return ids | {"movie stock": stock.muxed(given[0], [folder / "0.ts", folder / "1.ts"], "video/mp2t").id}


@pytest.fixture(scope="module")
def outcomes(given, movies, request, tmp_path_factory):
    """For an SDK and a scenario, what each step gave."""
    setting = given[1] | {"names": movies}
    chosen = {item.callspec.params["name"] for item in request.session.items if item.module is request.module}
    lists = {
        name: [{"call": s.call, "args": s.args, "options": s.options} | s.checks for s in steps]
        for name, steps in SCENARIOS.items()
        if name in chosen
    }

    @functools.cache
    def in_javascript(sdk):
        path = tmp_path_factory.mktemp("scenarios") / "scenarios.json"
        path.write_text(json.dumps(lists))
        more = {"chromium": str(require(sdk))} if sdk == "chromium" else {"transfer": "direct"}
        env = {"FRAMEWELL_TEST_GIVEN": json.dumps(setting | more)}
        return json.loads(node.run("node", "test/drive.js", path, env=env))

    @functools.cache
    def of(sdk, name):
        if kind := {"sync": Client, "async": AsyncClient}.get(sdk):
            return drivers.run(kind, lists[name], setting)
        return in_javascript(sdk)[name]

    return of


@pytest.fixture(scope="module")
def stored(given):
    """All that a flow is: its document, its frames, the bytes before each in its object, and its tracks."""

    @functools.cache
    def describe(flow_id):
        try:
            flow = given[0].flow(flow_id)
        except FlowNotFound:
            return None
        infos = list(flow.frames())
        # A cut makes an object of one frame, with a header. Any other frame is a reference, or in a pack.
        cut = [i for i in infos if [other.object_id for other in infos].count(i.object_id) == 1]
        heads = flow.fetch_ranges((i, 0, i.offset) for i in cut if "framewell_joined" in flow.tags)
        return {
            "document": {name: value for name, value in flow.metadata.items() if name not in _OF_ONE_RUN},
            "rate": str(flow.rate),
            "frames": [
                f"{i.timestamp} {i.duration} {i.size} {i.crc32c} {i.keyframe} {i.discard}" for i in infos
            ],
            "heads": [crc32c(head) for head in heads],
            "tracks": [describe(member["id"]) for member in flow.metadata.get("flow_collection", ())],
        }

    def left_by(outcomes):
        values = [outcome.get("gives") for outcome in outcomes]
        flows = [describe(value["flow"]) for value in values if isinstance(value, dict) and "flow" in value]
        return json.loads(_UUID.sub("an id", json.dumps(flows)))

    return left_by


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("sdk", ["sync", "async", "node", "chromium"])
def test_scenario(sdk, name, outcomes, stored):
    ours, pythons = outcomes(sdk, name), outcomes("sync", name)
    for step, outcome, python in zip(SCENARIOS[name], ours, pythons, strict=True):
        assert outcome.get("fails") == step.checks.get("fails"), (step, outcome)
        assert step.checks.get("wording", "") in outcome.get("why", ""), (step, outcome)
        if "gives" in step.checks:
            assert outcome["gives"] == step.checks["gives"], step
        elif "name" not in step.checks:
            assert outcome.get("gives") == python.get("gives"), step
    assert stored(ours) == stored(pythons)
