/** Where an append puts each track of ingested media. The pictures set the cut, and the others are cut to match. */

import { SECOND, type TimeRange } from "../../time.ts";
import { greatest, least, type Described, type Entry } from "../entry.ts";
import type { Cut, Pair, Plan } from "../plan.ts";
import { clamped, Grid, sourceStart, START_TAG } from "./grid.ts";
import { endingAt, holdsPcm, sampleGrid } from "./pcm.ts";

/** Sound that passes the pictures by more is meant to be heard: it is kept, and the pictures get a gap. */
const OVERHANG = SECOND / 10n;

interface Track {
  target: Entry;
  origin: Entry;
  /** `start` and `end` are of what its origin has to give. */
  start: bigint;
  end: bigint;
  /** Where the target ends. */
  free: bigint;
}

async function firstShown(frames: AsyncIterable<Described>): Promise<Described | undefined> {
  for await (const frame of frames) if (!frame.discard) return frame;
  return undefined;
}

async function trackOf([target, origin]: Pair, range: TimeRange): Promise<Track[]> {
  const first = await firstShown(origin.frames(range));
  const last = await firstShown(origin.frames(range, { reverse_order: "true" }));
  if (!first || !last) return [];
  let [start, end] = [first.start, last.end];
  if (target.is("audio")) {
    // A codec's priming can end partway through the first frame.
    const primed = origin.tag(START_TAG) === undefined ? start : sourceStart(origin);
    start = greatest(start, clamped(range).start, primed < start + OVERHANG ? primed : start);
    end = least(end, clamped(range).end);
  }
  return start < end ? [{ target, origin, start, end, free: (await target.extent())?.end ?? 0n }] : [];
}

/** From when a track has room. */
async function roomFrom({ target, free }: Track, picturesEnd: bigint): Promise<bigint> {
  if (free <= picturesEnd + OVERHANG) return picturesEnd;
  // A clip has whole frames of sound, which may be long ones.
  const last = await target.lookup(free, "before");
  return target.is("audio") && last && last.start < picturesEnd ? picturesEnd : free;
}

/** For a track's media to fill `at` to `until`, as far as that is free. */
function cutFor({ target, start, free }: Track, at: bigint, until: bigint): Cut {
  // Both ends go on the target's samples, so that roundings never add up.
  if (holdsPcm(target)) [at, until] = [sampleGrid(target).nearest(at), sampleGrid(target).nearest(until)];
  const late = greatest(free - at, 0n);
  return { start: start + late, end: start + until - at, at: at + late };
}

/** What each target gets, and how its own sound must first be shortened. */
export async function planCuts(pairs: Pair[], range: TimeRange, mayDelete: boolean) {
  const tracks = (await Promise.all(pairs.map((pair) => trackOf(pair, range)))).flat();
  const plan: Pick<Plan, "cuts" | "endings"> = { cuts: {}, endings: {} };
  const lead = tracks.find(({ target }) => target.is("video"));
  if (!lead) {
    for (const track of tracks) {
      const offset = greatest(...tracks.map(({ free, start }) => free - start));
      plan.cuts[track.target.id] = cutFor(track, track.start + offset, track.end + offset);
    }
    return plan;
  }

  const [rate, first] = [await lead.target.rate(), lead.start];
  const [theirs, ours] = rate ? [new Grid(lead.origin, rate), new Grid(lead.target, rate)] : [];
  const [start, end] = [theirs?.snap(lead.start) ?? lead.start, theirs?.snap(lead.end) ?? lead.end];
  const taken = ours?.snap(lead.free) ?? lead.free;
  const others = tracks.filter((track) => !(track.target.is("video") && track.start === first));
  let at = taken;
  for (const track of others) {
    if (track.start >= start - OVERHANG) track.start = start;
    if (track.end <= end + OVERHANG) track.end = end;
    at = greatest(at, (await roomFrom(track, taken)) + start - track.start);
  }
  if (ours && at > taken) at = ours.notBefore(at);
  const until = ours?.snap(at + end - start) ?? at + end - start;

  for (const track of tracks) {
    const { target } = track;
    let cut: Cut;
    if (others.includes(track)) {
      const begins = at + track.start - start;
      if (mayDelete && holdsPcm(target)) {
        const point = sampleGrid(target).nearest(begins);
        const ending = track.free > point + 2n && (await endingAt(target, point, track.free));
        if (ending) [plan.endings[target.id], track.free] = [ending, ending.samples ? point : ending.start];
      }
      cut = cutFor(track, begins, until + track.end - end);
    } else {
      // A clock in milliseconds may leave the last picture a little past its time. None is left out.
      const begins = greatest(at, track.free);
      cut = { start: first, end: least(track.end, first + until - begins), at: begins };
    }
    if (cut.start < cut.end) plan.cuts[target.id] = cut;
  }
  return plan;
}
