"""A bit flips on one of the three wires: from the SDK to the service or the bucket, or between those two."""

import contextlib
from types import SimpleNamespace

import pytest
from crc32c import crc32c

from framewell import Client, DigestMismatch, WriteFailed
from framewell.media.export import export_media
from framewell.media.ingest import ingest_media
from framewell_service.keys import object_key
from framewell_service.services import open_offline
from framewell_service.settings import Settings
from tests.media.clips import framemd5
from tests.sdk.frames import contents, fill, payload, payloads
from tests.servers import Relay, Service
from tests.store import raw

MIB = 1 << 20
MARKER = b"flip here"


def on(*kinds):
    return pytest.mark.parametrize("wires", kinds, indirect=True)


@pytest.fixture(scope="module")
def rigs(new_store):
    """For each kind of store, a service with a relay on every wire."""
    made = {}
    with contextlib.ExitStack() as stack:

        def relay(url):
            return stack.enter_context(contextlib.closing(Relay(url)))

        def rig(kind):
            if kind not in made:
                location, relays, env = new_store(kind), {}, {}
                if kind not in ("folder", "rados"):
                    relays = {"direct": relay(location.server.url), "inner": relay(location.server.url)}
                    env = {"FRAMEWELL_S3_PUBLIC_ENDPOINT": relays["direct"].url}
                    env["AWS_ENDPOINT_URL"] = relays["inner"].url
                service = stack.enter_context(Service(location, env=env))
                made[kind] = service, relays | {"front": relay(service.url)}
            return made[kind]

        yield rig


@pytest.fixture
def wires(request, rigs):
    service, relays = rigs(request.param)
    for relay in relays.values():
        relay.reset()
    with contextlib.ExitStack() as stack:

        def client(**options):
            return stack.enter_context(Client(relays["front"].url, **options))

        def flow(**options):
            return client(**options).create_flow(rate=25)

        yield SimpleNamespace(service=service, all=relays.values(), client=client, flow=flow, **relays)


def write(flow, how, data):
    if how == "put":
        flow.put("0:0", data)
    else:
        with flow.writer() as writer:
            writer.write("0:0", data)


def marked(size):
    return payload(0, size - 100) + MARKER + bytes(100 - len(MARKER))


@pytest.mark.parametrize("how", ["put", "writer"])
@pytest.mark.parametrize("size", [1000, 11 * MIB])
@pytest.mark.parametrize(
    ("wires", "transfer", "wire"),
    [
        *[(kind, "auto", "front") for kind in ("folder", "rados")],
        *[(kind, "direct", "direct") for kind in ("s3", "radosgw", "localstack")],
        *[(kind, "proxy", "inner") for kind in ("s3", "radosgw")],
        ("s3", "proxy", "front"),
    ],
    indirect=["wires"],
)
def test_a_damaged_frame_is_refused_sent_again_and_stored_right(wires, transfer, wire, size, how):
    flow, data = wires.flow(transfer=transfer), marked(size)
    fault = getattr(wires, wire).flip("PUT /", MARKER, times=2)
    write(flow, how, data)
    assert fault.times == 0
    assert data in raw.read(wires.service.store, object_key(next(flow.frames()).object_id))
    assert contents(flow.read()) == [data]


@on("folder", "s3")
def test_a_frame_that_is_always_damaged_is_never_acknowledged(wires):
    flow = wires.flow(transfer="direct")
    for relay in wires.all:
        relay.flip("PUT /", MARKER, times=1000)
    with pytest.raises(DigestMismatch):
        write(flow, "put", marked(1000))
    with pytest.raises(WriteFailed):
        write(flow, "writer", marked(1000))
    assert flow.frame_count() == 0


@on("s3", "radosgw")
def test_a_damaged_log_entry_is_sent_again(wires):
    flow = wires.flow()
    fault = wires.inner.flip(".log.", b"FWLOG\n", after=30, times=2)
    fill(flow, range(3))
    wires.service.restart()
    assert (fault.times, contents(flow.read())) == (0, payloads(range(3)))


@on("folder")
@pytest.mark.parametrize(
    ("request_line", "marker", "how"),
    [
        ("PUT /flows", b"/frames/", "put"),
        ("PUT /flows", b"/flows/", "put"),
        ("PUT /flows", b"Content-Digest: ", "put"),
        ("PUT /media", b"/media/", "writer"),
        ("/uploads", b'"size":', "writer"),
        ("/segments", b'"timestamp":"', "writer"),
        ("/segments", b'"offset":', "writer"),
        ("/segments", b'"size":1000,"crc32c":', "writer"),
    ],
)
def test_damage_to_what_describes_a_frame_is_refused_too(wires, request_line, marker, how):
    flow = wires.flow()
    fault = wires.front.flip(request_line, marker)
    write(flow, how, marked(1000))
    assert fault.times == 0
    assert [(str(frame.timestamp), frame.data) for frame in flow.read()] == [("0:0", marked(1000))]


@on("folder")
def test_a_damaged_timerange_deletes_no_other_frames(wires):
    flow = fill(wires.flow(), [0, 25])
    fault = wires.front.flip("DELETE /", b"timerange=%5B")
    flow.delete("[1:0_2:0)")
    assert (fault.times, contents(flow.read())) == (0, payloads([0]))


@on("folder")
def test_a_damaged_record_header_in_a_stream_stores_no_frame_at_another_time(wires):
    flow = wires.flow()
    flow.put(flow.timestamp_of(1), b"in the way, so that the pack is sent again as a stream")
    fault = wires.front.flip("/stream", b"FRAMEW", after=14)
    with pytest.raises(WriteFailed):
        fill(flow, range(3), pack_delay=60)
    assert fault.times == 0
    assert [info.timestamp for info in flow.frames()] == [flow.timestamp_of(n) for n in range(3)]


@on("s3")
def test_an_object_whose_part_got_a_damaged_etag_is_uploaded_again(wires):
    flow, data = wires.flow(transfer="direct"), marked(11 * MIB)
    fault = wires.direct.flip_reply("PUT /", b'ETag: "')
    flow.put("0:0", data)
    assert (fault.times, contents(flow.read())) == (0, [data])


@on("folder")
def test_a_damaged_description_is_asked_for_again(wires):
    flow = fill(wires.flow(), [0])
    fault = wires.front.flip_reply("/frames", b'"timestamp":"')
    assert ([str(info.timestamp) for info in flow.frames()], fault.times) == (["0:0"], 0)


READS = {
    "get": lambda flow: flow.get("0:0"),
    "read": lambda flow: next(flow.read()),
    "decodable": lambda flow: next(flow.read(decodable=True)),
    "follow": lambda flow: next(flow.follow("_")),
    "get_many": lambda flow: flow.get_many(["0:0"])[0],
}


@on("s3")
@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("size", [1000, 5 * MIB])
@pytest.mark.parametrize("wire", ["front", "inner"])
def test_a_frame_damaged_on_its_way_out_is_read_again_and_stays_in_no_cache(wires, wire, size, read):
    flow, data = wires.flow(transfer="proxy"), marked(size)
    flow.put("0:0", data)
    fault = getattr(wires, wire).flip_reply("GET /", MARKER)
    assert (READS[read](flow).data, fault.times) == (data, 0)
    [cached] = flow.fetch_ranges([(info, info.offset, info.size) for info in flow.frames()])
    assert cached == data


@on("folder", "s3", "radosgw")
@pytest.mark.parametrize("transfer", ["direct", "proxy"])
async def test_each_object_is_recorded_with_its_whole_crc(wires, transfer, monkeypatch):
    flow, location = wires.flow(transfer=transfer), wires.service.store
    fill(flow, range(100), 1000)
    fill(flow, range(100, 160), 100_000)
    flow.put("8:0", marked(1000))
    flow.put("9:0", marked(11 * MIB))
    for name, value in location.env.items():
        monkeypatch.setenv(name, value)
    async with open_offline(Settings(store=location.url)) as services:
        timeline = (await services.flows.open(flow.id)).timeline
        records = await timeline.objects({info.object_id for info in flow.frames()})
    assert len(records) >= 4
    for name, record in records.items():
        assert record.crc32c == crc32c(raw.read(location, object_key(name)))


@on("s3")
@pytest.mark.parametrize("transfer", ["auto", "proxy"])
def test_an_ingest_survives_a_flipped_bit_in_every_fifth_request(wires, transfer, shared_dir, tmp_path):
    source = shared_dir / "samples" / "sample_ac3_aac.mp4"
    for relay in wires.all:
        relay.flip_every(5)
    flow = ingest_media(wires.client(transfer=transfer), source, label=transfer, verify=True).flow
    export_media(flow, tmp_path / source.name)
    assert wires.front.flips
    assert wires.inner.flips
    assert framemd5(tmp_path / source.name) == framemd5(source)
