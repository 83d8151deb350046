"""A program written against a release finds every name that it used."""

import json

import httpx
import pytest

from tests.compatibility.running import run_script
from tests.servers import ROOT


def breaks(released, today):
    found = [f"{name} is gone" for name in released.keys() - today.keys()]
    for name in released.keys() & today.keys():
        old, new = released[name], today[name]
        found += [f"{name} has lost {item}" for item in old["offers"] if item not in new["offers"]]
        found += [f"{name} now requires {item}" for item in new["requires"] if item not in old["requires"]]
    return sorted(found)


def test_no_released_name_argument_flag_setting_or_route_is_lost(release, tmp_path):
    released, today = (json.loads(run_script(tree, "surface.py", cwd=tmp_path)) for tree in (release, ROOT))
    assert breaks(released, today) == []
    # The script does see each kind of name, so an empty list above means something.
    assert "timerange=None" in released["framewell.media.export.export_media()"]["offers"]
    assert "is a NotFound" in released["framewell.FlowNotFound"]["offers"]
    assert "--store VALUE" in released["$ framewell serve"]["offers"]
    assert "query timerange" in released["GET /flows/{}/segments"]["offers"]


@pytest.mark.parametrize("path", ["/ui", "/ui/viewer.js", "/docs", "/openapi.json", "/metrics"])
def test_the_pages_that_openapi_leaves_out_are_still_served(service, path):
    assert httpx.get(service.url + path, timeout=60).status_code == 200
