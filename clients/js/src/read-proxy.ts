/** Reads whose bytes come through the service. */

import { platform } from "#platform";
import { digestAllows, formatDigest } from "./checksum.ts";
import { cacheControl, readInto, sinkInto, type Call } from "./connection.ts";
import { Damaged, FramewellError, Unavailable } from "./errors.ts";
import { crcFailure, type Frame } from "./frame.ts";
import type { Bytes, Reply } from "./platform/platform.ts";
import { Backoff } from "./retry.ts";
import type { FlowContext } from "./flow-context.ts";
import { takeReleased } from "./buffer-pool.ts";
import { StreamDecoder, type StreamRecord } from "./stream.ts";
import { endOf, formatTimerange, formatTimestamp, parseTimestamp, type TimeRange } from "./time.ts";

async function readBody(reply: Reply): Promise<Bytes> {
  const length = reply.header("content-length");
  if (length !== undefined && !reply.header("content-encoding")) {
    const data = takeReleased(Number(length)) ?? platform.allocate(Number(length));
    await readInto(reply, sinkInto(data.length, [{ at: 0, data }]));
    return data;
  }
  // A reverse proxy has chunked or compressed the body, so its size is not known in advance.
  const chunks: Bytes[] = [];
  for (let chunk; (chunk = await reply.read());) chunks.push(new Uint8Array(chunk));
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

export function getByProxy(
  context: FlowContext,
  time: string,
  match?: string,
  signal?: AbortSignal,
): Promise<Frame> {
  const { connection, path } = context;
  let cuts = 0;
  const backoff = connection.backoff(signal);
  return backoff.run(async () => {
    const headers = cacheControl(backoff.rereading);
    const reply = await connection.open({
      path: `${path}/frames/${time}`,
      query: { match },
      headers,
      signal,
    });
    const timestamp = reply.header("frame-timestamp");
    if (!timestamp) {
      reply.close();
      throw new FramewellError(
        "The reply has no Frame-Timestamp header. A proxy must pass Frame-* headers on.",
      );
    }
    let data: Bytes;
    try {
      data = await readBody(reply);
    } catch (error) {
      // The service cuts a reply short when it finds damage after sending the headers. After a second cut,
      // read the frame as a stream, where `finishFrame` tells damage from a network fault.
      if (++cuts < 2 || signal?.aborted) throw error;
      const start = parseTimestamp(timestamp);
      for await (const frame of readByProxy(context, { start, end: start + 1n }, signal)) return frame;
      throw error;
    }
    const dts = reply.header("frame-dts");
    const frame = {
      timestamp: parseTimestamp(timestamp),
      duration: parseTimestamp(reply.header("frame-duration") ?? "0:0"),
      keyframe: reply.header("frame-keyframe") !== "false",
      dts: dts ? parseTimestamp(dts) : undefined,
      discard: false,
      data,
    };
    if (!digestAllows(reply.header("repr-digest"), () => platform.crc32c(data))) throw crcFailure(frame);
    return frame;
  });
}

/**
 * The service cannot report damage in the middle of a frame, so it cuts the stream there.
 * The rest of the frame, read by itself, either completes it or shows the damage.
 */
async function* finishFrame(
  { connection, path }: FlowContext,
  decoder: StreamDecoder,
  signal?: AbortSignal,
): AsyncGenerator<StreamRecord, void> {
  const frame = decoder.unfinished;
  if (!frame) return;
  const call = {
    path: `${path}/frames/${formatTimestamp(frame.timestamp)}`,
    query: { match: "exact" },
    signal,
  };
  let reply;
  try {
    reply = await connection.open({ ...call, headers: { range: `bytes=${frame.received}-` } });
    if (reply.status !== 206 || !reply.header("repr-digest")?.includes(formatDigest(frame.crc32c))) return;
    for (let chunk; (chunk = await reply.read());) yield* decoder.push(chunk);
  } catch (error) {
    if (error instanceof Damaged) throw error;
  } finally {
    reply?.close();
  }
}

async function* records(
  context: FlowContext,
  query: Call["query"],
  { rereading }: Backoff,
  signal?: AbortSignal,
): AsyncGenerator<StreamRecord, void> {
  const reply = await context.connection.open({
    path: `${context.path}/stream`,
    query,
    headers: cacheControl(rereading),
    signal,
    longLived: true,
  });
  const decoder = new StreamDecoder();
  try {
    for (let chunk; (chunk = await reply.read());) {
      for (const record of decoder.push(chunk)) {
        signal?.throwIfAborted();
        yield record;
      }
    }
    if (!decoder.ended) throw new Unavailable("The stream was cut before its end.");
  } catch (error) {
    if (error instanceof Unavailable) yield* finishFrame(context, decoder, signal);
    throw error;
  } finally {
    reply.close();
  }
}

/** In time order. A cut connection resumes after the last frame given. */
export async function* readByProxy(
  context: FlowContext,
  { start, end }: TimeRange,
  signal?: AbortSignal,
): AsyncGenerator<Frame, void> {
  for (const backoff = context.connection.backoff(signal); ;) {
    try {
      for await (const record of records(
        context,
        { timerange: formatTimerange({ start, end }) },
        backoff,
        signal,
      )) {
        if (record.kind !== "frame") continue;
        backoff.progressed();
        start = endOf(record.frame);
        yield record.frame;
      }
      return;
    } catch (error) {
      await backoff.after(error);
    }
  }
}

/** In decode order. That cannot resume from a timestamp, so after a cut it starts again and skips what it has yielded. */
export async function* readDecodable(
  context: FlowContext,
  range: TimeRange,
  signal?: AbortSignal,
): AsyncGenerator<Frame, void> {
  const query = { timerange: formatTimerange(range), decodable: "true" };
  let given = 0;
  let last: bigint | undefined;
  for (const backoff = context.connection.backoff(signal); ;) {
    try {
      let seen = 0;
      let same = given === 0;
      for await (const record of records(context, query, backoff, signal)) {
        if (record.kind !== "frame") continue;
        if (++seen <= given) {
          same = seen === given && record.frame.timestamp === last;
          continue;
        }
        if (!same) break;
        backoff.progressed();
        [given, last] = [seen, record.frame.timestamp];
        yield record.frame;
      }
      if (same) return;
      throw new FramewellError("The connection was cut, and the flow changed meanwhile. Read it again.");
    } catch (error) {
      await backoff.after(error);
    }
  }
}

/** Frames, and the service's cursor that comes after them. */
export interface Batch {
  frames: Frame[];
  cursor: string;
}

/** In commit order, each frame once, for as long as the flow exists. The first batch comes at once. */
export async function* followBatches(
  context: FlowContext,
  timerange: string | undefined,
  cursor: string | undefined,
  signal?: AbortSignal,
): AsyncGenerator<Batch, void> {
  for (const backoff = new Backoff(Infinity, signal); ;) {
    // Frames are yielded only once the cursor after them arrives. A reconnection resumes from the last
    // cursor, and would otherwise yield them twice.
    const held: Frame[] = [];
    try {
      for await (const record of records(context, { follow: "true", timerange, cursor }, backoff, signal)) {
        if (record.kind === "frame") {
          held.push(record.frame);
          continue;
        }
        cursor = record.cursor;
        // A cursor with no frames must not reset the count of corrupt reads, or a damaged frame is read for ever.
        if (held.length || !backoff.rereading) backoff.progressed();
        yield { frames: held.splice(0), cursor };
      }
      if (cursor) yield { frames: held, cursor };
      return;
    } catch (error) {
      await backoff.after(error);
    }
  }
}
