/** Saving what is stored at the playhead. */

import type { FrameDescription } from "../src/frame.ts";
import { formatTimestamp, type FrameInfo } from "../src/index.ts";
import { element } from "./dom.ts";
import { imageType } from "./pictures/stills.ts";
import { client } from "./session.ts";
import type { Track } from "./track.ts";

const EXTENSIONS: [RegExp, string][] = [
  [/mp4/, "mp4"],
  [/quicktime/, "mov"],
  [/mp2t/i, "ts"],
  [/webm/, "webm"],
  [/matroska/, "mkv"],
  [/mxf/, "mxf"],
  [/wav/, "wav"],
];

/** Where objects are media files. A packet cut out of one would open in no program. */
export function segmentExtension({ flow }: Track): string | undefined {
  return EXTENSIONS.find(([pattern]) => pattern.test(flow.metadata.container ?? ""))?.[1];
}

export function exportName(track: Track): string {
  const extension = segmentExtension(track);
  return extension ? `out.${extension}` : "out/";
}

export async function download(track: Track, frame: FrameInfo, name: string): Promise<void> {
  const { flow } = track;
  const extension = segmentExtension(track);
  if (extension) {
    const json = { timestamps: [formatTimestamp(frame.timestamp)], presigned: true };
    const [found] = await client.request<(FrameDescription | null)[]>(
      "POST",
      `/flows/${flow.id}/frames/lookup`,
      {
        json,
      },
    );
    if (!found) throw new Error("This frame has just been deleted.");
    // Browsers take the name only from this origin. A bucket's reply opens in a tab of its own.
    return element("a", { href: found.url, download: `${name}.${extension}`, target: "_blank" }).click();
  }
  const { data } = await flow.get(frame.timestamp);
  const type = imageType(data) ?? /^image\/(?:x-)?(\w+)$/.exec(flow.metadata.codec ?? "")?.[1] ?? "bin";
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  element("a", { href, download: `${name}.${type}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
