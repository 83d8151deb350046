/**
 * Reading PCM from stored segments, and storing some as a new one. docs/media.md gives the format.
 * The few bytes at a cut always go through the service, so the bucket need not be in reach.
 */

import { platform } from "#platform";
import { Damaged, errorFor, FramewellError, StoreRefused, Unavailable, WriteFailed } from "../../errors.ts";
import type { ErrorBody } from "../../errors.ts";
import { fetchFrames } from "../../read-direct.ts";
import { Store } from "../../store.ts";
import { formatTimerange, formatTimestamp, SECOND } from "../../time.ts";
import type { Described, Entry, Span } from "../entry.ts";
import { floorDivide } from "./grid.ts";

/** Bytes `from` to `to` of a frame. */
export interface Part {
  frame: Described;
  from: number;
  to: number;
}

const LONGEST_HEADER = 64 << 10;
const [BASE_IS_MOOF, RUN_HAS_EVERY_FIELD, SYNC, VERSION_1] = [0x020000, 0x000f01, 0x02000000, 1 << 24];

export const samplesIn = (ns: bigint, rate: bigint): bigint =>
  floorDivide(2n * ns * rate + SECOND, 2n * SECOND);

const ascii = (text: string): Uint8Array => new TextEncoder().encode(text);
const words = (...values: number[]): Uint8Array =>
  Uint8Array.from(values.flatMap((value) => [value >>> 24, value >>> 16, value >>> 8, value]));
const wordAt = (data: Uint8Array, at: number): number =>
  data.subarray(at, at + 4).reduce((value, byte) => value * 256 + byte, 0);

function concat(...pieces: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(pieces.reduce((size, { length }) => size + length, 0));
  pieces.reduce((at, piece) => (whole.set(piece, at), at + piece.length), 0);
  return whole;
}

function box(kind: string, ...pieces: Uint8Array[]): Uint8Array {
  const body = concat(...pieces);
  return concat(words(8 + body.length), ascii(kind), body);
}

/** The body of the first box along a path, or nothing. */
function find(data: Uint8Array, kind?: string, ...path: string[]): Uint8Array {
  if (!kind) return data;
  for (let at = 0, size; (size = wordAt(data, at)) >= 8; at += size) {
    if (wordAt(data, at + 4) === wordAt(ascii(kind), 0))
      return find(data.subarray(at + 8, at + size), ...path);
  }
  return new Uint8Array();
}

/** The box that follows a header: a name, a version and the header's CRC. */
const checksumBox = (header: Uint8Array): Uint8Array =>
  box("free", ascii("framewell\x01"), words(platform.crc32c(header)));

const storeOf = ({ connection }: Entry): Store => new Store(connection, "direct", 4);

export async function signedFrames(track: Entry, span: Span): Promise<Described[]> {
  const frames = [];
  for await (const frame of track.frames(span, { presigned: "true", proxy: "true" })) frames.push(frame);
  return frames;
}

/** The header of the first frame's segment, and the samples. */
export async function readSamples(track: Entry, parts: Part[]): Promise<[Uint8Array, Uint8Array]> {
  const [store, { signal }, { frame: first }] = [storeOf(track), track, parts[0]!];
  const data = new Uint8Array(Math.min(first.offset, LONGEST_HEADER));
  const [frames] = await Promise.all([
    fetchFrames(
      { store },
      parts.map(({ frame }) => frame),
      signal,
    ),
    store.download({ ...first, offset: 0 }, data.length, [{ at: 0, data }], { rereading: false, signal }),
  ]).catch((cause: unknown) => {
    if (!(cause instanceof StoreRefused)) throw cause;
    throw new (cause.status === undefined ? Unavailable : Damaged)(cause.message, { cause });
  });
  // The header is the first two boxes, ftyp and moov.
  const header = data.subarray(0, wordAt(data, 0) + wordAt(data, wordAt(data, 0)));
  if (checksumBox(header).some((byte, at) => byte !== data[header.length + at])) {
    throw new Damaged(
      `Object ${first.object_id} does not begin with the header that this SDK knows: it is damaged, ` +
        "or a newer Framewell or another program stored it. Run framewell scrub to check the store.",
    );
  }
  return [header, concat(...parts.map(({ from, to }, at) => frames[at]!.data.subarray(from, to)))];
}

function segmentOf(header: Uint8Array, samples: Uint8Array, length: bigint): Uint8Array {
  const mediaHeader = find(header, "moov", "trak", "mdia", "mdhd");
  const ticks = Number(samplesIn(length, BigInt(wordAt(mediaHeader, mediaHeader[0] ? 20 : 12))));
  const moof = (dataOffset: number): Uint8Array => {
    const run = words(RUN_HAS_EVERY_FIELD, 1, dataOffset, Math.max(ticks, 1), samples.length, SYNC, 0);
    const track = [
      box("tfhd", words(BASE_IS_MOOF, 1)),
      box("tfdt", words(VERSION_1, 0, 0)),
      box("trun", run),
    ];
    return box("moof", box("mfhd", words(0, 1)), box("traf", ...track));
  };
  return concat(header, checksumBox(header), moof(moof(0).length + 8), box("mdat", samples));
}

/** Store samples as a segment of one frame. */
export async function writeSegment(track: Entry, span: Span, header: Uint8Array, samples: Uint8Array) {
  const { connection, path, signal } = track;
  const body = segmentOf(header, samples, span.end - span.start);
  const row = {
    timestamp: "0:0",
    duration: formatTimestamp(span.end - span.start),
    ...{ offset: body.length - samples.length, size: samples.length, crc32c: platform.crc32c(samples) },
  };
  try {
    const crcOf = (from: number, to: number): number => platform.crc32c(body.subarray(from, to));
    const { id, crc32c } = await storeOf(track).upload(path, body, crcOf, signal, { proxy: "true" });
    const segment = {
      ...{ object_id: id, crc32c, header_crc32c: platform.crc32c(header), frames: [row] },
      ...{ timerange: formatTimerange(span), ts_offset: formatTimestamp(span.start) },
    };
    type Registered = { failed_segments?: { error?: ErrorBody & { status?: number } }[] } | undefined;
    await connection.backoff(signal).run(async () => {
      const [failed] =
        (await track.call<Registered>("POST", "/segments", { json: [segment] }))?.failed_segments ?? [];
      if (failed) throw errorFor(failed.error?.status ?? 400, failed.error ?? {});
    });
  } catch (error) {
    throw error instanceof FramewellError ? new WriteFailed([{ timestamp: span.start, error }]) : error;
  }
}
