/** Buffers of released frames, kept for the next frames. Page faults in a new buffer cost more than a download. */

import type { Frame } from "./frame.ts";
import type { Bytes } from "./platform/platform.ts";

const MIN_SIZE = 1 << 20;
const MAX_BYTES = 256 << 20;

let released: ArrayBuffer[] = [];

/** Say that a frame's bytes are no longer needed. Its `data`, and every view of it, becomes empty. */
export function release(frame: Frame): void {
  const { buffer } = frame.data;
  if (!buffer.byteLength) return;
  // Transferring the buffer empties the caller's views of it, which would otherwise show the next frame's bytes.
  const moved = structuredClone(buffer, { transfer: [buffer] });
  const size = moved.byteLength;
  released = released.filter((spare) => spare.byteLength === size);
  if (size >= MIN_SIZE && released.length < 4 && (released.length + 1) * size <= MAX_BYTES)
    released.push(moved);
}

/** A released buffer of exactly this size, if there is one. Uncompressed frames all have one size. */
export function takeReleased(size: number): Bytes | undefined {
  return released.at(-1)?.byteLength === size ? new Uint8Array(released.pop()!) : undefined;
}
