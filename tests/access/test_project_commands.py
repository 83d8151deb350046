"""The command line, with tokens that have classes."""

import shutil
import sys

import pytest

from framewell.media.recording.feeds import Feed
from framewell.media.recording.recorder import Recorder
from tests.media.clips import ffmpeg
from tests.sequences.files import make


def made_by(projects, work):
    """The classes of each flow that `work` creates, originals too."""

    def flows():
        lists = [
            projects.get("admin", "/flows", limit=1000, **more)
            for more in ({}, {"tag_exists.framewell_original_of": True})
        ]
        return {flow["id"]: flow.get("tags", {}).get("auth_classes") for some in lists for flow in some}

    before = flows()
    work()
    return {id: classes for id, classes in flows().items() if id not in before}


@pytest.fixture
def card(projects, tmp_path):
    make(folder := tmp_path / "card", "notes.txt")
    make(folder / "stills", "shot.0001.exr", "shot.0002.exr", "shot.0003.exr")
    shutil.copy(projects.movie, folder)
    return folder


@pytest.mark.parametrize("what", ["movie.mp4", "stills", "-r"])
def test_two_projects_ingest_the_same_path_and_each_resumes_its_own(projects, card, what):
    words = ["ingest", *([card, what] if what == "-r" else [card / what])]
    for token in ("news", "sport"):
        command = projects.command(token)
        made = made_by(projects, lambda command=command: command(*words, "--verify"))
        assert made and all(classes == [token] for classes in made.values())
        assert made_by(projects, lambda command=command: command(*words)) == {}


@pytest.mark.parametrize("token", ["admin", "both"])
def test_a_tree_is_ingested_into_one_project_and_moves_whole_to_another(projects, card, tmp_path, token):
    label, news, sport = f"card of {token}", projects.command("news"), projects.command("sport")
    ingest = ["ingest", "-r", card, "--label", label, "--tag", "auth_classes=news"]
    made = made_by(projects, lambda: projects.command(token)(*ingest))
    assert len(made) >= 6 and set(made.values()) == {"news"}
    news("export", label, tmp_path / "news", "--original")
    assert label in sport.fails("export", label, tmp_path / "sport", "--original")

    projects.command(token)("edit", label, "--tag", "auth_classes=sport")
    assert not any(projects.reaches("news", id) for id in made)
    sport("export", label, tmp_path / "sport", "--original")
    assert (tmp_path / "sport/movie.mp4").read_bytes() == projects.movie.read_bytes()
    sport("rm", label, "--all")
    assert not any(projects.reaches("admin", id) for id in made)


def test_a_project_clips_removes_and_restores_footage_that_it_shares(projects, tmp_path):
    news = projects.command("news")
    projects.command("both")("ingest", projects.movie, "--label", "shared", "--start", "0:0")
    made = made_by(projects, lambda: news("clip", "shared", "[0:0_0:400000000)", "--label", "cut"))
    assert len(made) >= 3 and all(classes == ["news"] for classes in made.values())
    before = news.json("status")
    news("rm", "cut", "--all")
    assert news.json("status")["flows"] == before["flows"] - len(made)
    assert (
        "cut" in news("ls", "--deleted").stdout
        and "cut" not in projects.command("sport")("ls", "--deleted").stdout
    )
    news("undo", "cut")
    news("export", "cut", tmp_path / "cut.mp4")
    assert news.json("status") == before and before["gc"] is None
    assert news("status").stdout.startswith("Classes news.")


def test_two_projects_record_one_label_and_each_goes_on_with_its_own(projects, tmp_path, monkeypatch):
    def record(token, *changes):
        ffmpeg("-i", projects.movie, *changes, feed := tmp_path / "feed.ts")
        with feed.open("rb") as stdin, projects.client(token) as client:
            monkeypatch.setattr(sys, "stdin", stdin)
            return made_by(projects, Recorder(client, Feed("camera", "-"), tmp_path / token).run)

    for token in ("news", "sport"):
        assert list(record(token, "-c", "copy").values()) == [[token]] * 3
    # A recorder with no classes gives a new track those of the recording.
    projects.command("sport")("rm", "camera", "--all")
    assert list(record("admin", "-s", "32x18", "-c:v", "libx264", "-an").values()) == [["news"]]


def test_a_conform_finds_only_the_sources_of_its_projects(projects, tmp_path):
    projects.command("news")("ingest", projects.movie, "--label", "take")
    (edit := tmp_path / "cut.edl").write_text(
        "001  take  V  C  00:00:00:00 00:00:00:10 01:00:00:00 01:00:00:10\n"
    )
    words = "conform", edit, "--label", "conformed"
    assert "no source was found" in projects.command("sport").fails(*words)
    assert list(made_by(projects, lambda: projects.command("news")(*words)).values()) == [["news"]]
