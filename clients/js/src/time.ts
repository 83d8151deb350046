/** Timestamps and timeranges in TAMS notation. Time is `bigint` nanoseconds, never a float. */

export const SECOND = 1_000_000_000n;

/** Nanoseconds, or `"seconds:nanoseconds"`. */
export type Time = bigint | string;

/** From `start` up to, but not including, `end`. A bound left out is open. */
export interface TimeRange {
  start?: bigint;
  end?: bigint;
}

/** TAMS notation such as `"[0:0_10:0)"`, or the bounds. */
export type Range = string | { start?: Time; end?: Time };

const STAMP = "-?(?:0|[1-9][0-9]*):(?:0|[1-9][0-9]{0,8})";
const TIMESTAMP = new RegExp(`^${STAMP}$`);
const RANGE = new RegExp(`^([[(])?(${STAMP})?(?:(_)(${STAMP})?)?([\\])])?$`);

/** `"10:40000000"` is 10.04 s. */
export function parseTimestamp(text: string): bigint {
  if (!TIMESTAMP.test(text)) {
    throw new RangeError(
      `"${String(text).slice(0, 60)}" is not a timestamp. Write seconds:nanoseconds with no leading zeros, ` +
        "such as 10:40000000 for 10.04 s.",
    );
  }
  const colon = text.indexOf(":");
  const whole = BigInt(text.slice(0, colon)) * SECOND;
  const nanos = BigInt(text.slice(colon + 1));
  return text.startsWith("-") ? whole - nanos : whole + nanos;
}

export function formatTimestamp(ns: bigint): string {
  return ns >= 0n ? `${ns / SECOND}:${ns % SECOND}` : `-${-ns / SECOND}:${-ns % SECOND}`;
}

export function toNs(time: Time): bigint {
  if (typeof time === "bigint") return time;
  if (typeof time === "string") return parseTimestamp(time);
  throw new TypeError(
    `${String(time)} is not a timestamp, and its unit would be a guess. ` +
      'Give bigint nanoseconds, "seconds:nanoseconds" or flow.timestampOf(frameNumber).',
  );
}

export function toText(time: Time): string {
  return formatTimestamp(toNs(time));
}

/** Refuses a time beyond 64 bits, which a DataView would silently wrap around. */
export function toStorableNs(time: Time): bigint {
  const ns = toNs(time);
  if (BigInt.asIntN(64, ns) !== ns) {
    throw new RangeError(`${formatTimestamp(ns)} does not fit in signed 64-bit nanoseconds.`);
  }
  return ns;
}

/** An instant occupies 1 ns, so `"[5:0]"` gives the same bounds as `"[5:0_5:1)"`. */
export function parseTimerange(text: string): TimeRange {
  const match = RANGE.exec(text);
  if (!match) {
    throw new RangeError(
      `"${text.slice(0, 80)}" is not a timerange. Write one such as [0:0_10:0), [5:0], [5:0_ or _, ` +
        "with no leading zeros.",
    );
  }
  const [, opening, first, separator, second, closing] = match;
  if (!separator && !first) return { start: 0n, end: 0n };
  const last = separator ? second : first;
  const range: TimeRange = {};
  if (first) range.start = parseTimestamp(first) + (opening === "(" ? 1n : 0n);
  if (last) range.end = parseTimestamp(last) + (closing === ")" ? 0n : 1n);
  return range;
}

export function toBounds(range: Range): TimeRange {
  if (typeof range === "string") return parseTimerange(range);
  // Anything else would have no bounds, and so would mean the whole flow.
  const isPlain = Object.prototype.toString.call(range) === "[object Object]";
  if (!isPlain || Object.keys(range).some((key) => key !== "start" && key !== "end")) {
    throw new TypeError('A timerange is a string such as "[0:0_10:0)", or { start, end }.');
  }
  return {
    start: range.start === undefined ? undefined : toNs(range.start),
    end: range.end === undefined ? undefined : toNs(range.end),
  };
}

export function formatTimerange(range: Range): string {
  const { start, end } = toBounds(range);
  if (start !== undefined && end !== undefined) {
    if (start >= end) return "()";
    if (end - start === 1n) return `[${formatTimestamp(start)}]`;
  }
  const from = start === undefined ? "" : `[${formatTimestamp(start)}`;
  return end === undefined ? `${from}_` : `${from}_${formatTimestamp(end)})`;
}

/** The first nanosecond after a frame. */
export function endOf(frame: { timestamp: bigint; duration: bigint }): bigint {
  return frame.timestamp + (frame.duration || 1n);
}
