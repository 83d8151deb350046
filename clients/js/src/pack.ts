/** Frames on their way to the store, laid out as a stream: the body of a request, or an object. */

import { platform } from "#platform";
import { combineCrcs } from "./checksum.ts";
import type { WriteOptions } from "./frame.ts";
import type { Bytes } from "./platform/platform.ts";
import { placeOnGrid, type Rate } from "./rate.ts";
import { PART_SIZE } from "./store.ts";
import { CLOSING, FRAME_HEADER_SIZE, OPENING, writeFrameHeader, type FrameHeader } from "./stream.ts";
import { toStorableNs, type Time } from "./time.ts";

/** Below this many bytes, computing a CRC again is quicker than combining it with another. */
const MIN_REMEMBERED_SIZE = 16 << 10;

/** A frame's place on the timeline. */
export type Placed = Pick<FrameHeader, "timestamp" | "keyframe" | "dts"> & { duration: bigint };

/** A row of a frame table. */
export type Row = Placed & { offset: number; size: number; crc32c: number };

export function place(time: Time, options: WriteOptions, rate: Rate | undefined): Placed {
  const ns = toStorableNs(time);
  const { timestamp, duration } =
    options.duration === undefined
      ? placeOnGrid(ns, rate)
      : { timestamp: ns, duration: toStorableNs(options.duration) };
  if (duration < 0n) throw new RangeError("A frame's duration cannot be negative.");
  return {
    timestamp: toStorableNs(timestamp),
    duration,
    keyframe: options.keyframe ?? true,
    dts: options.dts === undefined ? undefined : toStorableNs(options.dts),
  };
}

export class Pack {
  readonly rows: Row[] = [];
  /** CRCs already computed for ranges of the buffer, in order. No range crosses the end of an upload part. */
  readonly #knownCrcs: { start: number; end: number; crc: number }[] = [];
  readonly #view: DataView;
  #used = OPENING.length;

  /** The buffer that one frame of `size` bytes needs. */
  static sizeFor(size: number): number {
    return OPENING.length + FRAME_HEADER_SIZE + size + CLOSING.length;
  }

  constructor(readonly buffer: Bytes) {
    this.#view = new DataView(buffer.buffer, buffer.byteOffset);
    buffer.set(OPENING);
  }

  hasRoomFor(size: number): boolean {
    return this.#used + FRAME_HEADER_SIZE + size + CLOSING.length <= this.buffer.length;
  }

  add(frame: Placed, data: Uint8Array): void {
    const offset = this.#used + FRAME_HEADER_SIZE;
    this.buffer.set(data, offset);
    // The CRC is of the copy: another thread may be writing to `data`, if that is shared memory.
    const crc32c = this.#rememberCrc(offset, offset + data.length);
    const row = { ...frame, offset, size: data.length, crc32c };
    writeFrameHeader(this.#view, this.#used, row);
    this.rows.push(row);
    this.#used = offset + data.length;
  }

  /** The CRC of a range of the buffer, with no second pass over the frames in it. */
  crcOf(from: number, to: number): number {
    let crc = 0;
    const readUpTo = (end: number): void => {
      crc = combineCrcs(crc, platform.crc32c(this.buffer.subarray(from, end)), end - from);
    };
    for (const known of this.#knownCrcs) {
      if (known.start < from || known.end > to) continue;
      readUpTo(known.start);
      [crc, from] = [combineCrcs(crc, known.crc, known.end - known.start), known.end];
    }
    readUpTo(to);
    return crc;
  }

  #rememberCrc(from: number, to: number): number {
    let whole = 0;
    for (let start = from, end; start < to; start = end) {
      end = Math.min(to, start - (start % PART_SIZE) + PART_SIZE);
      const crc = platform.crc32c(this.buffer.subarray(start, end));
      if (end - start >= MIN_REMEMBERED_SIZE) this.#knownCrcs.push({ start, end, crc });
      whole = start === from ? crc : combineCrcs(whole, crc, end - start);
    }
    return whole;
  }

  finish(): Bytes {
    this.buffer.set(CLOSING, this.#used);
    return this.buffer.subarray(0, this.#used + CLOSING.length);
  }
}
