/** What a track's metadata says about decoding and showing it. docs/media.md describes the tags. */

import type { FlowMetadata, FrameInfo, Rate } from "../src/index.ts";
import { Numbering } from "./time/sequence.ts";
import { Timecode } from "./time/timecode.ts";
import { isDate } from "./time/wall-clock.ts";
import type { Track } from "./track.ts";

/** For packets that were written with no codec string, and carry their own parameters. */
const USUAL_CODEC_STRINGS = new Map([
  ["video/h264", "avc1.640033"],
  ["video/h265", "hev1.1.6.L153.B0"],
  ["video/vp8", "vp8"],
  ["video/vp9", "vp09.00.51.08"],
  ["video/av1", "av01.0.13M.08"],
]);

/** For sound to which ingest gives no codec string. A browser's MP3 decoder takes layer 2 too. */
const SOUND_CODEC_STRINGS = new Map([
  ["mp2", "mp3"],
  ["pcm_alaw", "alaw"],
  ["pcm_mulaw", "ulaw"],
]);
/** Bytes a frame, on average. */
const HEAVY = 1 << 20;

export interface AudioFormat extends AudioDecoderConfig {
  pcm?: { bytes: number; float: boolean; little: boolean };
}

function decoderConfig(track: Track): { codec: string; description?: Uint8Array } | undefined {
  const codec =
    track.tag("framewell_codec_string") ?? USUAL_CODEC_STRINGS.get(track.metadata.codec?.toLowerCase() ?? "");
  const header = track.tag("framewell_extradata");
  if (!codec) return undefined;
  return header
    ? { codec, description: Uint8Array.from(atob(header), (byte) => byte.charCodeAt(0)) }
    : { codec };
}

export function videoFormatOf(track: Track): VideoDecoderConfig | undefined {
  return track.kind === "audio" ? undefined : decoderConfig(track);
}

export function audioFormatOf(track: Track): AudioFormat | undefined {
  const essence = track.metadata.essence_parameters ?? {};
  const layout = { sampleRate: Number(essence.sample_rate), numberOfChannels: Number(essence.channels) };
  const pcm = /^pcm_(s16|s24|s32|f32)(le|be)$/.exec(track.tag("framewell_codec") ?? "");
  if (pcm) {
    const [, type = "", order] = pcm;
    return {
      codec: "pcm",
      ...layout,
      pcm: { bytes: Number(type.slice(1)) / 8, float: type === "f32", little: order === "le" },
    };
  }
  const codec = SOUND_CODEC_STRINGS.get(track.tag("framewell_codec") ?? "");
  const config = codec ? { codec } : decoderConfig(track);
  return config && { ...config, ...layout };
}

/** A segment that was registered with no frame table reads as one frame, which has no CRC. */
export function isWholeSegment(frame: FrameInfo): boolean {
  return frame.crc32c === undefined;
}

/** The width of the picture over its height, before turning it, if the flow states non-square pixels. */
export function geometryOf(track: Track): { aspect: number | undefined; quarterTurns: number } {
  const essence = track.metadata.essence_parameters ?? {};
  const pixel = essence.pixel_aspect_ratio as Rate | undefined;
  const stored = Number(essence.frame_width) / Number(essence.frame_height);
  const aspect =
    pixel && pixel.numerator !== pixel.denominator ? (stored * pixel.numerator) / pixel.denominator : 0;
  return {
    aspect: aspect || undefined,
    quarterTurns: Math.round(Number(track.tag("framewell_rotation")) / 90) || 0,
  };
}

/** In square pixels, and the right way up. */
export function shownWidthOf(track: Track): number | undefined {
  const { frame_width: width, frame_height: height } = track.metadata.essence_parameters ?? {};
  const { aspect, quarterTurns } = geometryOf(track);
  return (
    Math.round(Number(quarterTurns % 2 ? height : aspect ? aspect * Number(height) : width)) || undefined
  );
}

/** Its width over its height, as it is shown. */
export function shownAspectOf(track: Track): number | undefined {
  const { frame_width: width, frame_height: height } = track.metadata.essence_parameters ?? {};
  const { aspect = Number(width) / Number(height), quarterTurns } = geometryOf(track);
  return (quarterTurns % 2 ? 1 / aspect : aspect) || undefined;
}

/** Its frames cost more to fetch than the service's pictures of them. */
export function isHeavy({ frames, bytes, remuxed }: Track): boolean {
  return !remuxed && bytes > frames * HEAVY;
}

export function timecodeOf(flow: FlowMetadata, track: Track): Timecode {
  const start = track.tag("framewell_timecode") ?? flow.tags?.framewell_timecode?.toString();
  return new Timecode(track.flow.rate, track.extent?.start ?? 0n, start);
}

/** A recording's frames have times, and no numbers. */
export function numberingOf({ flow: { rate }, metadata: { tags }, extent }: Track): Numbering | undefined {
  const isRecording = isDate(extent?.start ?? 0n) && !tags?.framewell_sequence_start;
  return rate && !isRecording ? new Numbering(rate, tags) : undefined;
}
