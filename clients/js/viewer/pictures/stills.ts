/** Flows in which each frame is an image file that a browser can decode. */

import { formatTimestamp, type FrameInfo } from "../../src/index.ts";
import { connection } from "../service/session.ts";
import type { Track } from "../track.ts";
import { oneByOne } from "./one-by-one.ts";
import type { Decoder } from "./picture.ts";

const SIGNATURES = {
  png: /^\x89PNG/,
  jpg: /^\xff\xd8\xff/,
  webp: /^RIFF....WEBP/s,
  gif: /^GIF8/,
  bmp: /^BM/,
};

/** The extension of such an image, going by its first bytes. */
export function imageType(data: Uint8Array): string | undefined {
  const head = String.fromCharCode(...data.subarray(0, 12));
  return Object.entries(SIGNATURES).find(([, signature]) => signature.test(head))?.[0];
}

/** A flow need not say what its frames are, and one may be too large to fetch on a guess. */
export async function isStill({ flow }: Track, frame: FrameInfo, signal: AbortSignal): Promise<boolean> {
  if (!frame.size) return false;
  const path = `/flows/${flow.id}/frames/${formatTimestamp(frame.timestamp)}`;
  const reply = await connection.open({ path, headers: { range: "bytes=0-11" }, signal });
  const head = await reply.read().finally(() => reply.close());
  return !!head && !!imageType(head);
}

export function stillsOf({ flow }: Track): Decoder {
  return oneByOne(async (frame, signal) => {
    const { data } = await flow.get(frame.timestamp, { signal });
    return createImageBitmap(new Blob([data])).then(
      (image) => ({ frame, image }),
      () => ({ frame, problem: "This frame is no image that the browser can decode." }),
    );
  });
}
