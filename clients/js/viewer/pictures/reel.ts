/** A track's pictures: one at a time for stepping, or in a run for playing. */

import { formatTimestamp, type FrameInfo } from "../../src/index.ts";
import { endOf } from "../../src/time.ts";
import { isWholeSegment, videoFormatOf } from "../essence.ts";
import { client } from "../session.ts";
import type { Track } from "../track.ts";
import { codecName } from "../wording.ts";

import { refusing, type Decoder, type Picture } from "./picture.ts";
import { imageType, stillsOf } from "./stills.ts";
import { videoOf } from "./video.ts";

const KEPT_BYTES = 256 << 20;
const MOST_KEPT = 48;

async function firstBytes(track: Track, frame: FrameInfo, signal: AbortSignal): Promise<Uint8Array> {
  if (!frame.size) return new Uint8Array();
  const path = `/flows/${track.flow.id}/frames/${formatTimestamp(frame.timestamp)}`;
  const reply = await client.connection.open({ path, headers: { range: "bytes=0-11" }, signal });
  return reply
    .read()
    .then((bytes) => bytes ?? new Uint8Array())
    .finally(() => reply.close());
}

export class Reel {
  /** In order of last use. */
  readonly #kept = new Map<bigint, Picture>();
  #room = 2;
  #chosen: Decoder | undefined;
  #interframe = false;

  constructor(private readonly track: Track) {}

  /** The reel keeps the image. `direction` is the way that the user is stepping, or 0. */
  async at(frame: FrameInfo, direction: number, signal: AbortSignal): Promise<Picture> {
    const kept = this.#kept.get(frame.timestamp);
    if (kept?.image && kept.frame.crc32c === frame.crc32c) return this.#keep(kept);
    const decode = await this.#decoderFor(frame, signal);
    // Each picture costs its whole GOP, so the next steps' pictures are taken from the same pass.
    const extra = this.#interframe ? Math.floor(this.#room / 2) : 0;
    const frames = [frame];
    if (extra && direction > 0) frames.push(...(await this.track.list({ start: endOf(frame) }, extra)));
    if (extra && direction < 0)
      frames.unshift(...(await this.track.list({ end: frame.timestamp }, -extra)).reverse());
    let found: Picture = { frame, problem: "This frame has just been deleted." };
    for await (const picture of decode(frames, signal)) {
      if (picture.frame.timestamp === frame.timestamp) found = { ...picture, frame };
      else this.#keep(picture);
    }
    return this.#keep(found);
  }

  /** Every picture from `start` to the end of the track. The caller closes the images. */
  async *from(start: bigint, signal: AbortSignal): AsyncGenerator<Picture, void> {
    for await (const frames of this.track.stretches(start)) {
      yield* (await this.#decoderFor(frames[0]!, signal))(frames, signal);
    }
  }

  close(): void {
    for (const { image } of this.#kept.values()) image?.close();
    this.#kept.clear();
  }

  #keep(picture: Picture): Picture {
    const { image, frame } = picture;
    if (!image) return picture;
    this.#room = Math.max(2, Math.min(MOST_KEPT, Math.floor(KEPT_BYTES / (4 * image.width * image.height))));
    const old = this.#kept.get(frame.timestamp);
    if (old !== picture) old?.image?.close();
    this.#kept.delete(frame.timestamp);
    this.#kept.set(frame.timestamp, picture);
    for (const [time, oldest] of this.#kept) {
      if (this.#kept.size <= this.#room) break;
      oldest.image?.close();
      this.#kept.delete(time);
    }
    return picture;
  }

  async #decoderFor(frame: FrameInfo, signal: AbortSignal): Promise<Decoder> {
    if (this.#chosen) return this.#chosen;
    const { track } = this;
    const { metadata } = track.flow;
    if (track.kind === "audio") return refusing("This is a sound track, so it has no picture.");
    const config = videoFormatOf(track);
    if (!config) {
      // A flow need not say what its frames are, and one may be too large to fetch on a guess.
      if (imageType(await firstBytes(track, frame, signal))) return (this.#chosen = stillsOf(track));
      const name = codecName(metadata);
      return refusing(
        name === "Data"
          ? "This frame is not a picture that the viewer can show."
          : `The viewer cannot show ${name}.`,
      );
    }
    if (isWholeSegment(frame))
      return refusing("This segment has no frame table, and the service cannot find the frames in it.");
    if (!("VideoDecoder" in window)) {
      const why = isSecureContext
        ? "This browser has no WebCodecs"
        : "Browsers decode video only on HTTPS or localhost";
      return refusing(`${why}, so the viewer cannot show ${codecName(metadata)} here.`);
    }
    if (!(await VideoDecoder.isConfigSupported(config)).supported) {
      return refusing(`This browser cannot decode ${codecName(metadata)} (${config.codec}).`);
    }
    this.#interframe = true;
    return (this.#chosen = videoOf(track, config));
  }
}
