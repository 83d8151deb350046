/** A flow as one edit sees it. Every request of the edit carries the edit's signal. */

import type { Call, Connection } from "../connection.ts";
import { errorFor, FlowNotFound, FrameNotFound } from "../errors.ts";
import type { FrameDescription } from "../frame.ts";
import type { FlowMetadata } from "../metadata.ts";
import { readRate, type Rate } from "../rate.ts";
import { formatTimerange, formatTimestamp, parseTimerange, parseTimestamp, type TimeRange } from "../time.ts";

export type Span = Required<TimeRange>;

/** The containers whose segments the service can cut, when a stock TAMS client stores them whole. */
const MEDIA_FILE =
  /^((video|audio)\/(mp2t|mp4|iso\.segment|webm|(x-)?matroska)|video\/quicktime|application\/(mp4|mxf)|audio\/(wav|x-wav|wave|vnd\.wave|aac))$/i;

export const least = (...times: bigint[]): bigint => times.reduce((a, b) => (a < b ? a : b));
export const greatest = (...times: bigint[]): bigint => times.reduce((a, b) => (a > b ? a : b));

/** The bounds of a range that the service gave, unless it is empty. */
function spanOf(text: string | null): Span | undefined {
  const { start = 0n, end = 0n } = parseTimerange(text ?? "()");
  return start < end ? { start, end } : undefined;
}

/** A frame's description, with its times read. */
export interface Described extends FrameDescription, Span {
  length: bigint;
}

function described(frame: FrameDescription): Described {
  const [start, length] = [parseTimestamp(frame.timestamp), parseTimestamp(frame.duration)];
  return { ...frame, start, length, end: start + (length || 1n) };
}

export class Entry {
  readonly id: string;
  readonly path: string;

  constructor(
    readonly connection: Connection,
    public metadata: FlowMetadata,
    readonly signal?: AbortSignal,
  ) {
    this.id = metadata.id;
    this.path = `/flows/${this.id}`;
  }

  /** Whether its format is "video", "audio" or "multi". */
  is(format: string): boolean {
    return this.metadata.format.endsWith(`:${format}`);
  }

  get holdsMediaFiles(): boolean {
    return MEDIA_FILE.test(this.metadata.container ?? "");
  }

  tag(name: string): string | undefined {
    return this.metadata.tags?.[name]?.toString();
  }

  essence(name: string): unknown {
    return this.metadata.essence_parameters?.[name];
  }

  /** A request to one of this flow's routes. */
  call<T>(method: string, route = "", rest: Pick<Call, "json" | "query"> = {}): Promise<T> {
    return this.connection.json<T>({ method, path: this.path + route, signal: this.signal, ...rest });
  }

  /** Another flow of the same edit. */
  beside(metadata: FlowMetadata): Entry {
    return new Entry(this.connection, metadata, this.signal);
  }

  async open(id: string): Promise<Entry> {
    const path = `/flows/${encodeURIComponent(id)}`;
    return this.beside(await this.connection.json({ path, signal: this.signal }));
  }

  async refresh(): Promise<void> {
    this.metadata = await this.call("GET");
  }

  /** A multi flow's tracks, with undefined in the place of each that is missing. */
  members(): Promise<(Entry | undefined)[]> {
    const members = (this.is("multi") && this.metadata.flow_collection) || [];
    return Promise.all(members.map(({ id }) => unlessMissing(this.open(id), id, this.id)));
  }

  /** Its tracks at any depth, as they are now, and then itself. In that order, a repeat finds what is left to do. */
  async withTracks(): Promise<Entry[]> {
    if (this.is("multi")) await this.refresh();
    const found = new Map<string, Entry>([[this.id, this]]);
    for (const one of found.values()) {
      for (const track of await one.members()) if (track && !found.has(track.id)) found.set(track.id, track);
    }
    return [...[...found.values()].slice(1), this];
  }

  async rate(): Promise<Rate | undefined> {
    const { rate } = await this.call<{ rate: string | null }>("GET", "/summary");
    return rate ? readRate(rate) : undefined;
  }

  async extent(): Promise<Span | undefined> {
    return spanOf((await this.call<{ timerange: string | null }>("GET", "/summary")).timerange);
  }

  async *frames(range: TimeRange, more: Call["query"] = {}): AsyncGenerator<Described, void> {
    const query = { timerange: formatTimerange(range), limit: "100", ...more };
    const call = { path: `${this.path}/frames`, query, signal: this.signal };
    for await (const page of this.connection.pages<FrameDescription>(call)) yield* page.map(described);
  }

  async first(range: TimeRange): Promise<Described | undefined> {
    return (await this.frames(range, { limit: "1" }).next()).value ?? undefined;
  }

  async lookup(time: bigint, match: string): Promise<Described | undefined> {
    const json = { timestamps: [formatTimestamp(time)], match };
    const [found] = await this.call<(FrameDescription | null)[]>("POST", "/frames/lookup", { json });
    return found ? described(found) : undefined;
  }

  /** Place the frames of `origin` that overlap `range` in this flow, and say where. No media is copied. */
  async refer(
    origin: Entry,
    range: TimeRange,
    { offset = 0n, asOf, trim }: { offset?: bigint; asOf?: string; trim?: boolean },
  ): Promise<Span | undefined> {
    const json = {
      flow_id: origin.id,
      timerange: formatTimerange(range),
      ts_offset: formatTimestamp(offset),
      as_of: asOf,
      trim: trim || undefined,
      exact: origin.holdsMediaFiles || undefined,
    };
    return spanOf((await this.call<{ timerange: string }>("POST", "/references", { json })).timerange);
  }

  nothingIn(range: TimeRange): FrameNotFound {
    return new FrameNotFound(
      `Flow ${this.id} has no frames in ${formatTimerange(range)}. Choose a range that it covers.`,
    );
  }
}

/** A track that no longer exists gets a warning. */
export function unlessMissing<T>(track: Promise<T>, id: string, multiId: string): Promise<T | undefined> {
  return track.catch((error: unknown) => {
    if (!(error instanceof FlowNotFound)) throw error;
    console.warn(`Track ${id} of flow ${multiId} is missing, and is left out.`);
    return undefined;
  });
}

/** Checked first, so that no track is changed if another cannot be. */
export function refuseReadOnly(flows: Entry[]): void {
  const locked = flows.find((flow) => flow.metadata.read_only);
  if (!locked) return;
  const summary = `Flow ${locked.id} is read-only. Unlock it first, with update({ read_only: false }).`;
  throw errorFor(403, { type: "ReadOnly", summary });
}
