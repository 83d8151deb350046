import pickle

import pytest

from framewell import Client, Forbidden, FrameNotFound, NotFound, Snapshot
from framewell.datasets import Windows


def test_a_kept_index_and_its_tickets_serve_only_those_who_reach_the_flows_now(
    projects, tmp_path, monkeypatch
):
    def opened(token, host):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / host))
        return Windows(Snapshot(Client(projects.url, token=token), snapshot.metadata), {"state": [0]})

    state = projects.flow("both")
    with projects.client("both") as client:
        snapshot = client.create_snapshot(state, flows=[client.create_flow(tracks={"state": state})])
    windows = opened("news", "first")
    assert windows[0]["state"].tobytes() == b"frame"
    with pytest.raises(NotFound):
        opened("stranger", "second")
    with pytest.raises(FrameNotFound):
        opened("stranger", "first")[0]

    projects.set_classes("admin", state, ["sport"]).raise_for_status()
    with pytest.raises(FrameNotFound, match="no longer reaches"):
        pickle.loads(pickle.dumps(windows))[0]
    with pytest.raises(Forbidden, match="no longer in this token's classes"):
        opened("news", "second")
    assert opened("sport", "second")[0]["state"].tobytes() == b"frame"
