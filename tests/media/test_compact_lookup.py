import msgspec
import pytest

from framewell import FrameInfo

REFRESH = {
    "refresh.mp4": "-f lavfi -i testsrc2=s=160x96:d=3 -c:v libx264 -g 20 -bf 0 -x264-params intra-refresh=1"
}


def facts(info):
    return msgspec.structs.replace(info, _url=bool(info._url), _needed_by=None)


@pytest.mark.parametrize("name", ["h264.mp4", "open-gop.mp4", "cut.mp4", "refresh.mp4"])
def test_the_compact_form_says_what_the_full_one_does_in_far_fewer_bytes(client, stored, clip, name):
    whole = stored(clip(name, REFRESH) if name in REFRESH else name).tracks()[0]
    flow = whole.clip("[0:500000000_1:700000000)")
    flow.append(whole, "[1:100000000_2:400000000)")
    times = [str(info.timestamp) for info in flow.frames()]
    path = f"/flows/{flow.id}/frames/lookup"
    for asked in ([*times[::-3], "99:0", times[0]], times):
        question = {"timestamps": asked, "decodable": True, "presigned": True}
        full = client.request("POST", path, json=question)
        expected = msgspec.convert(full, list[list[FrameInfo] | None])
        assert [group and list(map(facts, group)) for group in flow.lookup_decodable(asked)] == [
            group and list(map(facts, group)) for group in expected
        ]
        assert [one and facts(one) for one in flow.lookup(asked)] == [g and facts(g[-1]) for g in expected]
    compact = client.request("POST", path, json=question, params={"compact": True})
    assert len(msgspec.json.encode(compact)) < len(msgspec.json.encode(full)) / 10
