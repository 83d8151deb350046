/** Pictures that each take a request of their own. In playing, those that would come late are not asked for. */

import { FrameNotFound, type FrameInfo } from "../../src/index.ts";
import { discard, REMOVED, STALLED, type Decoder, type Picture } from "./picture.ts";

/** A browser has six connections to a site, and the sound and the page need some. */
const AT_ONCE = 3;

export function oneByOne(fetchOne: (frame: FrameInfo, signal: AbortSignal) => Promise<Picture>): Decoder {
  /** Milliseconds that a picture has lately taken. */
  let latency = 0;
  /** When a run of very slow replies began to come. If requests made since are as slow, it is no stall. */
  let slowSince = Infinity;

  async function timed(frame: FrameInfo, signal: AbortSignal): Promise<Picture> {
    const began = performance.now();
    const picture = await fetchOne(frame, signal).catch((error: unknown) => {
      if (error instanceof FrameNotFound) return { frame, problem: REMOVED };
      throw error;
    });
    const now = performance.now();
    const isStall = now - began >= STALLED && began <= slowSince;
    slowSince = now - began < STALLED ? Infinity : Math.min(slowSince, now);
    // One slow reply, as while a decoder starts, must not cost the seconds after it.
    if (!isStall) latency += (Math.min(now - began, 4 * latency + 100) - latency) / 3;
    return picture;
  }

  return async function* (frames, signal, dueIn = () => Infinity) {
    /** Each request, after the frames that were dropped before it. */
    const pending: { dropped: FrameInfo[]; picture: Promise<Picture> }[] = [];
    let next = 0;
    const askForNext = (): void => {
      // When behind, the requests are spread out, or pictures would come in bunches.
      const last = next ? dueIn(frames[next - 1]!) : -Infinity;
      const soonest = Math.max(latency, last < 1.5 * latency ? last + latency / AT_ONCE : 0);
      const from = next;
      while (next < frames.length - 1 && dueIn(frames[next]!) < soonest) next++;
      const request = { dropped: frames.slice(from, next), picture: timed(frames[next++]!, signal) };
      request.picture.catch(() => undefined); // It is thrown in its turn.
      pending.push(request);
    };
    try {
      while (next < frames.length || pending.length) {
        while (next < frames.length && pending.length < AT_ONCE) askForNext();
        for (const frame of pending[0]!.dropped) yield { frame, isDropped: true };
        yield pending.shift()!.picture;
      }
    } finally {
      for (const { picture } of pending) discard(picture);
    }
  };
}
