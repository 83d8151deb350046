/** Compressed video, through WebCodecs. */

import { FramewellError, type FrameInfo } from "../../src/index.ts";
import { endOf } from "../../src/time.ts";
import { spanOf, type Track } from "../track.ts";
import { discard, type Decoder, type DueIn, type Picture } from "./picture.ts";

const PACKETS_QUEUED = 4;

export async function canDecode(config: VideoDecoderConfig): Promise<boolean> {
  // A page on plain HTTP has no WebCodecs.
  return (
    "VideoDecoder" in window &&
    !!(await VideoDecoder.isConfigSupported(config).catch(() => undefined))?.supported
  );
}

async function* decode(
  track: Track,
  config: VideoDecoderConfig,
  frames: FrameInfo[],
  signal: AbortSignal,
): AsyncGenerator<Picture, void> {
  const origin = frames[0]!.timestamp;
  const micros = (time: bigint): number => Number((time - origin) / 1000n);
  const wanted = new Map(frames.map((frame) => [micros(frame.timestamp), frame]));
  const ready: Promise<Picture>[] = [];
  let keyframe = 0n;
  let failure: Error | undefined;
  let wake = (): void => undefined;
  const decoder = new VideoDecoder({
    output(decoded) {
      const frame = wanted.get(decoded.timestamp);
      wanted.delete(decoded.timestamp);
      // A decoder stalls while its few buffers are held, so the picture is copied out at once.
      if (frame) ready.push(createImageBitmap(decoded).then((image) => ({ frame, image })));
      decoded.close();
    },
    error(error) {
      failure = error;
      wake();
    },
  });
  decoder.ondequeue = () => wake();
  try {
    for await (const packet of track.flow.read(spanOf(frames), { decodable: true, signal })) {
      if (failure) throw failure;
      if (decoder.state === "unconfigured") {
        if (!packet.keyframe) continue;

        decoder.configure(config);
        keyframe = packet.timestamp;
      }
      // In an open GOP these refer to the GOP before, and a browser's decoder gives up on them.
      if (packet.timestamp < keyframe) continue;
      const type = packet.keyframe ? "key" : "delta";
      decoder.decode(new EncodedVideoChunk({ type, timestamp: micros(packet.timestamp), data: packet.data }));
      while (decoder.decodeQueueSize > PACKETS_QUEUED && !failure)
        await new Promise<void>((resume) => (wake = resume));
      while (ready.length) yield ready.shift()!;
    }
    if (decoder.state === "configured") await decoder.flush();
    while (ready.length) yield ready.shift()!;
    if (failure) throw failure;
  } finally {
    if (decoder.state !== "closed") decoder.close();
    for (const unused of ready) discard(unused);
  }
}

/**
 * `fallback` gives the pictures that the browser's decoder leaves out, or fails at. Chromium's fails when it
 * starts in an open GOP whose frames name earlier ones, even if only to say that those are no longer needed.
 */
export function videoOf(track: Track, config: VideoDecoderConfig, fallback: Decoder): Decoder {
  async function* decodeRun(frames: FrameInfo[], signal: AbortSignal, dueIn?: DueIn) {
    const isNeeded = (frame: FrameInfo): boolean => dueIn?.(frame) !== -Infinity;
    for (let next = 0; next < frames.length;) {
      try {
        for await (const picture of decode(track, config, frames.slice(next), signal)) {
          const at = frames.indexOf(picture.frame, next);
          let isHandedOn = false;
          try {
            if (at < 0) continue;
            yield* fallback(frames.slice(next, at).filter(isNeeded), signal, dueIn);
            [next, isHandedOn] = [at + 1, true];
            yield picture;
          } finally {
            if (!isHandedOn) picture.image?.close();
          }
        }
      } catch (error) {
        if (signal.aborted || error instanceof FramewellError) throw error;
      }
      // The browser gets another try at the next keyframe.
      const keyframe = frames.findIndex((frame, at) => at > next && frame.keyframe);
      const rest = frames.slice(next, keyframe < 0 ? undefined : keyframe);
      yield* fallback(rest.filter(isNeeded), signal, dueIn);
      next += rest.length;
    }
  }

  return async function* (frames, signal, dueIn) {
    // What a decoder holds from before a gap is no use after it.
    for (let from = 0, to = 1; to <= frames.length; to++) {
      const [last, next] = [frames[to - 1]!, frames[to]];
      if (next && (!last.duration || next.timestamp - endOf(last) <= last.duration / 2n)) continue;
      yield* decodeRun(frames.slice(from, to), signal, dueIn);
      from = to;
    }
  };
}
