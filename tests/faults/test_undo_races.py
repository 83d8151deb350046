"""Races between undo and `gc`, which runs here with no grace period at all."""

import pytest

from framewell_service.dates import date_time
from tests.api.remote import TICK, RemoteFlow, http, numbered, ok, refused
from tests.api.wire import span
from tests.faults.test_gc_races import collect, finish, log_of

OBJECT = r"\.object\."


@pytest.fixture(params=["frames", "flow"])
def removed(request, one):
    """The log of `one`, which has just lost its only frame, or has been deleted with it."""
    log = log_of(one.write(numbered([0])))
    ok(one.delete("_") if request.param == "frames" else one.request("DELETE"), 204)
    return log


def undo(flow):
    return flow.request("POST", "/undo")


def test_undo_that_commits_before_the_horizon_keeps_its_object(deployment, one, other, removed):
    with deployment.upkeep_sabotage.applying("hold_request", ["create"], rf"\.log\.{removed}\.") as horizon:
        gc = deployment.begin_upkeep("gc", "--grace", 0)
        horizon.wait()
        ok(undo(one))
    finish(gc)
    assert other.read() == numbered([0])


def test_undo_after_the_horizon_is_refused_though_the_object_is_still_there(
    deployment, one, removed, meanwhile
):
    """It has found the removal, and `gc` overtakes it on its way to the log."""
    with one.service.sabotage.applying("hold_request", ["create"], rf"\.log\.{removed}\.") as hold:
        undoing = meanwhile(undo, one)
        hold.wait()
        deleting = deployment.upkeep_sabotage.applying("hold_request", ["delete"], OBJECT + removed)
        deleted = deleting.__enter__()
        gc = deployment.begin_upkeep("gc", "--grace", 0)
        deleted.wait()
    try:
        refused(undoing.result(), 410, "Gone")
    finally:
        deleting.__exit__(None, None, None)
    finish(gc)
    assert deployment.keys(f".object.{removed}") == set()
    assert undo(one).status_code in (404, 409)
    assert ok(http().get(f"{one.service.url}/deleted-flows", params={"id": one.id})).json() == []


def test_gc_waits_for_an_undo_under_way_and_then_keeps_what_it_restored(
    deployment, one, other, removed, meanwhile
):
    with one.service.sabotage.applying("hold_reply", ["stat"], OBJECT + removed) as checked:
        undoing = meanwhile(undo, one)
        checked.wait()
        collect(deployment)
    ok(undoing.result())
    collect(deployment)
    assert other.read() == numbered([0])
    ok(other.request("DELETE"), 204)
    collect(deployment)
    assert deployment.keys(f".object.{removed}") == set()


def test_clip_of_the_past_keeps_its_objects_and_the_rest_is_gone(deployment, one, meanwhile):
    log, then = log_of(one.write(numbered([0])).write(numbered([1]))), date_time()
    ok(one.delete("_"), 204)
    clip, asked = RemoteFlow.create(one.service, rate="25"), {"flow_id": one.id, "as_of": then}
    with one.service.sabotage.applying("hold_reply", ["stat"], OBJECT + log) as checked:
        clipping = meanwhile(clip.post, "/references", asked | {"timerange": span(0, TICK)})
        checked.wait()
        collect(deployment)
    ok(clipping.result(), 201)
    collect(deployment)
    assert (clip.read(), len(deployment.keys(f".object.{log}"))) == (numbered([0]), 1)
    refused(clip.post("/references", asked), 410, "Gone")
