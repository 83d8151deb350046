/** Timestamps as an editor reads them: SMPTE timecode where there is a rate, else milliseconds. */

import type { Rate } from "../../src/index.ts";
import { frameStart, nearestFrame } from "../../src/rate.ts";
import { SECOND } from "../../src/time.ts";
import { isDate, onLocalClock } from "./wall-clock.ts";

const DAY = 86_400n * SECOND;
const MILLISECONDS: Rate = { numerator: 1000, denominator: 1 };

const modulo = (value: number, by: number): number => ((value % by) + by) % by;

export class Timecode {
  readonly rate: Rate;
  /** Frames in a second of timecode. */
  readonly base: number;
  readonly #dropped: number = 0;
  /** The frame number at `#origin`. */
  readonly #offset: number = 0;
  readonly #origin: bigint;
  /** It is the local time of day, and no timecode of the flow's own. */
  readonly isTimeOfDay: boolean = false;

  /** `start` is the timecode at timestamp 0. Without one, a wall-clock flow shows the time of day. */
  constructor(rate: Rate | undefined, firstFrame: bigint, start?: string) {
    this.rate = rate ?? MILLISECONDS;
    this.base = Math.max(Math.round(this.rate.numerator / this.rate.denominator), 1);
    const fields = rate && /^(\d\d?):(\d\d):(\d\d)([:;])(\d{2,3})$/.exec(start ?? "");
    if (fields) {
      if (fields[4] === ";" && rate.denominator === 1001 && this.base % 30 === 0)
        this.#dropped = this.base / 15;
      this.#offset = this.#count([1, 2, 3, 5].map((at) => Number(fields[at])));
    } else this.isTimeOfDay = isDate(firstFrame);
    // Keeping the flow's phase stops frames that lie between grid points from rounding both ways.
    this.#origin = firstFrame - frameStart(nearestFrame(firstFrame, this.rate), this.rate);
  }

  get countsMilliseconds(): boolean {
    return this.rate === MILLISECONDS;
  }

  /**
   * The frame with a timecode is on screen this long after that timecode's own time. A container may have
   * rounded the frame's start, and a recording's frames start anywhere within their time of day.
   */
  get margin(): bigint {
    const period = SECOND / BigInt(this.base);
    return this.isTimeOfDay ? period - 2000n : period / 4n;
  }

  numberOf(time: bigint): number {
    return Number(nearestFrame(time - this.#origin, this.rate)) + this.#offset;
  }

  timeOf(number: number): bigint {
    return this.#origin + frameStart(BigInt(number - this.#offset), this.rate);
  }

  /** The nth round timecode from the one at or before `time`, where every `step` frames is one. */
  tick(time: bigint, step: number, n: number): bigint {
    if (!this.isTimeOfDay) return this.timeOf((Math.floor(this.numberOf(time) / step) + n) * step);
    const [frames, base] = [BigInt(step), BigInt(this.base)];
    const local = onLocalClock(time);
    const before = (local * base) / SECOND / frames;
    return time - local + ((before + BigInt(n)) * frames * SECOND) / base;
  }

  format(time: bigint): string {
    if (this.isTimeOfDay) {
      const ns = onLocalClock(time) % DAY;
      return this.#spell(Number(((ns + 1000n) * BigInt(this.base)) / SECOND));
    }
    const number = this.numberOf(time);
    if (number < 0 && !this.#offset) return `-${this.#spell(-number)}`;
    return this.#spell(modulo(number, this.#count([24, 0, 0, 0])));
  }

  formatLength(ns: bigint): string {
    return this.#spell(Number(nearestFrame(ns, this.rate)), Infinity);
  }

  /** The time nearest to `near` that has these hours, minutes, seconds and frames, if there is such a timecode. */
  find(fields: number[], near: bigint): bigint | undefined {
    const [number, day] = [this.#count(fields), this.#count([24, 0, 0, 0])];
    if (String(this.#spell(number).split(/\D/).map(Number)) !== String(fields)) return undefined;
    return this.timeOf(number + day * Math.round((this.numberOf(near) - number) / day));
  }

  #count([hours = 0, minutes = 0, seconds = 0, frames = 0]: number[]): number {
    minutes += 60 * hours;
    return (
      (60 * minutes + seconds) * this.base + frames - this.#dropped * (minutes - Math.floor(minutes / 10))
    );
  }

  #spell(number: number, hoursInADay = 24): string {
    const [base, dropped] = [this.base, this.#dropped];
    const inTenMinutes = 600 * base - 9 * dropped;
    const minutes = Math.floor(Math.max((number % inTenMinutes) - dropped, 0) / (60 * base - dropped));
    number += dropped * (9 * Math.floor(number / inTenMinutes) + minutes);
    const seconds = Math.floor(number / base);
    const clock = [Math.floor(seconds / 3600) % hoursInADay, Math.floor(seconds / 60) % 60, seconds % 60];
    const separator = this.countsMilliseconds ? "." : dropped ? ";" : ":";
    const frames = String(number % base).padStart(base > 100 ? 3 : 2, "0");
    return clock.map((field) => String(field).padStart(2, "0")).join(":") + separator + frames;
  }
}
