/** A flow's frames and ranges as files. */

import { downloadZip } from "client-zip";
import { formatTimerange, type Flow, type FrameInfo, type TimeRange } from "../../src/index.ts";
import { toast } from "../dom.ts";
import { isWholeSegment, numberingOf } from "../essence.ts";
import { fetchPicture } from "../pictures/served.ts";
import { imageType } from "../pictures/stills.ts";
import { saveBlob, saveLinked } from "../saving.ts";
import { command } from "../service/session.ts";
import type { Span } from "../time/coverage.ts";
import type { Track } from "../track.ts";
import { byteSize, count } from "../wording.ts";

/** Bytes. The browser holds all of a ZIP before it saves any. */
const LARGEST_ZIP = 2e9;
/** FFmpeg's names. docs/files.md says what each container holds. */
const IN_MP4 = /^(h264|hevc|vvc|mpeg[12]video|mpeg4|mp2|vp9|av1|aac|e?ac3|mp3|opus|vorbis|flac|alac)$/;
const NOT_IN_MOV = /^(vp8|vp9|av1|opus|vorbis|flac|truehd)$/;
const IN_WAV = /^pcm_(u8|(s16|s24|s32|f32|f64)le)$/;
const EXTENSIONS: Record<string, string> = { quicktime: "mov", mp2t: "ts", matroska: "mkv", jpeg: "jpg" };

/** Of the tracks that go into a media file. */
function codecsOf(tracks: Track[]): string[] {
  return tracks.filter(({ kind }) => kind !== "data").flatMap((track) => track.tag("framewell_codec") ?? []);
}

/** Frames that are files have no place in a media file, even where there is sound beside them. */
function needsFolder(tracks: Track[], shown: Track): boolean {
  return !codecsOf(tracks).length || (shown.hasPictures && !shown.tag("framewell_codec"));
}

function exportName(codecs: string[]): string {
  if (codecs.length === 1 && IN_WAV.test(codecs[0]!)) return "out.wav";
  if (codecs.every((codec) => IN_MP4.test(codec))) return "out.mp4";
  return codecs.some((codec) => NOT_IN_MOV.test(codec)) ? "out.mkv" : "out.mov";
}

export function exportCommand(flow: Flow, tracks: Track[], shown: Track, marks: TimeRange): string {
  const [codecs, range] = [codecsOf(tracks), formatTimerange(marks)];
  const targets = [
    ...(codecs.length ? [`${flow.id} ${exportName(codecs)}`] : []),
    ...(needsFolder(tracks, shown) ? [`${shown.storedId} out/`] : []),
  ];
  const within = range === "_" ? "" : ` --timerange '${range}'`;
  return targets.map((target) => command(`framewell export ${target}${within}`)).join(" && ");
}

function extensionOf({ metadata }: Track, frame: FrameInfo, data: Uint8Array): string {
  const stated = isWholeSegment(frame) ? metadata.container : metadata.codec;
  const name = /^(?:image|video|audio)\/(?:x-)?(\w+)$/.exec(stated?.toLowerCase() ?? "")?.[1] ?? "bin";
  return imageType(data) ?? EXTENSIONS[name] ?? name;
}

/** A stored file under its own name. A packet of video would open in no program, so that is decoded. */
export async function saveFrame(track: Track, frame: FrameInfo, name: string): Promise<void> {
  if (track.tag("framewell_codec") && track.hasPictures && !isWholeSegment(frame))
    return saveBlob(await fetchPicture(track, frame, { type: "png" }), `${name}.png`);
  const { data } = await track.flow.get(frame.timestamp);
  const ownName = numberingOf(track)?.fileNameAt(frame.timestamp);
  saveBlob(new Blob([data]), ownName ?? `${name}.${extensionOf(track, frame, data)}`);
}

/** Video and sound as one media file, and the `shown` track's frames as a ZIP if they are files. */
export async function saveRange(flow: Flow, tracks: Track[], shown: Track, span: Span, name: string) {
  if (codecsOf(tracks).length) await saveLinked(flow, span, "file");
  if (!needsFolder(tracks, shown)) return;
  const frames: FrameInfo[] = [];
  let size = 0;
  for await (const frame of shown.flow.frames(span)) {
    frames.push(frame);
    if ((size += frame.size) > LARGEST_ZIP)
      throw new RangeError(
        `These frames are over ${byteSize(LARGEST_ZIP)}. Mark fewer, or run the export command.`,
      );
  }
  if (!frames.length) throw new RangeError("No frame is stored between the marks.");
  toast([`Gathering ${byteSize(size)}…`]);
  const numbering = numberingOf(shown);
  async function* files() {
    let index = 0;
    for await (const { timestamp, data } of shown.flow.read(span)) {
      const plain = `frame.${String(index++).padStart(6, "0")}.${extensionOf(shown, frames[0]!, data)}`;
      yield { name: numbering?.fileNameAt(timestamp) ?? plain, input: data };
    }
  }
  saveBlob(await downloadZip(files()).blob(), `${name}.zip`);
  toast([`Saved ${count(frames.length, "frame")} as a ZIP.`]);
}
