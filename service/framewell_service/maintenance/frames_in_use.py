"""Which of an object's frames are still needed. Damage to the others costs nothing."""

from collections.abc import AsyncGenerator, Container
from contextlib import aclosing

from framewell_service.errors import Damaged, NewerFormat
from framewell_service.index import Reader
from framewell_service.maintenance.gc.pins import Pins
from framewell_service.objects.record import Frame
from framewell_service.objects.rows import uses_of
from framewell_service.services import Services
from framewell_service.timeline import rows
from framewell_service.timeline.decoding import decode_order
from framewell_service.timeline.segment import Segment
from framewell_service.timeline.timeline import Timeline


async def segments_using(flow: Reader, name: str) -> AsyncGenerator[Segment]:
    async for page in flow.pages(uses_of(name, 256)):
        for value in filter(None, await flow.get_many([rows.segment_key_of_use(key) for key, _ in page])):
            yield rows.decode_segment(value)


async def frames_in_use(flow: Reader, name: str) -> AsyncGenerator[Frame]:
    """Those of the object that the flow shows, or needs in order to decode others. Some may come twice."""
    async for segment in segments_using(flow, name):
        async for frames in decode_order(Timeline(flow), segment.start, segment.end):
            for frame in frames:
                if frame.object.name == name:
                    yield frame


async def may_be_in_use(services: Services, name: str, offsets: Container[int]) -> bool:
    """Whether any flow or snapshot needs a frame at one of these offsets. One that cannot be read may."""

    async def needs_one(flow: Reader) -> bool:
        async with aclosing(frames_in_use(flow, name)) as frames:
            async for frame in frames:
                if frame.offset in offsets:
                    return True
        return False

    owner, pins = name.partition("-")[0], Pins(services.tables, services.catalogue)
    try:
        for log in {owner, *[log async for log in services.catalogue.possible_referrers(owner)]}:
            if await services.tables.open(log).read(needs_one):
                return True
            for pin, end in (await pins.of(log)).items():
                if end is None and await needs_one(await pins.state(pin)):
                    return True
    except (Damaged, NewerFormat):
        return True
    return False
