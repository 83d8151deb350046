/** A recording's timestamps count TAI. They are shown in the browser's time zone. */

import { SECOND } from "../../src/time.ts";

const MILLISECOND = 1_000_000n;
/** No footage that is counted from 0:0 lasts ten years. */
const EARLIEST_DATE = 10n * 365n * 86_400n * SECOND;
/** TAI was 19 s ahead of UTC in 1980, and a second more from the start of each of these months. */
const LEAPS = [
  ...["1981-07", "1982-07", "1983-07", "1985-07", "1988-01", "1990-01", "1991-01", "1992-07", "1993-07"],
  ...["1994-07", "1996-01", "1997-07", "1999-01", "2006-01", "2009-01", "2012-07", "2015-07", "2017-01"],
].map(Date.parse);
const ZONE = new Intl.DateTimeFormat("en", { timeZoneName: "short" });

const taiAhead = (unixMs: number): number => 1000 * (19 + LEAPS.filter((at) => at <= unixMs).length);
const two = (number: number): string => String(number).padStart(2, "0");

export function isDate(time: bigint): boolean {
  return time >= EARLIEST_DATE;
}

export function dateAt(time: bigint): Date {
  const tai = Number(time / MILLISECOND);
  return new Date(tai - taiAhead(tai - taiAhead(tai)));
}

export function timeAt(date: Date): bigint {
  return BigInt(date.getTime() + taiAhead(date.getTime())) * MILLISECOND;
}

/** Nanoseconds since 1970 as the local clock counts them, so that each day starts at a multiple of 24 hours. */
export function onLocalClock(time: bigint): bigint {
  const date = dateAt(time);
  return BigInt(date.getTime() - 60_000 * date.getTimezoneOffset()) * MILLISECOND + (time % MILLISECOND);
}

/** 2026-03-01 */
export function formatDay(time: bigint): string {
  const date = dateAt(time);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
}

/** 2026-03-01 14:03:10 */
export function formatMoment(time: bigint): string {
  const date = dateAt(time);
  return `${formatDay(time)} ${[date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":")}`;
}

/** GMT+1 */
export function formatZone(time: bigint): string {
  return ZONE.formatToParts(dateAt(time)).find(({ type }) => type === "timeZoneName")!.value;
}

/** The time that `formatMoment` writes so. Undefined if there is no such day, or the clocks skipped it. */
export function parseMoment(text: string): bigint | undefined {
  const date = new Date(text.replace(" ", "T"));
  return !Number.isNaN(date.getTime()) && formatMoment(timeAt(date)) === text ? timeAt(date) : undefined;
}
