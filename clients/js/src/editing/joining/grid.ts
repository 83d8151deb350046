/** The times at which a track's pictures or samples start. */

import { frameNear, frameStart, nearestFrame, type Rate } from "../../rate.ts";
import { parseTimestamp, SECOND, type TimeRange } from "../../time.ts";
import type { Entry, Span } from "../entry.ts";

export const START_TAG = "framewell_start";
const SAME = 1000n;

export const sourceStart = (track: Entry): bigint => parseTimestamp(track.tag(START_TAG) ?? "0:0");

/** An open bound becomes the first or last time that a frame can have. */
export const clamped = ({ start = -(2n ** 63n), end = 2n ** 63n }: TimeRange): Span => ({ start, end });

/** Rounds down, where `/` rounds towards zero. `divisor` is positive. */
export const floorDivide = (value: bigint, divisor: bigint): bigint =>
  value / divisor - (value % divisor < 0n ? 1n : 0n);

/** Points `rate` to the second, one of them where a track's source started. */
export class Grid {
  readonly #zero: bigint = 0n;

  constructor(
    track: Entry,
    readonly rate: Rate,
  ) {
    // Count from 0:0 where possible, as the service does. Otherwise points would differ by a nanosecond.
    const start = sourceStart(track);
    const error = this.nearest(start) - start;
    if (error < -SAME || error > SAME) this.#zero = start;
  }

  nearest(ns: bigint): bigint {
    return this.#zero + frameStart(nearestFrame(ns - this.#zero, this.rate), this.rate);
  }

  /** The point that a file's clock meant by `ns`, or else `ns`. */
  snap(ns: bigint): bigint {
    return frameNear(ns - this.#zero, this.rate) === undefined ? ns : this.nearest(ns);
  }

  notBefore(ns: bigint): bigint {
    const { numerator, denominator } = this.rate;
    const frame = -floorDivide((this.#zero + SAME - ns) * BigInt(numerator), BigInt(denominator) * SECOND);
    return this.#zero + frameStart(frame, this.rate);
  }
}
