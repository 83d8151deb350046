/** Flows and amounts, in an editor's words. */

import type { FlowMetadata, Rate } from "../src/index.ts";

const CODECS: [RegExp, string][] = [
  [/h264|avc/i, "H.264"],
  [/h265|hevc/i, "HEVC"],
  [/prores/i, "ProRes"],
  [/dnx|vc3/i, "DNxHD"],
  [/video\/mp(v|eg2)/i, "MPEG-2"],
  [/audio\/(x-raw|L\d)/i, "PCM"],
  [/^audio\/mpeg$/, "MPEG"],
  [/opus/i, "Opus"],
  [/octet-stream/, "Data"],
];

export function codecName({ codec = "" }: FlowMetadata): string {
  return (
    CODECS.find(([pattern]) => pattern.test(codec))?.[1] ?? codec.replace(/^.*\/(x-)?/, "").toUpperCase()
  );
}

/** video, audio, image, data or multi */
export function kindOf(flow: FlowMetadata): string {
  return flow.format.split(":").at(-1)!;
}

export function titleOf(flow: FlowMetadata): string {
  return flow.label || `Untitled ${flow.id.slice(0, 8)}`;
}

export function describe(flow: FlowMetadata): string {
  const { framewell_tree: tree, framewell_tree_files: files, framewell_tree_bytes: bytes } = flow.tags ?? {};
  if (tree) return files ? `${count(Number(files), "file")} · ${byteSize(Number(bytes))}` : "Files";
  const essence = (flow.essence_parameters ?? {}) as Partial<
    Record<"frame_width" | "frame_height" | "sample_rate" | "channels", number> & {
      frame_rate: Partial<Rate>;
    }
  >;
  const {
    frame_width: width,
    frame_height: height,
    frame_rate: rate,
    sample_rate: samples,
    channels,
  } = essence;
  const parts = [
    flow.flow_collection?.length ? count(flow.flow_collection.length, "track") : codecName(flow),
    width && `${width}×${height}`,
    rate?.numerator && `${Number((rate.numerator / (rate.denominator ?? 1)).toFixed(3))} fps`,
    samples && `${samples / 1000} kHz`,
    channels && `${channels} ch`,
  ];
  return parts.filter(Boolean).join(" · ");
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
}

export function byteSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), 5);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "KB", "MB", "GB", "TB", "PB"][power]}`;
}
