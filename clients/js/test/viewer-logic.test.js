// The parts of the viewer that need no browser.
import { build } from "esbuild";
import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { given } from "./given.js";

const contents = ["timecode", "coverage", "typed", "sequence", "wall-clock"]
  .map((name) => `export * from "./${name}.ts";`)
  .join("");
const resolveDir = fileURLToPath(new URL("../viewer/time", import.meta.url));
const { outputFiles } = await build({
  stdin: { contents, resolveDir },
  bundle: true,
  format: "esm",
  write: false,
});
const { Timecode, Numbering, survey, rankOf, readTyped, dateAt, timeAt } = await import(
  `data:text/javascript,${encodeURIComponent(outputFiles[0].text)}`
);

process.env.TZ = "Europe/Berlin";

const PAL = { numerator: 25, denominator: 1 };
const NTSC = { numerator: 30000, denominator: 1001 };
const FRAME = 40_000_000n;

const SECOND = 25n * FRAME;

/** Reads what is typed in a flow from `start` to `end`, and gives the timecode that it leads to. */
function typing({ rate = PAL, start = 0n, end, playhead = start, first, numbered = true }) {
  const timecode = new Timecode(rate ?? undefined, start, first);
  const place = { timecode, numbering: numbered && new Numbering(rate), extent: { start, end }, playhead };
  return (text, time = readTyped(text, place)) =>
    time - (text.startsWith("@") || time === start ? 0n : timecode.margin);
}

test("timecode is the Python SDK's, both ways", () => {
  for (const { rate, start, time, text } of given.timecodes) {
    assert.equal(new Timecode(rate, 0n, start).format(BigInt(time)), text);
    const read = typing({ rate, first: start, end: 10n ** 15n, playhead: BigInt(time) + 10n ** 12n });
    assert.equal(read(text), BigInt(time));
  }
});

test("dates, frame numbers and file names are the Python SDK's", () => {
  for (const { date, time } of given.moments) {
    assert.equal(timeAt(new Date(date)), BigInt(time));
    assert.deepEqual(dateAt(BigInt(time)), new Date(date));
  }
  for (const { tags, files } of given.sequences) {
    const numbering = new Numbering(NTSC, tags);
    for (const [name, number, time] of files) {
      assert.equal(numbering.timeOf(number), BigInt(time));
      assert.equal(numbering.fileNameAt(BigInt(time)), name);
    }
  }
});

test("what is typed may be a frame's number, or a short, relative or whole timecode, but must be in the flow", () => {
  const read = typing({ first: "10:00:00:00", end: 120n * SECOND, playhead: 70n * SECOND });
  const frames = {
    112: 112,
    "#7": 7,
    "1:12": 1537,
    1.12: 1537,
    "0:1:12": 37,
    10000112: 37,
    "+5": 1755,
    "-12": 1738,
    "@2:0": 50,
  };
  for (const [text, frame] of Object.entries(frames)) assert.equal(read(text), BigInt(frame) * FRAME, text);
  for (const text of ["", "soon", "1:25", "61:00", "1:1:1:1:1", "1::2"])
    assert.throws(() => read(text), /no timecode/, text);
  assert.throws(() => read("3000"), /Frame 3000 is outside this flow, which runs from 0 to 2999\./);
  assert.throws(() => read("2:00:00"), /10:02:00:00 is outside .* 10:00:00:00 to 10:01:59:24\./);
  assert.throws(
    () => typing({ rate: NTSC, first: "00:00:00;00", end: 99n * SECOND })("00:01:00;00"),
    /no timecode/,
  );
  assert.equal(typing({ start: -2n * SECOND, end: 0n })("-00:00:01:00"), -SECOND);
  const untimed = typing({ rate: null, numbered: false, end: 99n * SECOND });
  assert.deepEqual([untimed("1:12"), untimed("2.5")], [72n * SECOND, 2_500_000_000n]);
  assert.throws(() => untimed("12"), /no numbers/);
});

test("in a recording, a time is one of the local day, also as the clocks change", () => {
  const at = (text) => timeAt(new Date(text));
  const span = { start: at("2026-03-28T20:00Z"), end: at("2026-03-30T08:00Z") };
  const read = typing({ ...span, numbered: false, playhead: at("2026-03-28T22:00Z") });
  const moments = {
    "22:30": "2026-03-28T21:30Z",
    "9:15:30": "2026-03-29T07:15:30Z",
    "2026-03-30 09:00:00:05": "2026-03-30T07:00:00.200Z",
    "2026-03-29": "2026-03-28T23:00Z",
    "2026-03-28": "2026-03-28T20:00Z",
  };
  for (const [text, date] of Object.entries(moments)) assert.equal(read(text), at(date), text);
  for (const text of ["2026-03-29 02:30", "2026-02-30", "25:00"])
    assert.throws(() => read(text), /no timecode/, text);
  assert.throws(() => read("2026-03-31 09:00"), /runs from 2026-03-28 21:00:00 to 2026-03-30 09:59:59/);
});

test("times before zero, off the grid, with no rate and on the wall clock read as they should", () => {
  assert.equal(new Timecode(PAL, 0n).format(-26n * FRAME), "-00:00:01:01");
  const halfway = new Timecode(PAL, FRAME / 2n);
  assert.deepEqual(
    [-1n, 1n].map((jitter) => halfway.format(FRAME / 2n + jitter)),
    ["00:00:00:01", "00:00:00:01"],
  );
  assert.equal(new Timecode(undefined, 0n).format(61_040_000_000n), "00:01:01.040");
  const noon = BigInt(Date.UTC(2026, 0, 1, 11) / 1000 + 37) * 10n ** 9n;
  assert.equal(new Timecode(PAL, noon).format(noon + 3n * FRAME), "12:00:00:03");
  assert.equal(new Timecode(NTSC, noon).tick(noon + FRAME, 60, 1), noon + 50n * FRAME);
});

async function surveyed(frames, numberAt) {
  let probes = 0;
  const nth = (indexes) => (
    (probes += indexes.length),
    indexes.map((index) => ({ timestamp: BigInt(numberAt(index)) * FRAME, duration: FRAME }))
  );
  const { runs, exact } = await survey(frames, PAL, nth);
  return { runs: runs.map(({ start, end }) => [Number(start / FRAME), Number(end / FRAME)]), exact, probes };
}

test("one missing frame in a month is found in a few thousand probes", async () => {
  const { runs, exact, probes } = await surveyed(
    65e6,
    (index) => index + (index >= 1) + (index >= 31_234_567),
  );
  assert.deepEqual(runs, [
    [0, 1],
    [2, 31_234_568],
    [31_234_569, 65e6 + 2],
  ]);
  assert.ok(exact && probes < 4000);
});

test("a flow with too many gaps to find says so, and still shows its long ones", async () => {
  const { runs, exact, probes } = await surveyed(1e6, (index) => 2 * index + (index >= 777_777 ? 1e5 : 0));
  assert.ok(!exact && probes <= 8000);
  assert.ok(runs.some(([start]) => start === 2 * 777_777 + 1e5));
});

test("the frames before a time are counted exactly, in a few hundred probes", async () => {
  for (const rank of [0, 1, 99, 100, 31_234_567, 65e6 - 1, 65e6]) {
    let probes = 0;
    const nth = (indexes) => (
      (probes += indexes.length),
      indexes.map((index) => ({ timestamp: BigInt(index) * FRAME }))
    );
    assert.equal(await rankOf(BigInt(rank) * FRAME, 65e6, nth), rank);
    assert.ok(probes <= 500);
  }
});
