/** Reads whose bytes come from signed URLs. */

import { platform } from "#platform";
import { checked, timingOf, type Description, type Frame } from "./frame.ts";
import { mapParallel } from "./parallel.ts";
import { readByProxy } from "./read-proxy.ts";
import { Backoff } from "./retry.ts";
import type { Route } from "./route.ts";
import { reuse } from "./spare.ts";
import { PART_SIZE } from "./store.ts";
import { endOf, formatTimerange, type TimeRange } from "./time.ts";

/** Fetching this much unwanted data costs less than another request. */
const BRIDGED_GAP = 64 << 10;
const PREFETCH = 64 << 20;

/** Neighbours in one object, which one ranged request covers. */
interface Run {
  frames: [Description, ...Description[]];
  size: number;
}

function runsOf(frames: Description[]): Run[] {
  const runs: Run[] = [];
  for (const frame of frames) {
    const run = runs.at(-1);
    const at = run?.frames[0].object_id === frame.object_id ? frame.offset - run.frames[0].offset : -1;
    if (run && at >= 0 && at <= run.size + BRIDGED_GAP && at + frame.size <= PART_SIZE) {
      run.frames.push(frame);
      run.size = Math.max(run.size, at + frame.size);
    } else runs.push({ frames: [frame], size: frame.size });
  }
  return runs;
}

async function fetchRun({ store }: Route, { frames, size }: Run, signal?: AbortSignal): Promise<Frame[]> {
  // A buffer each, so that keeping one frame does not keep its neighbours.
  const targets = frames.map(({ offset, size }) => {
    const spare = reuse(size);
    return { at: offset - frames[0].offset, data: spare ?? platform.allocate(size), fresh: !spare };
  });
  const backoff = new Backoff(0, signal);
  return backoff.run(async () => {
    await store.download(frames[0], size, targets, { rereading: backoff.rereading, signal });
    return frames.map((frame, index) =>
      checked({ ...timingOf(frame), data: targets[index]!.data }, frame.crc32c),
    );
  });
}

export async function fetchFrames(
  route: Route,
  wanted: Description[],
  signal?: AbortSignal,
): Promise<Frame[]> {
  const sorted = [...wanted];
  sorted.sort((a, b) =>
    a.object_id === b.object_id ? a.offset - b.offset : a.object_id < b.object_id ? -1 : 1,
  );
  const runs = runsOf(sorted);
  const fetched = await mapParallel(runs, route.store.concurrency, signal, (run, signal) =>
    fetchRun(route, run, signal),
  );
  const found = new Map(fetched.flat().map((frame, index) => [sorted[index], frame]));
  return wanted.map((frame) => found.get(frame)!);
}

async function* prefetched(
  route: Route,
  range: TimeRange,
  outer?: AbortSignal,
): AsyncGenerator<Frame[], void> {
  const stop = new AbortController();
  const signal = (): AbortSignal => AbortSignal.any(outer ? [outer, stop.signal] : [stop.signal]);
  const query = { timerange: formatTimerange(range), presigned: "true" };
  const ahead: { size: number; frames: Promise<Frame[]> }[] = [];
  const isFull = (): boolean =>
    ahead.length >= 2 * route.store.concurrency ||
    (ahead.length > 1 && ahead.reduce((sum, run) => sum + run.size, 0) >= PREFETCH);
  try {
    const listing = { path: `${route.path}/frames`, query, signal: signal() };
    for await (const page of route.connection.pages<Description>(listing)) {
      for (const run of runsOf(page)) {
        const frames = fetchRun(route, run, signal());
        frames.catch(() => undefined); // It is thrown in its turn.
        ahead.push({ size: run.size, frames });
        while (isFull()) yield ahead.shift()!.frames;
      }
    }
    while (ahead.length) yield ahead.shift()!.frames;
  } finally {
    stop.abort();
  }
}

/** In time order. When the URLs stop working it goes on with new ones, or through the service. */
export async function* readDirect(
  route: Route,
  { start, end }: TimeRange,
  signal?: AbortSignal,
): AsyncGenerator<Frame, void> {
  for (let failures = 0; ;) {
    try {
      for await (const frames of prefetched(route, { start, end }, signal)) {
        for (const frame of frames) {
          signal?.throwIfAborted();
          [failures, start] = [0, endOf(frame)];
          yield frame;
        }
      }
      return;
    } catch (error) {
      if (route.store.nextStep(error, ++failures) === "proxy") break;
    }
  }
  yield* readByProxy(route, { start, end }, signal);
}
