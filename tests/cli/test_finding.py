"""`ls` across flows, and labels however they are spelled."""

import asyncio
import unicodedata
import uuid

import httpx
import pytest

from framewell import BadRequest, Client
from framewell_service.catalogue import Selection, catalogue, shelf
from framewell_service.catalogue.search import Search
from framewell_service.services import open_services
from framewell_service.settings import Settings
from tests.cli.running import Command
from tests.media.clips import ffmpeg
from tests.sdk.frames import fill
from tests.sequences.files import make
from tests.servers import Service, wait_until

COMPOSED = "Café Zürich"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)
MIXED = DECOMPOSED[:6] + COMPOSED[5:]


@pytest.fixture(scope="module")
def service():
    """A store of these tests' own, on two workers. Its catalogue goes into pages every few flows."""
    with Service(workers=2, env={"FRAMEWELL_TAIL_SIZE": 512}) as running:
        yield running


def labels(flows):
    return [flow.label for flow in flows]


def listed(framewell, *words):
    return [flow["label"] for flow in framewell.json("ls", *words)]


def test_a_movie_is_one_row_and_is_found_by_reel_and_timecode(framewell, client, tmp_path):
    sources = "-f lavfi -i testsrc2=s=64x36:r=25:d=2 -f lavfi -i sine=d=2 -c:v mpeg4 -c:a aac -timecode"
    ffmpeg(*sources.split(), "09:59:59:00", "-metadata:s:v", "reel_name=A003", tmp_path / "C0007.mov")
    movie = client.flow(framewell.json("ingest", tmp_path / "C0007.mov")["id"])
    client.create_flow(label="of another reel", tags={"framewell_reel": "A0031", "note": "A003"})

    [row] = [line.split() for line in framewell("ls").stdout.splitlines() if "C0007" in line]
    assert row[:7] == [movie.id, "C0007", "multi", "mpeg4+aac", "25", "50", "0:00:02.00"]
    assert row[8:] == ["A003", "09:59:59:00-10:00:00:24", "[0:0_2:0)"]
    assert len(framewell("ls", "C0007").stdout.splitlines()) == 3
    assert {"C0007", "C0007 (video)", "C0007 (audio)"} <= set(listed(framewell))
    for words in (["--timerange", "[1:0]"], ["--timerange", "[1:0]", "--label", "C0007"]):
        [line] = [line for line in framewell("ls", *words).stdout.splitlines() if "C0007" in line]
        assert movie.id in line

    assert listed(framewell, "--reel", "a003") == listed(framewell, "--search", "c0007") == ["C0007"]
    for inside in ("10:00:00:24", "09:00:00:00-09:59:59:00", "10:00:00:00-", "09:59:59:29-10:00:00;01"):
        assert listed(framewell, "--timecode", inside, "--label", "C0007") == ["C0007"]
    for outside in ("10:00:01:00-", "09:00:00:00-09:59:58:24"):
        assert listed(framewell, "--timecode", outside, "--reel", "A003") == []
    assert client.find(reel="A003", timecode="10:00:00:00") == client.find(f"{tmp_path.name}/C0") == [movie]
    assert listed(framewell, "--reel", "A003", "--timerange", "[5:0_") == []


def test_timecode_runs_past_midnight_and_a_sequence_has_its_frame_numbers(framewell, client, tmp_path):
    def flow(label, timecode):
        fill(client.create_flow(label=label, rate=25, tags={"framewell_timecode": timecode}), range(50))

    flow("midnight", "23:59:59:00")
    flow("edited badly", "noon")
    fill(client.create_flow(label="no timecode", rate=25), range(50))
    framewell("ingest", make(tmp_path, "plate.86400.dpx", "plate.86401.dpx"))
    for timecode in ("00:00:00:10", "23:59:59:10", "23:00:00:00-00:00:00:00"):
        assert listed(framewell, "--timecode", timecode) == ["midnight"]
    assert listed(framewell, "--timecode", "01:00:00:01") == ["plate"]
    assert "give --from and --to" in framewell("ls", "--timecode", "17:00:00:00").stderr
    assert "ends before it starts" in framewell.fails("ls", "--timecode", "02:00:00:00-01:00:00:00")
    assert "HH:MM:SS:FF" in framewell.fails("ls", "--timecode", "1001")


def test_search_ranks_and_pages_in_one_order(framewell, client, service):
    best_first = ["Étang Bleu", "etang_bleu 2", "bleu (ETANG)", "étangs bleus", "petangbleu", "x"]
    for label in [*best_first, "étang", "bleu"]:
        client.create_flow(
            label=label, description="L'étang" * (label == "x"), tags={"c": ["bleu"] * (label == "x")}
        )
    newer = client.create_flow(label="ETANG-BLEU").label
    assert (
        labels(client.find("étang bleu"))
        == listed(framewell, "--search", "ETANG  bleu")
        == [newer, *best_first]
    )

    paged, url = [], f"{service.url}/flows?search=etang+bleu&limit=1"
    while url:
        reply = httpx.get(url, timeout=60)
        paged += [flow["label"] for flow in reply.json()]
        url = reply.links.get("next", {}).get("url")
    assert paged == [newer, *best_first]
    # The filter passes none of the first that the scan finds.
    assert labels(client.find("etang bleu", tags={"c": "bleu"}, limit=1)) == ["x"]
    cut = framewell("ls", "--search", "etang bleu", "--limit", 2)
    assert (len(cut.stdout.splitlines()), "more than these 2" in cut.stderr) == (3, True)


@pytest.mark.parametrize(
    ("label", "typed"),
    [
        ("Łódź Tromsø", "lodz TROMSO"),
        ("Straße İzmir", "strasse izmir"),
        ("ΟΔΌΣ", "οδοσ"),
        ("東京タワーの夜", "ﾀﾜｰ"),
        ("50% (a+b)* [x] \\d 🎬", "(a+b)* \\d 🎬"),
    ],
)
def test_search_ignores_case_and_accents_and_takes_text_as_text(client, label, typed):
    flow = client.create_flow(label=label)
    assert client.find(typed) == [flow]
    assert client.find(f"{typed} .*") == client.find(f"{typed} {flow.id[:13]}") == []


def test_every_instance_finds_a_change_at_once(start_service, own_redis, tmp_path):
    one, other = (Client(start_service(tmp_path / "store", own_redis.url).url) for _ in range(2))
    assert other.find("take") == []
    flow = one.create_flow(label="first take")
    assert labels(other.find("take")) == ["first take"]
    flow.update(label="second")
    assert (other.find("take"), labels(other.find("second"))) == ([], ["second"])
    flow.destroy()
    assert other.find("second") == []
    flow.undo()
    assert labels(other.find("second")) == ["second"]


def test_a_search_that_cannot_be_meant_is_refused(framewell, client):
    assert "Give from 1 to 16" in framewell.fails("ls", "--search", " ")
    assert "reel is empty" in framewell.fails("ls", "--reel", "")
    assert "do not go with" in framewell.fails("ls", "--search", "a", "--deleted")
    for params in ({"sort_by": "label"}, {"page": "7"}):
        with pytest.raises(BadRequest):
            client.request("GET", "/flows", params={"search": "a", **params})


@pytest.mark.parametrize("stored", [COMPOSED, DECOMPOSED, MIXED], ids=["composed", "decomposed", "mixed"])
def test_a_label_or_a_tag_is_found_however_its_accents_are_spelled(framewell, client, stored):
    mark = uuid.uuid4().hex
    flow = client.create_flow(label=f"{stored} {mark}", tags={mark: stored})
    for typed in (COMPOSED, DECOMPOSED, MIXED):
        assert listed(framewell, "--tag", f"{mark}={typed}") == [f"{stored} {mark}"]
        assert client.flows(label=f"{typed} {mark}") == [flow]
        assert len(client.sources(label=f"{typed} {mark}")) == 1
    assert client.flows(label=f"Cafe Zurich {mark}") == []
    for remover, restorer in ((COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)):
        framewell("rm", f"{remover} {mark}", "--all")
        framewell("undo", f"{restorer} {mark}")


def test_flows_of_an_earlier_release_are_found_before_and_after_upkeep_indexes_them(
    start_service, tmp_path, monkeypatch
):
    async def nothing(*_):
        pass

    async def store_as_format_1_did():
        async with open_services(Settings(store=str(tmp_path))) as services:
            with monkeypatch.context() as patch:
                patch.setattr(catalogue, "replace_search_row", nothing)
                patch.setattr(shelf, "composed", str)
                for label in (f"{DECOMPOSED} 1", f"{MIXED} 2"):
                    id_ = str(uuid.uuid4())
                    document = {
                        "id": id_,
                        "source_id": id_,
                        "format": "urn:x-nmos:format:data",
                        "label": label,
                    }
                    await services.flow_documents.create(document, None, may_delete=True)
            view = await services.catalogue.table.view()
            assert len(await anext(Search("zurich", None).select(view, Selection(), 10))) == 2
            assert len(await anext(shelf.FLOWS.select(view, Selection({"label": f"{COMPOSED} 1"})))) == 1

    async def is_indexed():
        async with open_services(Settings(store=str(tmp_path))) as services:
            return await (await services.catalogue.table.view()).get(b"search") is not None

    asyncio.run(store_as_format_1_did())
    framewell = Command(start_service(tmp_path).url)
    wait_until(lambda: asyncio.run(is_indexed()))
    assert listed(framewell, "--search", "zurich") == [f"{MIXED} 2", f"{DECOMPOSED} 1"]
    assert listed(framewell, "--label", f"{COMPOSED} 2") == [f"{MIXED} 2"]


def test_flows_with_one_label_are_told_apart_by_path_and_date(framewell, tmp_path):
    ids = [
        framewell.json("ingest", make(tmp_path / day, "twin.1.dpx"))["id"] for day in ("monday", "tuesday")
    ]
    heading, *lines = framewell.fails("ls", "twin").splitlines()
    assert "2 flows have the label 'twin'" in heading
    for line, id_, day in zip(reversed(lines), ids, ("monday", "tuesday"), strict=True):
        assert all(part in line for part in (id_, "stored 20", str(tmp_path / day)))
