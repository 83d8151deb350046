/** Frame numbers and file names. docs/guides/image-sequences.md describes the tags that they come from. */

import type { FlowMetadata, Rate } from "../../src/index.ts";
import { frameStart, nearestFrame } from "../../src/rate.ts";
import { parseTimestamp } from "../../src/time.ts";

const START = /^(-?\d{1,15})@(-?(?:0|[1-9]\d*):(?:0|[1-9]\d{0,8}))$/;
const NAMES = /^(-?\d+)\/([^/]*)\/(\d{1,3})\/([^/]*)$/;

/** A flow that was not ingested as a sequence has frame 0 at 0:0, and no names. */
export class Numbering {
  /** How far the files are moved from their own numbers: in whole frames, and in left-over nanoseconds. */
  readonly #shift: number;
  readonly #offset: bigint;
  readonly #runs: { first: number; prefix: string; width: number; suffix: string }[];

  constructor(
    private readonly rate: Rate,
    tags: FlowMetadata["tags"] = {},
  ) {
    const [, number = "0", start = "0:0"] = START.exec(String(tags.framewell_sequence_start)) ?? [];
    const nearest = nearestFrame(parseTimestamp(start), rate);
    this.#shift = Number(nearest) - Number(number);
    this.#offset = parseTimestamp(start) - frameStart(nearest, rate);
    this.#runs = [tags.framewell_sequence_names ?? []]
      .flat()
      .flatMap((text) => {
        const [, first, prefix = "", width, suffix = ""] = NAMES.exec(text) ?? [];
        return first ? { first: Number(first), prefix, width: Number(width), suffix } : [];
      })
      .sort((a, b) => a.first - b.first);
  }

  numberAt(time: bigint): number {
    return Number(nearestFrame(time - this.#offset, this.rate)) - this.#shift;
  }

  timeOf(number: number): bigint {
    return frameStart(BigInt(number + this.#shift), this.rate) + this.#offset;
  }

  fileNameAt(time: bigint): string | undefined {
    const number = this.numberAt(time);
    const run = this.#runs.findLast(({ first }) => first <= number) ?? this.#runs[0];
    const sign = number < 0 ? "-" : "";
    return (
      run && run.prefix + sign + `${Math.abs(number)}`.padStart(run.width - sign.length, "0") + run.suffix
    );
  }
}
