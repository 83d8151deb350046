import type { FrameInfo } from "../../src/index.ts";

/** A frame, and its image or the reason why there is none. Whoever takes it closes the image. */
export interface Picture {
  frame: FrameInfo;
  image?: ImageBitmap;
  /** The image is already the right way up, with square pixels. */
  isAsShown?: boolean;
  problem?: string;
  /** It was left out, since it would have come too late to play. */
  isDropped?: boolean;
}

/** In how many milliseconds a frame is to be shown. At -Infinity, it is left out unless it costs nothing. */
export type DueIn = (frame: FrameInfo) => number;

/** Gives one picture for each of these neighbouring frames, in order. With no `dueIn`, it drops none. */
export type Decoder = (
  frames: FrameInfo[],
  signal: AbortSignal,
  dueIn?: DueIn,
) => AsyncGenerator<Picture, void>;

/** Milliseconds. A wait longer than this is a stall, and says nothing of how fast pictures come. */
export const STALLED = 2000;

export const REMOVED = "This frame has just been removed.";

export function discard(unused: Promise<Picture | void>): void {
  unused.then(
    (picture) => picture?.image?.close(),
    () => undefined,
  );
}
