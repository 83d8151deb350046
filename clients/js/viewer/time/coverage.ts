/** Where a flow has frames, found without listing them all. */

import type { FrameInfo, Rate } from "../../src/index.ts";
import { frameStart } from "../../src/rate.ts";
import { endOf } from "../../src/time.ts";

export interface Span {
  start: bigint;
  end: bigint;
}

export interface Coverage {
  runs: Span[];
  /** False if the survey gave up, and so the runs may hide short gaps. */
  exact: boolean;
}

/** Gives the nth frames of a flow. */
type Nth = (indexes: number[]) => Promise<(FrameInfo | undefined)[]>;

const [PROBES, RANK_PROBES] = [1000, 100];
const MOST_ROUNDS = 8;

/** Add a later frame. A gap under half a frame is a clock's jitter. */
export function extend(runs: Span[], frame: FrameInfo, joined = false): void {
  const last = runs.at(-1);
  if (last && (joined || frame.timestamp - last.end <= frame.duration / 2n)) last.end = endOf(frame);
  else runs.push({ start: frame.timestamp, end: endOf(frame) });
}

/**
 * If frames i and j lie j - i frames apart in time, there is no gap between them.
 * So only the stretches that take too long are divided further, the worst first.
 */
export async function survey(frames: number, rate: Rate | undefined, nth: Nth): Promise<Coverage> {
  const probed = new Map<number, FrameInfo>();
  let suspects = frames ? [{ from: -1, to: frames, excess: 0n }] : [];
  let known: [number, FrameInfo][] = [];
  for (let round = 0; round < MOST_ROUNDS && suspects.length; round++) {
    const chosen = suspects.sort((a, b) => Number(b.excess - a.excess)).slice(0, PROBES / 4);
    const indexes = chosen.flatMap(({ from, to }) =>
      spread(from + 1, to - 1, Math.floor(PROBES / chosen.length)),
    );
    for (const [at, frame] of (await nth(indexes)).entries()) if (frame) probed.set(indexes[at]!, frame);
    known = [...probed].sort(([a], [b]) => a - b);
    suspects = known.slice(1).flatMap(([to, later], at) => {
      const [from, earlier] = known[at]!;
      const between = BigInt(to - from - 1);
      const usual = rate ? frameStart(between, rate) : between * earlier.duration;
      const excess = later.timestamp - endOf(earlier) - usual;
      const fits = 2n * (excess < 0n ? -excess : excess) <= earlier.duration;
      return between && !fits ? [{ from, to, excess }] : [];
    });
  }
  const runs: Span[] = [];
  for (const [at, [index, frame]] of known.entries())
    extend(runs, frame, index - (known[at - 1]?.[0] ?? index) > 1);
  return { runs, exact: !suspects.length };
}

/** How many of a flow's frames start before `time`. */
export async function rankOf(time: bigint, frames: number, nth: Nth): Promise<number> {
  let [least, most] = [0, frames];
  while (least < most) {
    const indexes = spread(least, most - 1, RANK_PROBES);
    const later = (await nth(indexes)).findIndex((frame) => !frame || frame.timestamp >= time);
    if (later < 0) return most;
    most = indexes[later]!;
    least = later ? indexes[later - 1]! + 1 : most;
  }
  return least;
}

export function overlap(a: Span, b: Span): Span | undefined {
  const [start, end] = [a.start > b.start ? a.start : b.start, a.end < b.end ? a.end : b.end];
  return start < end ? { start, end } : undefined;
}

/** From the first start to the last end. */
export function hull(spans: Span[]): Span | undefined {
  const join = (a: Span, b: Span): Span => ({
    start: a.start < b.start ? a.start : b.start,
    end: a.end > b.end ? a.end : b.end,
  });
  return spans.length ? spans.reduce(join) : undefined;
}

export function holds({ start, end }: Span, time: bigint): boolean {
  return start <= time && time < end;
}

/** Up to `most` whole numbers from `first` to `last`, both included. */
function spread(first: number, last: number, most: number): number[] {
  const length = Math.min(most, last - first + 1);
  return Array.from(
    { length },
    (_, at) => first + Math.round((at * (last - first)) / Math.max(length - 1, 1)),
  );
}
