import { platform } from "#platform";
import { CorruptRead } from "./errors.ts";
import { formatTimestamp, parseTimestamp, type Time } from "./time.ts";

export interface FrameTiming {
  timestamp: bigint;
  /** 0n is an instant. */
  duration: bigint;
  keyframe: boolean;
  /** The decode timestamp, where frames are reordered. */
  dts: bigint | undefined;
  /** Decode this frame, but do not show it. */
  discard: boolean;
}

export interface Frame extends FrameTiming {
  data: Uint8Array<ArrayBuffer>;
}

/** A frame without its bytes. */
export interface FrameInfo extends FrameTiming {
  size: number;
  crc32c: number | undefined;
}

export type FrameData = ArrayBufferView | ArrayBuffer;

export interface WriteOptions {
  /** By default until the next frame of the flow's rate; with no rate, an instant. */
  duration?: Time;
  /** True by default. */
  keyframe?: boolean;
  dts?: Time;
}

/** A frame's description, as the service sends it. The last three fields come with `presigned`. */
export interface FrameDescription {
  timestamp: string;
  duration: string;
  keyframe: boolean;
  dts?: string | null;
  discard?: boolean;
  size: number;
  crc32c: number | null;
  object_id: string;
  url: string;
  offset: number;
  etag: string;
}

export function timingOf(described: FrameDescription): FrameTiming {
  return {
    timestamp: parseTimestamp(described.timestamp),
    duration: parseTimestamp(described.duration),
    keyframe: described.keyframe,
    dts: described.dts ? parseTimestamp(described.dts) : undefined,
    discard: described.discard ?? false,
  };
}

export function infoOf(described: FrameDescription): FrameInfo {
  return { ...timingOf(described), size: described.size, crc32c: described.crc32c ?? undefined };
}

export function bytesOf(data: FrameData): Uint8Array {
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (data instanceof ArrayBuffer) return new Uint8Array(data);
  throw new TypeError(
    "A frame is bytes: give a typed array or an ArrayBuffer. " +
      "For text use new TextEncoder().encode(text), and for a Blob, await blob.arrayBuffer().",
  );
}

export function crcFailure({ timestamp }: Frame): CorruptRead {
  return new CorruptRead(
    `The frame at ${formatTimestamp(timestamp)} fails its CRC. Run framewell scrub to check the store.`,
  );
}

/** `frame`, if it has this CRC or none is known. */
export function checked(frame: Frame, crc: number | null | undefined): Frame {
  if (typeof crc === "number" && platform.crc32c(frame.data) !== crc) throw crcFailure(frame);
  return frame;
}
