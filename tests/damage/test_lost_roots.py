"""A log loses roots, pages, floors or its hint, or entries that a root already holds."""

import pytest

from framewell_service.keys import parts_of
from framewell_service.maintenance.damage.pages import readable_pages
from tests.api.remote import TICK, numbered, ok
from tests.api.wire import span
from tests.damage.conftest import SMALL_TAILS, entry, is_refused, takes_more
from tests.store import raw


def folded(scene, flow):
    """Gives the log a root at its end, and returns the keys of the pages that this names, in order."""

    async def fold(services):
        table = services.tables.open(flow.log)
        await table.fold()
        log = table.log
        root = await log.roots.read(await log.roots.newest((await log.floors.refresh()).root))
        assert not (await readable_pages(log, root.pages)).lost

        async def leaves(refs):
            return [
                leaf
                for ref in refs
                for leaf in (await leaves(await log.pages.read(ref)) if ref.level else [ref])
            ]

        return [(ref.start, log.pages.key(ref.name)) for ref in await leaves(root.pages)]

    scene.settle()
    return scene.offline(fold)


def page_of(pages, kind):
    return [key for start, key in pages if start.startswith(kind)][1]


def test_entry_that_a_root_holds_is_only_lost_history(paged):
    flow = paged.recorded(20)
    folded(paged, flow)
    paged.lose(lost := entry(flow.log, 3))
    paged.forget()
    assert lost in paged.run("scrub", 1)
    assert flow.read() == numbered(range(20))
    assert "Raised its floor" in paged.run("scrub --repair")
    assert paged.offline(lambda services: services.tables.open(flow.log).at(12)).tip.position == 12
    takes_more(flow, range(20))


@pytest.mark.parametrize(
    ("kind", "what", "harm"),
    [
        ("folder", "root", "lose"),
        ("folder", "root", "garble"),
        ("folder", "page", "garble"),
        ("s3", "page", "lose"),
        ("rados", "root", "lose"),
    ],
)
def test_newest_root_or_its_page_is_written_again_from_the_entries(make_scene, kind, what, harm):
    scene = make_scene(kind, SMALL_TAILS)
    flow = scene.recorded(30)
    pages = folded(scene, flow)
    key = page_of(pages, b"o/") if what == "page" else scene.names("root", flow.log)[-1]
    getattr(scene, harm)(key)
    assert key in scene.run("scrub", 1)
    assert "Wrote a new root" in scene.run("scrub --repair")
    takes_more(flow, range(30))
    scene.collect(0)
    scene.run("scrub")
    scene.forget()
    assert flow.read() == numbered([*range(30), 900])


def test_older_root_is_passed_by_the_floor(paged):
    flow = paged.recorded(20)
    folded(paged, flow)
    paged.lose(lost := paged.names("root", flow.log)[1])
    paged.garble(hint := paged.names("hint", flow.log)[0])
    said = paged.run("scrub", 1)
    assert (lost in said, hint in said) == (True, True)
    paged.run("scrub --repair")
    paged.forget()
    takes_more(flow, range(20))


@pytest.mark.parametrize(("which", "harm"), [(0, "lose"), (-1, "lose"), (-1, "garble")])
def test_floor_is_replaced(paged, which, harm):
    flow = paged.recorded(8)
    paged.collect(0)
    for frame in numbered(range(8, 16)):
        flow.write([frame])
    paged.collect(0)
    floors = paged.names("floor", flow.log)
    assert len(floors) == 2
    getattr(paged, harm)(floors[which])
    paged.forget()
    paged.run("scrub", 1)
    paged.run("scrub --repair")
    takes_more(flow, range(16))


@pytest.mark.parametrize("kind", [b"o/", b"s/", b"u/"])
def test_rollback_gives_up_only_the_frames_of_a_page_that_nothing_can_replace(paged, kind):
    flow = paged.recorded(40)
    pages = folded(paged, flow)
    paged.collect(0)
    assert {parts_of(key)[2] for key in paged.names("log", flow.log)} == {"41", "42"}
    paged.lose(lost := page_of(pages, kind))
    assert lost in paged.run("scrub --repair", 1)
    said = paged.run(f"rollback {flow.id}")
    kept = [frame.time // TICK for frame in flow.read()]
    assert len(kept) == 40 if kind == b"u/" else 25 < len(kept) < 40
    assert f"Keeps {len(kept)} frames, and gives up {40 - len(kept)} frame" in said
    assert said.count("No longer uses") == 40 - len(kept)
    takes_more(flow, kept)

    ok(flow.delete(span(0, 900 * TICK)), 204)
    paged.run("gc --confirm-repair")
    paged.collect(-7200)
    assert len(paged.keys("object")) == 1
    paged.run("scrub")


def test_process_that_has_a_folded_flow_in_memory_stops_writing_when_its_log_is_lost(paged):
    flow = paged.recorded(3)
    folded(paged, flow)
    assert flow.read() == numbered(range(3))
    put_back = paged.lose_log(flow.log)
    is_refused(flow)
    put_back()
    paged.run("scrub --repair")
    takes_more(flow, range(3))
    assert entry(flow.log, 5) in raw.names(paged.location)
