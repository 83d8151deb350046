"""The service's description, its storage back end and its profiles."""

import pytest

from tests.tams.client import AUDIO, VIDEO, ids, new_id, video

TECHNICAL = ("format", "codec", "container", "essence_parameters")


def new_profile(tams, metadata=None, **fields):
    metadata = metadata or {name: video()[name] for name in TECHNICAL} | {"avg_bit_rate": 5000}
    profile = {"id": new_id(), "flow_metadata": metadata, **fields}
    return tams.post(f"/service/profiles/{profile['id']}", profile)


def test_the_service_describes_itself(tams):
    assert {"service", "flows", "sources", "flow-delete-requests"} <= set(tams.get("/"))
    tams.post("/service", {"name": "Studio", "description": "Rushes"}, 200)
    tams.post("/service", {"name": "Gallery", "api_version": "1.0"}, 200)
    about = tams.get("/service")
    assert (about["name"], about["description"], about["api_version"]) == ("Gallery", "Rushes", "8.2")
    assert about["type"].startswith("urn:x-tams:service")
    assert about["event_stream_mechanisms"] == [{"name": "webhooks"}]
    objects, urls = (int(about[f"min_{name}_timeout"].split(":")[0]) for name in ("object", "presigned_url"))
    assert objects >= 300
    assert 30 <= urls <= objects


def test_the_store_is_the_one_back_end(tams):
    path = "/service/storage-backends"
    (backend,) = tams.get(path)
    assert backend["default_storage"]
    assert tams.listed(path, reverse_order=True, **{"tag.store_product": "s3,folder"}) == [backend["id"]]
    assert tams.get(path, **{"tag.store_product": "fold"}) == []
    assert tams.get(path, **{"tag_exists.store_product": False}) == []


def test_a_profile_never_changes(tams):
    profile = new_profile(tams, label="HD", tags={"a": ["b"]}, created="2001-01-01T00:00:00Z")
    path = f"/service/profiles/{profile['id']}"
    assert profile["created"] > "2002"
    tams.refuses(400, "POST", path, profile | {"label": "SD"}, "exists")
    tams.refuses(400, "POST", f"/service/profiles/{new_id()}", profile, "id")
    tams.refuses(404, "POST", "/service/profiles/nonsense", profile)
    assert tams.get(path) == profile


def test_profiles_are_filtered_and_paged(tams):
    label = new_id()
    sound = {
        "format": AUDIO,
        "codec": "audio/aac",
        "essence_parameters": {"sample_rate": 8000, "channels": 1},
    }
    pictures, audio = (
        [new_profile(tams, label=label) for _ in range(3)],
        new_profile(tams, sound, label=label),
    )
    assert tams.listed("/service/profiles", label=label) == sorted(ids([*pictures, audio]))
    assert tams.listed("/service/profiles", label=label, format=VIDEO) == sorted(ids(pictures))
    assert tams.listed("/service/profiles", label=label, codec="audio/aac") == [audio["id"]]


@pytest.fixture
def profiled(tams):
    return tams.create(
        {"id": new_id(), "source_id": new_id(), "profile_id": new_profile(tams, label="HD")["id"]}
    )


def test_a_flow_takes_its_technical_fields_from_its_profile(tams, profiled):
    metadata = tams.get(f"/service/profiles/{profiled['profile_id']}")["flow_metadata"]
    assert metadata.items() <= tams.get(profiled.path).items()
    assert "label" not in profiled
    assert tams.listed("/flows", profile_id=profiled["profile_id"]) == [profiled.id]
    profiled.add("[0:0_1:0)")


def test_a_new_flow_may_not_override_or_make_up_a_profile(tams, profiled):
    given = {"id": new_id(), "source_id": new_id(), "profile_id": profiled["profile_id"]}
    path = f"/flows/{given['id']}"
    tams.refuses(400, "PUT", path, given | {"codec": "video/h264"}, "codec")
    tams.refuses(400, "PUT", path, given | {"profile_id": new_id()}, "profile_id")
    tams.refuses(404, "GET", path)


def test_technical_fields_change_only_once_the_profile_is_unlinked(tams, profiled):
    tams.put(profiled.path, profiled | {"label": "as it was read, with a label"})
    tams.put(f"{profiled.path}/max_bit_rate", 9000)
    tams.refuses(400, "PUT", profiled.path, profiled | {"codec": "video/h265"}, "codec")
    tams.refuses(400, "PUT", f"{profiled.path}/avg_bit_rate", 1, "profile")
    assert tams.get(profiled.path)["profile_id"] == profiled["profile_id"]

    tams.put(profiled.path, profiled | {"codec": "video/h265", "profile_id": ""})
    tams.put(f"{profiled.path}/avg_bit_rate", 1)
    assert "profile_id" not in tams.get(profiled.path)
    assert tams.get("/flows", profile_id=profiled["profile_id"]) == []
