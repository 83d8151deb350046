/** The two ways to store frames: through the service, or to signed URLs and then registered. */

import { platform } from "#platform";
import { readJson, type Call } from "./connection.ts";
import { DigestMismatch, errorFor, Unavailable, type ErrorBody, type FailedFrame } from "./errors.ts";
import type { WriteOptions } from "./frame.ts";
import { Pack, place, type Row } from "./pack.ts";
import { mapParallel } from "./parallel.ts";
import type { Reply } from "./platform/platform.ts";
import type { FlowContext } from "./flow-context.ts";
import { PART_SIZE, type UploadedObject } from "./store.ts";
import { MEDIA_TYPE } from "./stream.ts";
import { endOf, formatTimerange, formatTimestamp, parseTimestamp, toText, type Time } from "./time.ts";

/** `put` copies a frame of up to this size. A larger one is sent from the caller's memory, for speed. */
const LARGEST_COPY = 1 << 20;

interface StreamReply {
  failed: (ErrorBody & { timestamp: string; status: number })[];
}

interface SegmentsReply {
  failed_segments?: { object_id: string }[];
}

function segmentOf(object: UploadedObject, rows: Row[]): object {
  const start = rows.map((row) => row.timestamp).reduce((a, b) => (a < b ? a : b));
  const end = rows.map(endOf).reduce((a, b) => (a > b ? a : b));
  const frames = rows.map(({ timestamp, duration, dts, offset, size, crc32c, keyframe }) => ({
    timestamp: formatTimestamp(timestamp),
    duration: formatTimestamp(duration),
    dts: dts === undefined ? undefined : formatTimestamp(dts),
    ...{ offset, size, crc32c, keyframe },
  }));
  return { object_id: object.id, crc32c: object.crc32c, timerange: formatTimerange({ start, end }), frames };
}

function isDisjoint(rows: Row[]): boolean {
  const sorted = [...rows].sort((a, b) => (a.timestamp < b.timestamp ? -1 : 1));
  return sorted.every((row, index) => index === 0 || endOf(sorted[index - 1]!) <= row.timestamp);
}

/** Stores packs. Uploads run side by side, and one POST /segments at a time registers all that have finished. */
export class Sender {
  #lastCommit: Promise<unknown> = Promise.resolve();
  #nextCommit: { segments: object[]; refused: Promise<Set<string>> } | undefined;

  constructor(
    private readonly context: FlowContext,
    private readonly onCommit?: (reply: Reply) => void,
  ) {}

  /** Store a pack, and return the frames that the service refused. */
  send(pack: Pack, signal?: AbortSignal): Promise<FailedFrame[]> {
    const { store, direct } = this.context;
    const proxy = (): Promise<FailedFrame[]> => this.#stream(pack, signal);
    // A segment is refused whole, even if one frame is in the way. The stream route answers for each frame,
    // so a refused pack is sent again there.
    return store.directOrProxy(
      store.isDirect("PUT", direct) && isDisjoint(pack.rows),
      async () => ((await this.#upload(pack, signal)) ? [] : proxy()),
      proxy,
    );
  }

  async #commit<T>(call: Call): Promise<T> {
    const reply = await this.context.connection.open(call);
    this.onCommit?.(reply);
    return readJson<T>(reply);
  }

  async #stream(pack: Pack, signal?: AbortSignal): Promise<FailedFrame[]> {
    const { connection, path } = this.context;
    const headers = { "content-type": MEDIA_TYPE };
    const data = pack.finish();
    const body = { data, crc32c: pack.crcOf(0, data.length) };
    const call = { method: "POST", path: `${path}/stream`, headers, body, signal };
    return connection.backoff(signal).run(async () => {
      const { failed } = await this.#commit<StreamReply>(call);
      const failures = failed.map((frame) => ({
        timestamp: parseTimestamp(frame.timestamp),
        error: errorFor(frame.status, frame),
      }));
      const temporary = failures.find(
        ({ error }) => error instanceof Unavailable || error instanceof DigestMismatch,
      );
      if (temporary) throw temporary.error;
      return failures;
    });
  }

  /** Upload and register a pack. False if the service refused any of its segments. */
  async #upload(pack: Pack, outer?: AbortSignal): Promise<boolean> {
    const { store, path, packed } = this.context;
    const objects = packed
      ? [{ body: pack.finish(), rows: pack.rows }]
      : pack.rows.map((row) => ({
          body: pack.buffer.subarray(row.offset, row.offset + row.size),
          rows: [{ ...row, offset: 0 }],
        }));
    const uploaded = await mapParallel(objects, store.concurrency, outer, async ({ body, rows }, signal) => {
      const start = body.byteOffset - pack.buffer.byteOffset;
      const object = await store.upload(
        path,
        body,
        (from, to) => pack.crcOf(start + from, start + to),
        signal,
      );
      return { id: object.id, segment: segmentOf(object, rows) };
    });
    const segments = uploaded.map(({ segment }) => segment);
    const refused = await this.#register(segments, outer);
    return uploaded.every(({ id }) => !refused.has(id));
  }

  /** Add segments to the next commit. Returns the ids of the objects that it refused. */
  #register(ready: object[], signal?: AbortSignal): Promise<Set<string>> {
    if (!this.#nextCommit) {
      const { connection, path } = this.context;
      const segments: object[] = [];
      const refused = this.#lastCommit.then(async () => {
        this.#nextCommit = undefined;
        const call = { method: "POST", path: `${path}/segments`, json: segments, signal };
        const reply = await connection
          .backoff(signal)
          .run(() => this.#commit<SegmentsReply | undefined>(call));
        return new Set(reply?.failed_segments?.map((segment) => segment.object_id));
      });
      this.#lastCommit = refused.catch(() => undefined);
      this.#nextCommit = { segments, refused };
    }
    this.#nextCommit.segments.push(...ready);
    return this.#nextCommit.refused;
  }
}

export async function putFrame(
  context: FlowContext,
  time: Time,
  data: Uint8Array,
  options: WriteOptions & { signal?: AbortSignal },
): Promise<void> {
  const { connection, store, path } = context;
  const { duration, dts, signal } = options;
  const frame = place(time, options, context.rate);
  // A direct write takes three requests or more, so it is faster only for a frame of several parallel parts.
  if (store.isDirect("PUT", context.direct && data.length > PART_SIZE)) {
    const pack = new Pack(platform.allocate(Pack.sizeFor(data.length)));
    pack.add(frame, data);
    const [failure] = await new Sender(context).send(pack, signal);
    if (failure) throw failure.error;
    return;
  }
  const body = { data: data.length <= LARGEST_COPY ? data.slice() : data, crc32c: platform.crc32c(data) };
  const query = {
    duration: duration === undefined ? undefined : toText(duration),
    keyframe: frame.keyframe ? undefined : "false",
    dts: dts === undefined ? undefined : toText(dts),
  };
  const headers = { "content-type": "application/octet-stream" };
  try {
    await connection.json({
      method: "PUT",
      path: `${path}/frames/${toText(time)}`,
      query,
      headers,
      body,
      signal,
    });
  } catch (error) {
    if (!(error instanceof DigestMismatch) || platform.crc32c(body.data) === body.crc32c) throw error;
    const message =
      "The frame's buffer changed while it was being sent, so it was not stored. Await put before you reuse the buffer.";
    throw new DigestMismatch(message, error);
  }
}
