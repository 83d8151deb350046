/** Pictures that the service decodes. */

import { FramewellError, formatTimestamp, type FrameInfo } from "../../src/index.ts";
import { shownWidthOf } from "../essence.ts";
import { connection } from "../service/session.ts";
import type { Track } from "../track.ts";
import { codecName } from "../wording.ts";
import { oneByOne } from "./one-by-one.ts";
import type { Decoder } from "./picture.ts";

/** The statuses that say why one frame has no picture. */
const NO_PICTURE = [409, 413, 422];

export function fetchPicture(
  track: Track,
  frame: FrameInfo,
  { type, width, signal }: { type: "jpg" | "png"; width?: number; signal?: AbortSignal },
): Promise<Blob> {
  const path = `/flows/${track.storedId}/pictures/${formatTimestamp(frame.timestamp)}.${type}`;
  return connection.backoff(signal).run(async () => {
    const reply = await connection.open({ path, query: { width: width?.toString() }, signal });
    const chunks = [];
    for (let chunk; (chunk = await reply.read());) chunks.push(new Uint8Array(chunk));
    return new Blob(chunks);
  });
}

/** `widest` gives the most pixels across that are of use now. */
export function servedOf(track: Track, widest: () => number): Decoder {
  return oneByOne(async (frame, signal) => {
    try {
      const width = Math.min(widest(), shownWidthOf(track) ?? Infinity);
      const file = await fetchPicture(track, frame, { type: "jpg", width, signal });
      return { frame, image: await createImageBitmap(file), isAsShown: true };
    } catch (error) {
      if (!(error instanceof FramewellError)) throw error;
      if (NO_PICTURE.includes(error.status ?? 0)) return { frame, problem: error.message };
      if (error.status !== 400) throw error;
      return { frame, problem: `There is no decoder for these ${codecName(track.metadata)} frames.` };
    }
  });
}
