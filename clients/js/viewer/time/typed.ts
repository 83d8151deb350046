/** What the text in the timecode field means. */

import { parseTimestamp, SECOND } from "../../src/time.ts";
import { holds, type Span } from "./coverage.ts";
import type { Numbering } from "./sequence.ts";
import type { Timecode } from "./timecode.ts";
import { formatDay, formatMoment, isDate, parseMoment } from "./wall-clock.ts";

/** Hours from the playhead. A day may have 23 of them. */
const NEARBY = [0n, -12n, 12n, -24n, 24n];
const MOMENT = /^(\d{4}-\d\d-\d\d)?[ T]?(?:(\d\d?):(\d\d)(?::(\d\d)(?:([:;.])(\d{1,3}))?)?)?$/;

/** Where the text is typed. */
export interface Place {
  timecode: Timecode;
  /** Undefined where frames have no numbers. */
  numbering: Numbering | undefined;
  extent: Span;
  playhead: bigint;
}

/** A time in the flow, or else a `RangeError` that says why the text is none. */
export function readTyped(text: string, place: Place): bigint {
  const { timecode, numbering, extent } = place;
  const [first, last] = [extent.start, extent.end - 1n];
  const refusal = (what: string, spell: (time: bigint) => string | number, until = last): RangeError =>
    new RangeError(`${what} is outside this flow, which runs from ${spell(first)} to ${spell(until)}.`);
  const lastFrame = timecode.timeOf(timecode.numberOf(extent.end) - 1);
  const { margin } = timecode;

  if (/^(#-?\d{1,15}|\d{1,7})$/.test(text)) {
    if (!numbering) throw new RangeError(`This flow's frames have no numbers. ${advice(place)}`);
    const number = Number(text.replace("#", ""));
    const time = numbering.timeOf(number) + margin;
    if (holds(extent, time)) return time;
    throw refusal(`Frame ${number}`, (time) => numbering.numberAt(time), lastFrame);
  }
  const moment = isDate(first) ? readMoment(text, place) : undefined;
  if (moment !== undefined) {
    if (moment + SECOND > first && moment <= last) return moment < first ? first : moment + margin;
    throw refusal(formatMoment(moment), formatMoment);
  }
  const time = text.startsWith("@") ? parseTimestamp(text.slice(1)) : readTimecode(text, place);
  if (time === undefined) throw new RangeError(`There is no timecode "${text}" here. ${advice(place)}`);
  const inside = text.startsWith("@") ? time : time + margin;
  if (holds(extent, inside)) return inside;
  throw refusal(timecode.format(time), (time) => timecode.format(time), lastFrame);
}

function advice({ timecode, numbering, playhead }: Place): string {
  const others = isDate(playhead) ? [formatMoment(playhead)] : numbering ? ["a frame's number"] : [];
  return `Type ${[timecode.format(playhead), ...others].join(", ")}, or +10 to move on.`;
}

/** A time of day with no date is on the playhead's day, or else on the day beside it that was recorded then. */
function readMoment(text: string, { timecode, extent, playhead }: Place): bigint | undefined {
  const [, day, hours, minutes = "00", seconds = "00", separator, rest = "0"] = MOMENT.exec(text) ?? [];
  if (!day && !(hours && timecode.isTimeOfDay)) return undefined;
  const isFraction = separator === "." && timecode.countsMilliseconds;
  const frames = Number(isFraction ? rest.padEnd(3, "0") : rest);
  if (frames >= timecode.base) return undefined;
  const days = day ? [day] : NEARBY.map((hours) => formatDay(playhead + hours * 3600n * SECOND));
  const times = days
    .flatMap((day) => parseMoment(`${day} ${(hours ?? "0").padStart(2, "0")}:${minutes}:${seconds}`) ?? [])
    .map((time) => time + (BigInt(frames) * SECOND) / BigInt(timecode.base));
  if (!hours && day === formatDay(extent.start)) return extent.start;
  return times.find((time) => time + SECOND > extent.start && time < extent.end) ?? times[0];
}

/** As in an editing program, the fields that are left out at the front are the playhead's. */
function readTimecode(text: string, { timecode, playhead }: Place): bigint | undefined {
  if (/^[+-]\d{1,9}$/.test(text)) return timecode.timeOf(timecode.numberOf(playhead) + Number(text));
  if (timecode.isTimeOfDay) return undefined;
  const digits = text.replace(/^-/, "");
  const parts = /^\d{8}$/.test(digits) ? digits.match(/../g)! : digits.split(/[:;.]/);
  if (parts.length > 4 || !parts.every((part) => /^\d{1,3}$/.test(part))) return undefined;
  if (timecode.countsMilliseconds) parts.push(digits.includes(".") ? parts.pop()!.padEnd(3, "0") : "0");
  const leading = timecode.format(playhead).match(/\d+/g)!.slice(0, -parts.length);
  const time = timecode.find([...leading, ...parts].map(Number), text === digits ? playhead : 0n);
  return time !== undefined && text !== digits ? -time : time;
}
