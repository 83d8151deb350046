/** Reads whose bytes come from signed URLs. */

import { platform } from "#platform";
import { checked, timingOf, type FrameDescription, type Frame } from "./frame.ts";
import { mapParallel } from "./parallel.ts";
import { readByProxy } from "./read-proxy.ts";
import { Backoff } from "./retry.ts";
import type { FlowContext } from "./flow-context.ts";
import { takeReleased } from "./buffer-pool.ts";
import { PART_SIZE } from "./store.ts";
import { endOf, formatTimerange, type TimeRange } from "./time.ts";

/** Frames this near each other share a request: the bytes between them cost less than a second one. */
const LARGEST_GAP = 64 << 10;
const PREFETCH = 64 << 20;

/** Neighbouring frames of one object, which one ranged request covers. */
interface FrameGroup {
  frames: [FrameDescription, ...FrameDescription[]];
  size: number;
}

function groupNeighbours(frames: FrameDescription[]): FrameGroup[] {
  const groups: FrameGroup[] = [];
  for (const frame of frames) {
    const group = groups.at(-1);
    const at = group?.frames[0].object_id === frame.object_id ? frame.offset - group.frames[0].offset : -1;
    if (group && at >= 0 && at <= group.size + LARGEST_GAP && at + frame.size <= PART_SIZE) {
      group.frames.push(frame);
      group.size = Math.max(group.size, at + frame.size);
    } else groups.push({ frames: [frame], size: frame.size });
  }
  return groups;
}

async function fetchGroup(
  { store }: Pick<FlowContext, "store">,
  { frames, size }: FrameGroup,
  signal?: AbortSignal,
): Promise<Frame[]> {
  // Each frame has its own buffer, so that a frame which the caller keeps does not keep its neighbours in memory.
  const targets = frames.map(({ offset, size }) => {
    const spare = takeReleased(size);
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
  context: Pick<FlowContext, "store">,
  wanted: FrameDescription[],
  signal?: AbortSignal,
): Promise<Frame[]> {
  const sorted = [...wanted];
  sorted.sort((a, b) =>
    a.object_id === b.object_id ? a.offset - b.offset : a.object_id < b.object_id ? -1 : 1,
  );
  const groups = groupNeighbours(sorted);
  const fetched = await mapParallel(groups, context.store.concurrency, signal, (group, signal) =>
    fetchGroup(context, group, signal),
  );
  const found = new Map(fetched.flat().map((frame, index) => [sorted[index], frame]));
  return wanted.map((frame) => found.get(frame)!);
}

async function* prefetched(
  context: FlowContext,
  range: TimeRange,
  outer?: AbortSignal,
): AsyncGenerator<Frame[], void> {
  const stop = new AbortController();
  const signal = (): AbortSignal => AbortSignal.any(outer ? [outer, stop.signal] : [stop.signal]);
  const query = { timerange: formatTimerange(range), presigned: "true" };
  const ahead: { size: number; frames: Promise<Frame[]> }[] = [];
  const isFull = (): boolean =>
    ahead.length >= 2 * context.store.concurrency ||
    (ahead.length > 1 && ahead.reduce((sum, group) => sum + group.size, 0) >= PREFETCH);
  try {
    const listing = { path: `${context.path}/frames`, query, signal: signal() };
    for await (const page of context.connection.pages<FrameDescription>(listing)) {
      for (const group of groupNeighbours(page)) {
        const frames = fetchGroup(context, group, signal());
        frames.catch(() => undefined); // Not an unhandled rejection: it is thrown when this group is yielded.
        ahead.push({ size: group.size, frames });
        while (isFull()) yield ahead.shift()!.frames;
      }
    }
    while (ahead.length) yield ahead.shift()!.frames;
  } finally {
    stop.abort();
  }
}

/** In time order. If signed URLs fail, it resumes with new ones, or through the service. */
export async function* readDirect(
  context: FlowContext,
  { start, end }: TimeRange,
  signal?: AbortSignal,
): AsyncGenerator<Frame, void> {
  for (let failures = 0; ;) {
    try {
      for await (const frames of prefetched(context, { start, end }, signal)) {
        for (const frame of frames) {
          signal?.throwIfAborted();
          [failures, start] = [0, endOf(frame)];
          yield frame;
        }
      }
      return;
    } catch (error) {
      if (context.store.nextStep(error, ++failures) === "proxy") break;
    }
  }
  yield* readByProxy(context, { start, end }, signal);
}
