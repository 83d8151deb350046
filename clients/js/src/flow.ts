import type { Connection } from "./connection.ts";
import { append } from "./editing/append.ts";
import { makeClip, type ClipOptions } from "./editing/clip.ts";
import { Entry, unlessMissing } from "./editing/entry.ts";
import { deleteFlow, deleteFrames } from "./editing/removing.ts";
import { tagRoute, update } from "./editing/updating.ts";
import { FlowNotFound, FramewellError, FrameNotFound } from "./errors.ts";
import { Follower, type FollowOptions } from "./follower.ts";
import { bytesOf, infoOf } from "./frame.ts";
import type { FrameDescription, Frame, FrameData, FrameInfo, WriteOptions } from "./frame.ts";
import { isUuid } from "./ids.ts";
import type { FlowChanges, FlowMetadata } from "./metadata.ts";
import type { Abortable } from "./options.ts";
import { mapParallel } from "./parallel.ts";
import { frameStart, nearestFrame, readRate, type Rate } from "./rate.ts";
import { fetchFrames, readDirect } from "./read-direct.ts";
import { getByProxy, readByProxy, readDecodable } from "./read-proxy.ts";
import type { FlowContext } from "./flow-context.ts";
import type { Store } from "./store.ts";
import { MEDIA_TYPE } from "./stream.ts";
import { formatTimerange, parseTimerange, toBounds, toNs, toText } from "./time.ts";
import type { Range, Time, TimeRange } from "./time.ts";
import { putFrame } from "./write.ts";
import { Writer, type WriterOptions } from "./writer.ts";

const LOOKUP_BATCH = 1000;

export interface Summary {
  frames: number;
  bytes: number;
  timerange: TimeRange;
}

export interface GetOptions extends Abortable {
  /** Compare start times, instead of taking the frame that covers the time. */
  match?: "exact" | "before" | "after" | "nearest";
}

export interface UrlOptions extends Abortable {
  /** What the link opens. The default is "file". */
  kind?: "file" | "hls" | "viewer" | "original";
  /** In seconds. The default is a day. */
  expiresIn?: number;
}

interface SummaryReply {
  frames: number;
  bytes: number;
  timerange: string;
  rate: string | null;
  direct: boolean;
}

export class Flow {
  readonly id: string;
  /** These three are as they were last seen. `refresh` reads them again, and so does each edit of them. */
  readonly label: string | undefined;
  readonly rate: Rate | undefined;
  readonly metadata: FlowMetadata;
  #context: FlowContext;

  /** @internal */
  static async fetch(connection: Connection, store: Store, id: string, signal?: AbortSignal) {
    if (!isUuid(id)) {
      throw new FlowNotFound(
        `"${id}" is not a flow's id. To find a flow by label, use client.flows({ label }).`,
      );
    }
    const metadata = await connection.json<FlowMetadata>({ path: `/flows/${id.toLowerCase()}`, signal });
    return Flow.open(connection, store, metadata, signal);
  }

  /** @internal */
  static async open(connection: Connection, store: Store, metadata: FlowMetadata, signal?: AbortSignal) {
    const path = `/flows/${metadata.id}`;
    const { rate, direct } = await connection.json<SummaryReply>({ path: `${path}/summary`, signal });
    const packed = (metadata.container ?? MEDIA_TYPE) === MEDIA_TYPE;
    return new Flow(metadata, {
      connection,
      store,
      path,
      rate: rate ? readRate(rate) : undefined,
      direct,
      packed,
    });
  }

  private constructor(metadata: FlowMetadata, context: FlowContext) {
    this.id = metadata.id;
    this.label = metadata.label;
    this.rate = context.rate;
    this.metadata = metadata;
    this.#context = context;
  }

  async refresh({ signal }: Abortable = {}): Promise<void> {
    const { connection, store } = this.#context;
    const fresh = await Flow.fetch(connection, store, this.id, signal);
    Object.assign(this, fresh);
    this.#context = fresh.#context;
  }

  /** Set TAMS fields, such as `label`. On a multi flow, `read_only` and `status` are set on its tracks too. */
  async update(changes: FlowChanges, { signal }: Abortable = {}): Promise<void> {
    await update(this.#entry(signal), changes);
    await this.refresh({ signal });
  }

  async setTag(name: string, value: string | string[], { signal }: Abortable = {}): Promise<void> {
    await this.#entry(signal).call("PUT", tagRoute(name), { json: value });
    await this.refresh({ signal });
  }

  async deleteTag(name: string, { signal }: Abortable = {}): Promise<void> {
    await this.#entry(signal).call("DELETE", tagRoute(name));
    await this.refresh({ signal });
  }

  /** When frame number `frame` starts, at the flow's rate. */
  timestampOf(frame: number | bigint): bigint {
    return frameStart(BigInt(frame), this.#knownRate());
  }

  /** The number of the frame that starts nearest to `timestamp`. */
  numberOf(timestamp: Time): number {
    return Number(nearestFrame(toNs(timestamp), this.#knownRate()));
  }

  async summary({ signal }: Abortable = {}): Promise<Summary> {
    const { connection, path } = this.#context;
    const { frames, bytes, timerange } = await connection.json<SummaryReply>({
      path: `${path}/summary`,
      signal,
    });
    return { frames, bytes, timerange: parseTimerange(timerange) };
  }

  /** Store one frame durably. Repeating it with the same bytes is harmless; other bytes are a `Conflict`. */
  async put(timestamp: Time, data: FrameData, options: WriteOptions & Abortable = {}): Promise<void> {
    await putFrame(this.#context, timestamp, bytesOf(data), options);
  }

  writer(options: WriterOptions = {}): Writer {
    return new Writer(this.#context, options);
  }

  /** The frame that covers `timestamp`, else `FrameNotFound`. */
  async get(timestamp: Time, options: GetOptions = {}): Promise<Frame> {
    const [frame] = await this.getMany([timestamp], options);
    return frame!;
  }

  /** The frame at `index` in time order, counting from 0 and passing over holes. -1 is the last. */
  async nth(index: number, { signal }: Abortable = {}): Promise<Frame> {
    if (!Number.isSafeInteger(index))
      throw new TypeError(`An index is a whole number, not ${String(index)}.`);
    const context = this.#context;
    const find = async (presigned: boolean): Promise<FrameDescription> => {
      const [found] = await this.#lookup({ indexes: [index], presigned }, signal);
      if (found) return found;
      const message = `Flow ${this.id} has no frame with index ${index}.`;
      throw new FrameNotFound(message, { status: 404, type: "FrameNotFound" });
    };
    return context.store.directOrProxy(
      context.store.isDirect("GET", context.direct),
      async () => (await fetchFrames(context, [await find(true)], signal))[0]!,
      async () => getByProxy(context, (await find(false)).timestamp, "exact", signal),
    );
  }

  /** The frames at these times, in the order asked. A time with no frame is a `FrameNotFound`. */
  async getMany(timestamps: Iterable<Time>, { match, signal }: GetOptions = {}): Promise<Frame[]> {
    const context = this.#context;
    const { store } = context;
    const frames: Frame[] = [];
    for (const batch of batchesOf(timestamps)) {
      const direct = async (): Promise<Frame[]> => {
        const found = await this.#lookup({ timestamps: batch, match, presigned: true }, signal);
        const missing = batch[found.indexOf(null)];
        if (missing) {
          const message = `Flow ${this.id} has no frame at ${missing}. Try { match: "nearest" }.`;
          throw new FrameNotFound(message, { status: 404, type: "FrameNotFound" });
        }
        return fetchFrames(context, found as FrameDescription[], signal);
      };
      const proxy = (): Promise<Frame[]> =>
        mapParallel(batch, store.concurrency, signal, (time, signal) =>
          getByProxy(context, time, match, signal),
        );
      frames.push(...(await store.directOrProxy(store.isDirect("GET", context.direct), direct, proxy)));
    }
    return frames;
  }

  /** What is stored at these times, without the bytes: undefined where there is no frame. */
  async lookup(
    timestamps: Iterable<Time>,
    { match, signal }: GetOptions = {},
  ): Promise<(FrameInfo | undefined)[]> {
    const infos = [];
    for (const batch of batchesOf(timestamps)) {
      const found = await this.#lookup({ timestamps: batch, match, presigned: false }, signal);
      infos.push(...found.map((frame) => (frame ? infoOf(frame) : undefined)));
    }
    return infos;
  }

  /**
   * The frames that overlap `range`, in time order. With `decodable`, they come in decode order,
   * along with the frames that decoding needs, which are flagged `discard`.
   */
  read(range: Range = "_", options: Abortable & { decodable?: boolean } = {}): AsyncGenerator<Frame, void> {
    const context = this.#context;
    const inTimeOrder = context.store.isDirect("GET", context.direct) ? readDirect : readByProxy;
    return (options.decodable ? readDecodable : inTimeOrder)(context, toBounds(range), options.signal);
  }

  /** The frames in `range`, then new ones as they are committed; with no range, from now. It outlasts restarts. */
  follow(range?: Range, options: FollowOptions = {}): Follower {
    return new Follower(this.#context, range, options);
  }

  /** Describe the frames that overlap `range`, in time order. */
  async *frames(range: Range = "_", { signal }: Abortable = {}): AsyncGenerator<FrameInfo, void> {
    const { connection, path } = this.#context;
    const call = { path: `${path}/frames`, query: { timerange: formatTimerange(range) }, signal };
    for await (const page of connection.pages<FrameDescription>(call)) yield* page.map(infoOf);
  }

  /** Remove the frames that lie wholly inside `range`. A multi flow's are in its tracks. */
  async delete(range: Range, { signal }: Abortable = {}): Promise<void> {
    await deleteFrames(this.#entry(signal), toBounds(range));
  }

  /** Delete the flow itself, with all its frames. */
  async destroy({ signal }: Abortable = {}): Promise<void> {
    await deleteFlow(this.#context.connection, this.id, signal);
  }

  /** The flows that a multi flow collects; for any other flow, itself. A missing one gets a warning. */
  async tracks({ signal }: Abortable = {}): Promise<Flow[]> {
    const { connection, store } = this.#context;
    const members = this.metadata.flow_collection ?? [];
    const open = (id: string) => unlessMissing(Flow.fetch(connection, store, id, signal), id, this.id);
    const tracks = (await Promise.all(members.map(({ id }) => open(id)))).flatMap((track) => track ?? []);
    return tracks.length ? tracks : [this];
  }

  /** @internal `tracks`, with the service's remuxed ones in place of segments that have no frame table. */
  async mediaTracks({ signal }: Abortable = {}): Promise<Flow[]> {
    const { connection, store, path } = this.#context;
    const listed = await connection.json<FlowMetadata[]>({ path: `${path}/tracks`, signal });
    if (!listed.some(({ id }) => id.includes("~"))) return this.tracks({ signal });
    return Promise.all(listed.map((track) => Flow.open(connection, store, track, signal)));
  }

  /** A new flow with the frames of every track that overlap `range`, at the same times. No media is copied. */
  async clip(range: Range = "_", options: ClipOptions = {}): Promise<Flow> {
    const { connection, store } = this.#context;
    const clip = await makeClip(this.#entry(options.signal), toBounds(range), options);
    return Flow.open(connection, store, clip, options.signal);
  }

  /**
   * Place a range of `other` after this flow's last frame, and say where. Ingested sound is cut where the
   * pictures are. If it fails half-way, the same call again completes it.
   */
  async append(other: Flow, range: Range = "_", { signal }: Abortable = {}): Promise<Required<TimeRange>> {
    if (!(other instanceof Flow))
      throw new TypeError("Give the Flow to append, such as await client.flow(id).");
    return append(this.#entry(signal), other.#entry(signal), toBounds(range));
  }

  /** A link that needs no token, and opens `range` of this flow and its tracks, and nothing else. */
  async url(range: Range = "_", { kind, expiresIn, signal }: UrlOptions = {}): Promise<string> {
    const { connection, path } = this.#context;
    if (expiresIn !== undefined && !(Number.isFinite(expiresIn) && expiresIn > 0)) {
      throw new RangeError(`expiresIn must be a number of seconds above 0, not ${expiresIn}.`);
    }
    const json = { timerange: formatTimerange(range), as: kind, expires_in: expiresIn };
    return (await connection.json<{ url: string }>({ method: "POST", path: `${path}/links`, json, signal }))
      .url;
  }

  #entry(signal?: AbortSignal): Entry {
    return new Entry(this.#context.connection, this.metadata, signal);
  }

  #lookup(json: object, signal?: AbortSignal): Promise<(FrameDescription | null)[]> {
    const { connection, path } = this.#context;
    return connection.json({ method: "POST", path: `${path}/frames/lookup`, json, signal });
  }

  #knownRate(): Rate {
    if (this.rate) return this.rate;
    throw new FramewellError(`Flow ${this.id} has no rate, so its frames have no numbers. Use timestamps.`);
  }
}

function batchesOf(timestamps: Iterable<Time>): string[][] {
  if (typeof timestamps === "string") throw new TypeError("Give a list of timestamps, not one string.");
  const all = Array.from(timestamps, toText);
  const count = Math.ceil(all.length / LOOKUP_BATCH);
  return Array.from({ length: count }, (_, index) =>
    all.slice(index * LOOKUP_BATCH, (index + 1) * LOOKUP_BATCH),
  );
}
