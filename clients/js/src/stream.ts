/** The stream format, with no I/O. docs/stream-format.md is its description. */

import { platform } from "#platform";
import { takeReleased } from "./buffer-pool.ts";
import { CorruptRead, errorFor, FramewellError, type ErrorBody } from "./errors.ts";
import { checked, type Frame } from "./frame.ts";

export const MEDIA_TYPE = "application/x-framewell-frames";

const MAGIC = "FRAMEW";
const VERSION = 1;
const [FRAME, CURSOR, ERROR, END] = [1, 2, 4, 5];
const [KEYFRAME, DISCARD, HAS_DTS, HAS_DURATION, HAS_CRC] = [1, 2, 4, 8, 16];
const RECORD_SIZE = 9;
const FIELDS_SIZE = 29;
const LONGEST_TEXT = 1 << 20;

export const FRAME_HEADER_SIZE = RECORD_SIZE + FIELDS_SIZE;
export const OPENING = Uint8Array.of(...new TextEncoder().encode(MAGIC), 0, VERSION);
export const CLOSING = Uint8Array.of(END, 0, 0, 0, 0, 0, 0, 0, 0);

export interface FrameHeader {
  timestamp: bigint;
  size: number;
  keyframe: boolean;
  discard?: boolean;
  duration?: bigint;
  dts?: bigint;
  crc32c?: number;
}

/** Write all of a frame record but its data. */
export function writeFrameHeader(view: DataView, at: number, frame: FrameHeader): void {
  const flags =
    (frame.keyframe ? KEYFRAME : 0) |
    (frame.discard ? DISCARD : 0) |
    (frame.dts === undefined ? 0 : HAS_DTS) |
    (frame.duration === undefined ? 0 : HAS_DURATION) |
    (frame.crc32c === undefined ? 0 : HAS_CRC);
  view.setUint8(at, FRAME);
  view.setBigUint64(at + 1, BigInt(FIELDS_SIZE + frame.size));
  view.setUint8(at + 9, flags);
  view.setBigInt64(at + 10, frame.timestamp);
  view.setBigInt64(at + 18, frame.duration ?? 0n);
  view.setBigInt64(at + 26, frame.dts ?? 0n);
  view.setUint32(at + 34, frame.crc32c ?? 0);
}

export type StreamRecord = { kind: "frame"; frame: Frame } | { kind: "cursor"; cursor: string };

/** What `parse` asks of `StreamDecoder`: a buffer to fill, or a number of bytes to skip. */
type Need = Uint8Array | number;

function* parse(header: Uint8Array): Generator<Need | StreamRecord, void> {
  const view = new DataView(header.buffer);
  const [record, fields] = [header.subarray(0, RECORD_SIZE), header.subarray(RECORD_SIZE)];
  const text = new TextDecoder();

  yield header.subarray(0, OPENING.length);
  const version = view.getUint16(MAGIC.length);
  if (text.decode(header.subarray(0, MAGIC.length)) !== MAGIC || version === 0) {
    throw new CorruptRead(`This is not a frame stream: it must begin with ${MAGIC} and a version.`);
  }
  if (version > VERSION) {
    throw new FramewellError(
      `The stream has format version ${version}, but this SDK reads up to version ${VERSION}. Upgrade it.`,
    );
  }
  for (;;) {
    yield record;
    const [type, length] = [view.getUint8(0), Number(view.getBigUint64(1))];
    if (type === END) return;
    if (type === FRAME) {
      if (length < FIELDS_SIZE) throw new CorruptRead("A frame record is shorter than its own fields.");
      yield fields;
      const data = takeReleased(length - FIELDS_SIZE) ?? platform.allocate(length - FIELDS_SIZE);
      yield data;
      const flags = view.getUint8(9);
      const frame = {
        timestamp: view.getBigInt64(10),
        duration: view.getBigInt64(18),
        keyframe: (flags & KEYFRAME) !== 0,
        dts: flags & HAS_DTS ? view.getBigInt64(26) : undefined,
        discard: (flags & DISCARD) !== 0,
        data,
      };
      yield { kind: "frame", frame: checked(frame, flags & HAS_CRC ? view.getUint32(34) : undefined) };
    } else if (type === CURSOR || type === ERROR) {
      if (length > LONGEST_TEXT) throw new CorruptRead(`A text record claims to hold ${length} bytes.`);
      const payload = new Uint8Array(length);
      yield payload;
      if (type === ERROR) {
        const body = JSON.parse(text.decode(payload)) as ErrorBody & { status: number };
        throw errorFor(body.status, body);
      }
      yield { kind: "cursor", cursor: text.decode(payload) };
    } else yield length;
  }
}

/** Takes a stream in pieces of any size. Each frame has passed its CRC, and owns its buffer. */
export class StreamDecoder {
  readonly #header = new Uint8Array(FRAME_HEADER_SIZE);
  readonly #parser = parse(this.#header);
  #step = this.#parser.next();
  #filled = 0;

  /** Whether the end record has come. */
  get ended(): boolean {
    return this.#step.done === true;
  }

  /** The frame whose data is arriving, if there is one. */
  get unfinished(): { timestamp: bigint; crc32c: number; received: number } | undefined {
    const [need, view] = [this.#step.value, new DataView(this.#header.buffer)];
    if (!(need instanceof Uint8Array) || need.buffer === view.buffer || view.getUint8(0) !== FRAME)
      return undefined;
    return { timestamp: view.getBigInt64(10), crc32c: view.getUint32(34), received: this.#filled };
  }

  *push(chunk: Uint8Array): Generator<StreamRecord, void> {
    for (let at = 0; !this.#step.done; this.#step = this.#parser.next()) {
      const need = this.#step.value;
      if (typeof need === "object" && "kind" in need) {
        yield need;
        continue;
      }
      const wanted = (typeof need === "number" ? need : need.length) - this.#filled;
      const taken = Math.min(wanted, chunk.length - at);
      if (typeof need !== "number") need.set(chunk.subarray(at, at + taken), this.#filled);
      at += taken;
      if (taken < wanted) {
        this.#filled += taken;
        return;
      }
      this.#filled = 0;
    }
  }
}
