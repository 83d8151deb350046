/** The grid of frame times that a rate implies. */

import { SECOND } from "./time.ts";

export interface Rate {
  readonly numerator: number;
  readonly denominator: number;
}

/** Nanoseconds. A timestamp this near to the start of a frame is moved onto it. */
const SNAP_TOLERANCE = 1_000_000n;

const abs = (value: bigint): bigint => (value < 0n ? -value : value);

/** Read a rate as the service writes it: `25` or `30000/1001`. */
export function readRate(text: string): Rate {
  const [numerator, denominator = "1"] = text.split("/");
  return { numerator: Number(numerator), denominator: Number(denominator) };
}

/** When a frame starts, truncated towards zero. */
export function frameStart(frame: bigint, rate: Rate): bigint {
  return (frame * BigInt(rate.denominator) * SECOND) / BigInt(rate.numerator);
}

export function nearestFrame(ns: bigint, rate: Rate): bigint {
  const period = BigInt(rate.denominator) * SECOND;
  const frame = (2n * abs(ns) * BigInt(rate.numerator) + period) / (2n * period);
  return ns < 0n ? -frame : frame;
}

/** The frame whose start is within 1 ms, and a quarter of a frame, of `ns`. */
export function frameNear(ns: bigint, rate: Rate): bigint | undefined {
  const frame = nearestFrame(ns, rate);
  const error = abs(frameStart(frame, rate) - ns);
  const isNear =
    error <= SNAP_TOLERANCE && 4n * error * BigInt(rate.numerator) <= BigInt(rate.denominator) * SECOND;
  return isNear ? frame : undefined;
}

/** The timestamp and duration of a frame written at `ns` with no duration. 0 is an instant. */
export function placeOnGrid(ns: bigint, rate: Rate | undefined): { timestamp: bigint; duration: bigint } {
  if (!rate) return { timestamp: ns, duration: 0n };
  const frame = frameNear(ns, rate);
  if (frame === undefined) return { timestamp: ns, duration: frameStart(1n, rate) };
  const start = frameStart(frame, rate);
  return { timestamp: start, duration: frameStart(frame + 1n, rate) - start };
}
