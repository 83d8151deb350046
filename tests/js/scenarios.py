"""One list of what every SDK must do, in Python's words. drivers.py and test/driver.js carry it out.

A step calls a method of the client or of an earlier result, and `"$name"` passes such a result on.
Besides what a step `gives`, every SDK must give what the others do, and leave the same flows in the store.
"""

from dataclasses import dataclass, field


@dataclass
class Step:
    call: str
    args: tuple
    options: dict
    checks: dict = field(default_factory=dict)

    def named(self, name):
        return self._with(name=name)

    def gives(self, value):
        return self._with(gives=value)

    def fails(self, kind, wording=""):
        """`kind` is the error's class, or `BadArgument` for the language's own errors."""
        return self._with(fails=kind, wording=wording)

    def _with(self, **checks):
        self.checks |= checks
        return self


def do(call, /, *args, **options):
    return Step(call, args, options)


def at(number):
    """When a frame starts, at 25 a second."""
    return f"{number // 25}:{number % 25 * 40_000_000}"


def span(first, stop):
    return f"[{at(first)}_{at(stop)})"


def filled(name, numbers, **fields):
    """A flow whose frames each hold their number as text. A step gives a frame as `"number at time"`."""
    return [do("client.create_flow", **{"rate": 25} | fields).named(name), *written(name, numbers)]


def written(name, numbers):
    """In one commit, so that a follower gets them in one batch."""
    writes = [do("writer.write", at(number), {"text": str(number)}) for number in numbers]
    return [do(f"{name}.writer", pack_delay=600).named("writer"), *writes, do("writer.close")]


def frames(*numbers, moved=0):
    return [f"{number} at {at(number + moved)}" for number in numbers]


def multi(name, *tracks):
    collection = [{"id": f"${track}.id", "role": "side"} for track in tracks]
    return do("client.create_flow", format="urn:x-nmos:format:multi", flow_collection=collection).named(name)


def joined(movie, first, *others):
    """Of a movie that the test has ingested."""
    return [
        do("client.flow", f"$movie {movie}").named("movie"),
        do("movie.clip", first, label="joined").named("joined"),
        *(do("joined.append", "$movie", other) for other in others),
    ]


EPOCH = 1_798_202_221 * 25
EVENTS = (span(7, 27), span(50, 65), span(3, 4), span(0, 39))
MOVIES = {
    "pcm": ("mov", 25, 3, "-c:a pcm_s16le"),
    "ntsc": ("mov", "30000/1001", 3, "-map 0 -map 1 -map 1 -c:a:0 pcm_s24le -c:a:1 aac"),
    "milliseconds": ("mkv", "30000/1001", 3, "-c:a pcm_s16le"),
    "long sound": ("mov", 25, 3.5, "-c:a pcm_s16le"),
    "sound": ("wav", 25, 3, "-ar 44100 -ac 2"),
}
"""Each one's suffix, its rate, the seconds of sound beside its 3 s of pictures, and words for FFmpeg."""

SCENARIOS = {
    "nth counts in time order and passes over holes": [
        *filled("flow", [9, 0, 4]),
        *(do("flow.nth", n).gives(*frames(number)) for n, number in [(0, 0), (1, 4), (-1, 9), (-3, 0)]),
        do("flow.nth", 3).fails("FrameNotFound", "index 3"),
        do("flow.nth", 0.5).fails("BadArgument"),
    ],
    "a follower resumes inside a batch, after late frames, with none lost or repeated": [
        *filled("flow", [0, 1, 2, 3, 10]),
        do("flow.follow", "_").named("first"),
        do("first.take", 2).gives(frames(0, 1)),
        do("first.stop"),
        do("first.cursor").named("saved"),
        *written("flow", [11, 12, 13]),
        *written("flow", [5]),
        do("flow.follow", cursor="$saved").named("second"),
        do("second.take", 4).gives(frames(2, 3, 10, 11)),
        do("second.cursor").named("saved"),
        do("second.stop"),
        do("flow.delete", span(11, 12)),
        *written("flow", [4]),
        do("flow.follow", "_", cursor="$saved").named("third"),
        do("third.take", 4).gives(frames(12, 13, 5, 4)),
        do("third.stop"),
    ],
    "a follower that was given nothing yet resumes from where it began": [
        *filled("flow", [0]),
        do("flow.follow").named("first"),
        do("first.cursor").named("saved"),
        do("first.stop"),
        *written("flow", [EPOCH, EPOCH + 1]),
        do("flow.follow", cursor="$saved").named("second"),
        do("second.take", 1).gives(frames(EPOCH)),
        do("second.cursor").named("saved"),
        do("second.stop"),
        do("flow.follow", cursor="$saved").named("third"),
        do("third.take", 1).gives(frames(EPOCH + 1)),
        do("third.stop"),
    ],
    "a cursor passes from one SDK to another": [
        *filled("flow", range(4)),
        do("test.ask", "follow_one", "$flow.id").named("python"),
        do("flow.follow", cursor="$python.cursor").named("follower"),
        do("follower.take", 2).gives(frames(1, 2)),
        do("follower.cursor").named("saved"),
        do("follower.stop"),
        do("test.ask", "follow_one", "$flow.id", "$saved").named("python"),
        do("python.frame").gives(at(3)),
    ],
    "a cursor keeps its range, and is for one flow": [
        *filled("flow", range(6)),
        *filled("other", [0]),
        do("flow.follow", span(2, 8)).named("first"),
        do("first.cursor").named("saved"),
        do("first.stop"),
        do("flow.follow", cursor="$saved").named("second"),
        do("second.take", 1).gives(frames(2)),
        do("second.stop"),
        do("flow.follow", "_", cursor="$saved").fails("BadArgument", "from a follow of"),
        do("flow.follow", cursor="").fails("BadArgument", "not a follower's cursor"),
        do("other.follow", cursor="$saved").fails("BadRequest", "another flow"),
    ],
    "fields and tags are set and removed": [
        *filled("flow", [0], label="old", description="old"),
        do("flow.update", label="é <b>", description=None),
        do("flow.label").gives("é <b>"),
        do("flow.update", tags={"a": "1", "b": "2"}, generation=2),
        do("flow.set_tag", "take/no? #é%", ["x", "y"]),
        do("flow.delete_tag", "a"),
        do("flow.metadata.tags").gives({"b": "2", "take/no? #é%": ["x", "y"]}),
        do("flow.set_tag", "", "x").fails("BadArgument"),
        do("flow.clip").named("clip, which has the rate though the tag went"),
    ],
    "locks, status and deletes reach tracks at any depth": [
        *filled("a", range(3)),
        *filled("b", range(3)),
        multi("inner", "b"),
        multi("whole", "a", "inner"),
        do("whole.update", status="closed_complete", read_only=True, label="whole"),
        do("b.refresh"),
        do("b.metadata.status").gives("closed_complete"),
        do("b.put", at(5), {"text": "5"}).fails("ReadOnly"),
        do("whole.update", read_only=False),
        do("b.update", read_only=True),
        do("whole.delete", span(0, 1)).fails("ReadOnly"),
        do("whole.update", status="ingesting").fails("ReadOnly"),
        do("a.read").gives(frames(0, 1, 2)),
        do("b.update", read_only=False),
        do("whole.delete", span(0, 1)),
        do("b.read").gives(frames(1, 2)),
    ],
    "locking a tree locks its movies, and not their clips": [
        do("client.create_flow", tags={"framewell_tree": "1"}).named("tree"),
        *filled("movie", [0]),
        do("movie.set_tag", "framewell_in_tree", ["$tree.id", "$movie.id"]),
        do("movie.clip").named("clip"),
        do("tree.update", read_only=True),
        do("movie.put", at(1), {"text": "1"}).fails("ReadOnly"),
        do("clip.put", at(1), {"text": "1"}),
    ],
    "a clip has every track at any depth, labelled by its role": [
        *filled("a", range(6), tags={"scene": "4", "framewell_ingest_of": "x"}),
        *filled("b", range(3)),
        *filled("gone", [0]),
        multi("inner", "b"),
        multi("whole", "a", "gone", "inner"),
        do("gone.destroy"),
        do("whole.clip", span(2, 5), label="cut").named("clip"),
        do("clip.tracks").named("tracks"),
        do("tracks.0.read").gives(frames(2, 3, 4)),
        do("tracks.1.label").gives("cut (side 3)"),
        do("whole.clip", span(50, 60)).fails("FrameNotFound"),
    ],
    "a clip is of the flow as it was": [
        *filled("flow", range(3)),
        do("test.now").named("then"),
        do("flow.destroy"),
        do("flow.clip", span(1, 9), as_of="$then").named("clip"),
        do("clip.read").gives(frames(1, 2)),
    ],
    "an append moves all tracks by one offset": [
        *filled("a", [EPOCH]),
        *filled("b", [EPOCH, EPOCH + 1]),
        multi("whole", "a", "b"),
        do("whole.append", "$whole").gives(span(EPOCH + 2, EPOCH + 4)),
        do("a.read").gives(frames(EPOCH) + frames(EPOCH, moved=2)),
        do("a.append", "$b", span(EPOCH + 1, EPOCH + 2)).gives(span(EPOCH + 3, EPOCH + 4)),
    ],
    "an append that cannot work changes nothing": [
        *filled("flow", [0]),
        *filled("fast", [0], rate=50),
        multi("both", "flow", "fast"),
        do("flow.append", "$fast").fails("BadRequest", "rate is 50, not 25"),
        do("flow.append", "$both").fails("BadRequest", "has 2 tracks"),
        do("flow.append", "$flow", span(5, 6)).fails("FrameNotFound"),
        do("flow.update", read_only=True),
        do("flow.append", "$flow").fails("ReadOnly"),
    ],
    "PCM is cut at the pictures": joined("pcm", *EVENTS),
    "PCM and AAC are cut at the pictures at 29.97": joined("ntsc", *EVENTS[:3]),
    "pictures and PCM that are timed in milliseconds are joined": joined("milliseconds", *EVENTS[:3]),
    "sound that passes the pictures is kept": joined("long sound", "_", "_"),
    "sound alone is cut at the times given": [
        *joined("sound", "_"),
        do("joined.append", "$movie", "[0:500000000_0:510000000)").gives("[3:0_3:10000000)"),
    ],
    "a stock client's segments are cut where they are asked to be": [
        *joined("stock", span(0, 10)),
        do("joined.append", "$movie", span(30, 45)).gives(span(10, 25)),
    ],
    "with no right to delete, the old sound plays out": [
        *joined("pcm", EVENTS[0]),
        do("test.client", "no delete").named("limited"),
        do("limited.flow", "$joined.id").named("same"),
        do("same.append", "$movie", EVENTS[1]).gives(span(27, 42)),
    ],
    **{
        f"an append that {whose} left half done is completed": [
            *joined("pcm", EVENTS[0]),
            *steps,
            do("joined.append", "$movie", EVENTS[1]).gives(span(27, 42)),
        ]
        for whose, steps in {
            "Python": [do("test.ask", "half_append", "$joined.id", "$movie.id", EVENTS[1])],
            "this SDK": [
                do("test.client", "usual", retry_for=0).named("impatient"),
                do("impatient.flow", "$joined.id").named("same"),
                do("test.ask", "refuse_once", "/segments"),
                do("same.append", "$movie", EVENTS[1]).fails("WriteFailed"),
                do("test.ask", "planned_origin", "$joined.id", "$movie.id").gives(True),
            ],
        }.items()
    },
    "readers, writers and followers outlive a token, for which each client asks once": [
        *filled("flow", [0]),
        do("client.create_flow", rate=25).named("large"),
        *(do("test.client", "brief", "usual").named(name) for name in ("reads", "writes", "follows", "puts")),
        do("reads.flow", "$flow.id").named("read"),
        do("writes.flow", "$flow.id").named("written"),
        do("written.writer").named("writer"),
        do("writer.write", at(1), {"text": "1"}),
        do("writer.flush"),
        do("follows.flow", "$flow.id").named("followed"),
        do("followed.follow", "_").named("follower"),
        do("follower.take", 2).gives(frames(0, 1)),
        do("puts.flow", "$large.id").named("put"),
        do("test.ask", "expire"),
        do("read.at_once", 12, "get", at(0)).gives(12 * frames(0)),
        do("writer.write", at(2), {"text": "2"}),
        do("writer.close"),
        do("follower.take", 1).gives(frames(2)),
        do("follower.stop"),
        do("put.put", at(0), {"text": "x", "times": 12 << 20}),
        *(do("test.asked", f"${name}").gives(2) for name in ("reads", "writes", "follows", "puts")),
    ],
    "a fresh token that is refused too is an error": [
        do("test.client", "expired").named("late"),
        do("late.flows", label="none").fails("Unauthorized", "expired"),
        do("test.asked", "$late").gives(2),
    ],
    "a token function that fails is tried again only if it has worked before": [
        do("test.client", "failure").named("wrong"),
        do("wrong.flows", label="none").fails("Unauthorized", "token function failed"),
        do("test.asked", "$wrong").gives(1),
        do("test.client", "empty").named("empty"),
        do("empty.flows", label="none").fails("Unauthorized", "gave no token"),
        do("test.client", "expired", "failure", "usual").named("unlucky"),
        do("unlucky.flows", label="none").gives([]),
    ],
}
