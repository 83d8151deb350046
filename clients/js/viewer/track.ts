/** One flow of the open page: what it holds, kept up to date. */

import { infoOf, type FrameDescription } from "../src/frame.ts";
import { formatTimerange, type Flow, type FrameInfo, type Summary, type TimeRange } from "../src/index.ts";
import { endOf, parseTimerange } from "../src/time.ts";
import { extend, survey, type Coverage, type Span } from "./coverage.ts";
import { client } from "./session.ts";
import { kindOf } from "./wording.ts";

/** For how many milliseconds after it last grew a flow counts as being recorded. */
const RECORDING_FOR = 12_000;
const MOST_APPENDED = 5000;
const FRAMES_IN_A_STRETCH = 500;

export class Track {
  readonly kind: string;
  /** The service makes it from a stock TAMS client's segments. `frames` and indexes then count those. */
  readonly remuxed: boolean;
  frames = 0;
  bytes = 0;
  coverage: Coverage = { runs: [], exact: true };
  /** Its frames have no duration, so the time between them is no gap. */
  instants = false;
  /** Frames before this are pre-roll: decoding needs them, but they are never shown. */
  #firstShown: bigint | undefined;
  #known: { start?: bigint; end?: bigint } | undefined;
  #grew = -Infinity;

  constructor(
    readonly flow: Flow,
    private readonly signal: AbortSignal,
  ) {
    this.kind = kindOf(flow.metadata);
    this.remuxed = flow.id.includes("~");
  }

  get extent(): Span | undefined {
    const { runs } = this.coverage;
    return runs[0] && { start: runs[0].start, end: runs.at(-1)!.end };
  }

  get gaps(): Span[] {
    const { runs } = this.coverage;
    return this.instants ? [] : runs.slice(1).map((run, at) => ({ start: runs[at]!.end, end: run.start }));
  }

  get recording(): boolean {
    return performance.now() - this.#grew < RECORDING_FOR;
  }

  tag(name: string): string | undefined {
    return this.flow.metadata.tags?.[name]?.toString();
  }

  /** Whether anything has changed. */
  async refresh(): Promise<boolean> {
    const { frames, bytes, timerange } = await this.#summary();
    const [old, added] = [this.#known, frames - this.frames];
    const sameStart = old?.start === timerange.start;
    if (!added && bytes === this.bytes && sameStart && old?.end === timerange.end) return false;
    if (old && frames && (!this.frames || timerange.end! > old.end!)) this.#grew = performance.now();
    const mayBeAppended = this.frames && !this.remuxed && sameStart && added > 0 && added <= MOST_APPENDED;
    const appended = mayBeAppended ? await this.list({ start: old?.end, end: timerange.end }, added) : [];
    if (mayBeAppended && appended.length === added) {
      for (const frame of appended) extend(this.coverage.runs, frame);
    } else await this.#survey(frames);
    this.instants = frames > 0 && this.coverage.runs.some(({ start, end }) => end - start === 1n);
    [this.frames, this.bytes, this.#known] = [frames, bytes, timerange];
    return true;
  }

  /** The first frames of a range; with a negative `limit`, the last ones, latest first. */
  async list({ start = this.#firstShown, end }: TimeRange, limit: number): Promise<FrameInfo[]> {
    const query = {
      timerange: formatTimerange({ start, end }),
      limit: `${Math.abs(limit)}`,
      reverse_order: `${limit < 0}`,
    };
    const path = `/flows/${this.flow.id}/frames`;
    return (await client.request<FrameDescription[]>("GET", path, { query, signal: this.signal })).map(
      infoOf,
    );
  }

  /** The frame that is on screen at `time`. An instant stays there until the next. */
  async frameAt(time: bigint): Promise<FrameInfo | undefined> {
    const [frame] = await this.flow.lookup([time], { match: "before", signal: this.signal });
    if (frame?.discard) return undefined;
    const inRun =
      this.coverage.exact && this.coverage.runs.some(({ start, end }) => start <= time && time < end);
    return frame && (!frame.duration || time < endOf(frame) || inRun) ? frame : undefined;
  }

  /**
   * The frames from `start` on, in stretches that are cut at keyframes. One reply for a whole flow
   * would be read so slowly that the service would drop it.
   */
  async *stretches(start: bigint): AsyncGenerator<FrameInfo[], void> {
    for (;;) {
      const frames = await this.list({ start }, FRAMES_IN_A_STRETCH);
      if (!frames.length) return;
      const cut = frames.length === FRAMES_IN_A_STRETCH ? frames.findLastIndex((frame) => frame.keyframe) : 0;
      if (cut > 0) frames.length = cut;
      start = endOf(frames.at(-1)!);
      yield frames;
    }
  }

  /** `following` keeps the flow's writers from holding frames back to make larger packs. */
  async #summary(): Promise<Summary> {
    const summary = await client.request<{ frames: number; bytes: number; timerange: string }>(
      "GET",
      `/flows/${this.flow.id}/summary`,
      { query: { following: "true" }, signal: this.signal },
    );
    return { ...summary, timerange: parseTimerange(summary.timerange) };
  }

  async #survey(frames: number): Promise<void> {
    const [coverage, [first]] = await Promise.all([
      survey(frames, this.remuxed ? undefined : this.flow.rate, (indexes) => this.#nth(indexes)),
      this.#nth([0]),
    ]);
    const stated = first?.discard ? this.tag("framewell_start") : undefined;
    const [shown] = stated ? await this.flow.lookup([stated], { match: "after", signal: this.signal }) : [];
    this.#firstShown = shown?.timestamp;
    if (shown) {
      coverage.runs = coverage.runs.filter(({ end }) => end > shown.timestamp);
      if (coverage.runs[0]) coverage.runs[0].start = shown.timestamp;
    }
    this.coverage = coverage;
  }

  async #nth(indexes: number[]): Promise<(FrameInfo | undefined)[]> {
    const [path, signal] = [`/flows/${this.flow.id}/frames/lookup`, this.signal];
    const found = await client.request<(FrameDescription | null)[]>("POST", path, {
      json: { indexes },
      signal,
    });
    return found.map((frame) => (frame ? infoOf(frame) : undefined));
  }
}

export function spanOf(frames: FrameInfo[]): Span {
  return { start: frames[0]!.timestamp, end: endOf(frames.at(-1)!) };
}
