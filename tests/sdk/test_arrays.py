import numpy as np
import pytest

from framewell import AsyncClient, BadRequest, FlowNotFound


@pytest.mark.parametrize(
    ("dtype", "shape"), [("float32", (7,)), (">i2", (2, 3)), (bool, ()), (np.complex64, 2), ("float16", ())]
)
def test_arrays_come_back_with_their_dtype_and_shape(client, dtype, shape):
    flow = client.create_flow(rate=50, dtype=dtype, shape=shape)
    values = np.random.default_rng(0).uniform(-99, 99, (5, *np.empty(shape).shape)).astype(dtype)
    flow.put(flow.timestamp_of(0), values[0])
    with flow.writer() as writer:
        for number in range(1, 5):
            writer.write(flow.timestamp_of(number), np.array(values[number], order="F"))
    flow.update(tags={"replaced": "all"})
    for again in (client.flow(flow.id), flow.clip()):
        assert (read := again.arrays()).dtype == np.dtype(dtype).name
        assert read.tolist() == values.tolist()
        assert read.flags.writeable
    assert flow.array("0:40000000").tolist() == values[2].tolist()
    assert bytes(flow.nth(1).data) == values[1:2].astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    assert flow.arrays("[9:0_").shape == (0, *values.shape[1:])


@pytest.mark.parametrize(
    ("dtype", "wrong"),
    [
        ("float32", [1, 2, 3]),
        ("float32", ["a", "b"]),
        ("float32", b"short"),
        ("float32", [1e300, 0]),
        ("float32", [1j, 0]),
        ("uint8", [256, 0]),
        ("uint8", [-1, 0]),
        ("int32", [0.5, 0]),
        ("int32", [np.nan, 0]),
    ],
)
def test_a_value_that_does_not_fit_is_refused_and_not_changed(client, dtype, wrong):
    flow = client.create_flow(rate=50, dtype=dtype, shape=2)
    with pytest.raises(ValueError, match=dtype):
        flow.put("0:0", wrong)
    with flow.writer() as writer:
        with pytest.raises(ValueError, match=dtype):
            writer.write("0:0", wrong)
        writer.write("0:0", [1.0, 2])
    assert flow.arrays().tolist() == [[1, 2]]


def test_mistakes_about_a_flows_type_are_named(client, flow):
    for wrong in ({"dtype": "U4"}, {"dtype": "f4", "shape": (0,)}, {"dtype": "f4", "format": "video"}):
        with pytest.raises(ValueError, match="dtype"):
            client.create_flow(**wrong)
    with pytest.raises(ValueError, match="not created with a dtype"):
        flow.arrays()
    floats, integers = (client.create_flow(rate=25, dtype=dtype) for dtype in ("float32", "int32"))
    integers.put("0:0", 1)
    with pytest.raises(BadRequest, match="array type is int32"):
        floats.append(integers)


async def test_async_writes_convert_as_the_others_do(service):
    async with AsyncClient(service.url) as client:
        flow = await client.create_flow(rate=1, dtype="float32", shape=2)
        await flow.put("0:0", np.array([0.5, 1]))
        async with flow.writer() as writer:
            await writer.write("1:0", [2, 3])
        episode = await client.create_flow(tracks={"state": flow})
        assert (await (await episode.track("state")).arrays()).tolist() == [[0.5, 1], [2, 3]]


def test_a_track_is_found_by_its_role(client, flow):
    other = client.create_flow()
    episode = client.create_flow(label="episode", tracks={"top": flow, "state": other.id})
    assert (episode.tracks(), episode.track("state")) == ([flow, other], other)
    with pytest.raises(FlowNotFound, match=r"'wrist'\. Its roles are 'top', 'state'"):
        episode.track("wrist")
    with pytest.raises(TypeError, match="role"):
        client.create_flow(tracks=[flow])
