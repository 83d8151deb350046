/** One flow of the open page: what it holds, kept up to date. */

import { readJson } from "../src/connection.ts";
import { infoOf, type FrameDescription } from "../src/frame.ts";
import type { Flow, FlowMetadata, FrameInfo, TimeRange } from "../src/index.ts";
import { nearestFrame } from "../src/rate.ts";
import { endOf, formatTimerange, parseTimerange } from "../src/time.ts";
import { client, connection } from "./service/session.ts";
import { extend, holds, overlap, rankOf, survey, type Coverage, type Span } from "./time/coverage.ts";
import { dateAt, isDate } from "./time/wall-clock.ts";
import { kindOf } from "./wording.ts";

/** For how many milliseconds after it last grew a flow counts as being recorded. */
const RECORDING_FOR = 30_000;
/** Of the time between two looks, no more than this counts: the service, or the tab, was away for the rest. */
const LONGEST_LOOK = 3000;
const MOST_APPENDED = 5000;
const FRAMES_IN_A_STRETCH = 500;

/** Anything but an append may have taken away or replaced frames. */
export type Change = "appended" | "edited";

interface Summary {
  frames: number;
  bytes: number;
  timerange: TimeRange;
  /** It changes with every commit, also one that swaps a frame for another of the same size. */
  cursor: string | undefined;
}

export class Track {
  readonly kind: string;
  /** The service makes it from a stock TAMS client's segments. `frames` and indexes then count those. */
  readonly remuxed: boolean;
  /** The id of the flow that holds its media. */
  readonly storedId: string;
  metadata: FlowMetadata;
  frames = 0;
  bytes = 0;
  coverage: Coverage = { runs: [], exact: true };
  /** Its frames have no duration, so the time between them is no gap. */
  instants = false;
  /** Frames before this are pre-roll: decoding needs them, but they are never shown. */
  #firstShown: bigint | undefined;
  #known: Summary | undefined;
  #looked = performance.now();
  #quietFor = Infinity;
  /** The stretches that are being played or decoded. */
  readonly #inUse = new Set<FrameInfo[]>();

  constructor(
    readonly flow: Flow,
    private readonly signal: AbortSignal,
  ) {
    this.metadata = flow.metadata;
    this.kind = kindOf(flow.metadata);
    this.remuxed = flow.id.includes("~");
    this.storedId = flow.id.split("~")[0]!;
  }

  get hasPictures(): boolean {
    return this.kind === "video" || this.kind === "image";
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
    return this.#quietFor < RECORDING_FOR;
  }

  tag(name: string): string | undefined {
    return this.metadata.tags?.[name]?.toString();
  }

  covers(time: bigint): boolean {
    return this.coverage.runs.some((run) => holds(run, time));
  }

  async refresh(): Promise<Change | undefined> {
    const [old, now] = [this.#known, await this.#summary()];
    this.#timeQuiet(old, now);
    if (old && old.cursor === now.cursor) return undefined;
    const appended = old && (await this.#appended(old, now));
    if (appended) for (const frame of appended) extend(this.coverage.runs, frame);
    else await this.#survey(now.frames);
    if (old && !this.remuxed)
      this.metadata = await client.request("GET", `/flows/${this.flow.id}`, { signal: this.signal });
    this.instants = now.frames > 0 && this.coverage.runs.some(({ start, end }) => end - start === 1n);
    [this.frames, this.bytes, this.#known] = [now.frames, now.bytes, now];
    return appended ? "appended" : "edited";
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
    if (!frame || frame.discard) return undefined;
    const isJitter = this.coverage.exact && this.covers(time) && time - endOf(frame) <= frame.duration / 2n;
    return !frame.duration || time < endOf(frame) || isJitter ? frame : undefined;
  }

  /** How many stored frames start in the span. */
  async count(span: Span): Promise<number | undefined> {
    const { rate } = this.flow;
    if (this.remuxed) {
      const stored = this.coverage.runs.flatMap((run) => overlap(run, span) ?? []);
      return rate && stored.reduce((sum, { start, end }) => sum + Number(nearestFrame(end - start, rate)), 0);
    }
    const rank = (time: bigint) => rankOf(time, this.frames, (indexes) => this.#nth(indexes));
    const [before, upToEnd] = await Promise.all([rank(span.start), rank(span.end)]);
    return upToEnd - before;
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
      this.#inUse.add(frames);
      try {
        yield frames;
      } finally {
        this.#inUse.delete(frames);
      }
    }
  }

  /** Whether a stretch that is being played has changed. Retention far behind the playhead changes none. */
  async isPlayingStale(): Promise<boolean> {
    for (const frames of [...this.#inUse]) {
      const now = await this.list(spanOf(frames), frames.length);
      if (!frames.every((frame, at) => isSame(frame, now[at]))) return true;
    }
    return false;
  }

  /** `following` keeps the flow's writers from holding frames back to make larger packs. */
  #summary(): Promise<Summary> {
    const call = {
      path: `/flows/${this.flow.id}/summary`,
      query: { following: "true" },
      signal: this.signal,
    };
    return connection.backoff(this.signal).run(async () => {
      const reply = await connection.open(call);
      const summary = await readJson<{ frames: number; bytes: number; timerange: string }>(reply);
      return {
        ...summary,
        timerange: parseTimerange(summary.timerange),
        cursor: reply.header("flow-cursor"),
      };
    });
  }

  #timeQuiet(old: Summary | undefined, { frames, timerange: { end = 0n } }: Summary): void {
    const elapsed = Math.min(performance.now() - this.#looked, LONGEST_LOOK);
    this.#looked = performance.now();
    if (!frames) this.#quietFor = Infinity;
    else if (!old) this.#quietFor = isDate(end) ? Math.abs(Date.now() - dateAt(end).getTime()) : Infinity;
    else this.#quietFor = !old.frames || end > old.timerange.end! ? 0 : this.#quietFor + elapsed;
  }

  /** The frames that have come after the old ones, if that is all that has changed. */
  async #appended(old: Summary, now: Summary): Promise<FrameInfo[] | undefined> {
    const added = now.frames - old.frames;
    if (this.remuxed || !old.frames || old.timerange.start !== now.timerange.start) return undefined;
    if (added <= 0 || added > MOST_APPENDED) return undefined;
    const frames = await this.list({ start: old.timerange.end, end: now.timerange.end }, added + 1);
    const bytes = frames.reduce((sum, { size }) => sum + size, old.bytes);
    return frames.length === added && bytes === now.bytes ? frames : undefined;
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

export function isSame(a: FrameInfo | undefined, b: FrameInfo | undefined): boolean {
  return a?.timestamp === b?.timestamp && a?.size === b?.size && a?.crc32c === b?.crc32c;
}
