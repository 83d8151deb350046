/** A track's pictures: one at a time for stepping, or in a run for playing. */

import type { FrameInfo } from "../../src/index.ts";
import { endOf } from "../../src/time.ts";
import { isHeavy, isWholeSegment, videoFormatOf } from "../essence.ts";
import { isSame, type Track } from "../track.ts";
import { codecName } from "../wording.ts";
import { REMOVED, type Decoder, type DueIn, type Picture } from "./picture.ts";
import { servedOf } from "./served.ts";
import { isStill, stillsOf } from "./stills.ts";
import { canDecode, videoOf } from "./video.ts";

const KEPT_BYTES = 256 << 20;
const MOST_KEPT = 48;
/** Enough that the service decodes one while the browser decodes another, and shows a third. */
const STEPS_AHEAD = 3;

function refusing(problem: string): Decoder {
  // eslint-disable-next-line @typescript-eslint/require-await
  return async function* (frames) {
    for (const frame of frames) yield { frame, problem };
  };
}

export class Reel {
  /** The browser decodes the video, and so must go through every frame. */
  isInterframe = false;
  /** In order of last use. */
  readonly #kept = new Map<bigint, Picture>();
  readonly #served: Decoder;
  #room = 2;
  #chosen: Decoder | undefined;
  /** The pictures that are on their way for the next steps. */
  readonly #ahead = new Map<bigint, Promise<unknown>>();

  /** `widest` gives the most pixels across that are of use now. */
  constructor(
    private readonly track: Track,
    widest: () => number,
  ) {
    this.#served = servedOf(track, widest);
  }

  /** The reel keeps the image. `direction` is the way that the user is stepping, or 0. */
  async at(frame: FrameInfo, direction: number, signal: AbortSignal): Promise<Picture> {
    await this.#ahead.get(frame.timestamp);
    const kept = this.#kept.get(frame.timestamp);
    if (kept && isSame(kept.frame, frame)) return this.#keep(kept);
    const decode = await this.#decoderFor(frame, signal);
    // Each picture costs its whole GOP, so the next steps' pictures are taken from the same pass.
    const extra = this.isInterframe ? Math.floor(this.#room / 2) : 0;
    const frames = [frame];
    if (extra && direction > 0) frames.push(...(await this.track.list({ start: endOf(frame) }, extra)));
    if (extra && direction < 0)
      frames.unshift(...(await this.track.list({ end: frame.timestamp }, -extra)).reverse());
    let found: Picture = { frame, problem: REMOVED };
    for await (const picture of decode(frames, signal, (one) => (one === frame ? Infinity : -Infinity))) {
      if (picture.frame === frame) found = picture;
      else this.#keep(picture);
    }
    return this.#keep(found);
  }

  /** Fetches the next steps' pictures while the user looks at this one. The step itself reports any fault. */
  async fetchAhead(frame: FrameInfo, direction: number, signal: AbortSignal): Promise<void> {
    if (this.isInterframe) return;
    const range = direction > 0 ? { start: endOf(frame) } : { end: frame.timestamp };
    const count = Math.min(STEPS_AHEAD, this.#room - 1);
    for (const next of await this.track.list(range, direction * count).catch(() => [])) {
      const { timestamp } = next;
      if (this.#ahead.has(timestamp) || this.#ahead.size >= count) continue;
      const arrived = this.at(next, 0, signal).catch(() => undefined);
      this.#ahead.set(
        timestamp,
        arrived.then(() => this.#ahead.delete(timestamp)),
      );
    }
  }

  /** Every picture from `start` to the end of the track. The caller closes the images. */
  async *from(start: bigint, signal: AbortSignal, dueIn: DueIn): AsyncGenerator<Picture, void> {
    for await (const frames of this.track.stretches(start)) {
      yield* (await this.#decoderFor(frames[0]!, signal))(frames, signal, dueIn);
    }
  }

  /** Frees the images that are kept. The reel can still be used. */
  forget(): void {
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

  /** The browser's own decoders where they will do, since the service decodes each picture from its keyframe. */
  async #decoderFor(frame: FrameInfo, signal: AbortSignal): Promise<Decoder> {
    if (this.#chosen) return this.#chosen;
    const { track } = this;
    if (track.kind === "audio") return refusing("This is a sound track, so it has no picture.");
    const config = videoFormatOf(track);
    if (config && !isWholeSegment(frame) && (await canDecode(config))) {
      this.isInterframe = true;
      return (this.#chosen = videoOf(track, config, this.#served));
    }
    const isStatedImage = track.metadata.codec?.startsWith("image/");
    if (track.tag("framewell_codec") ? track.hasPictures : isStatedImage && isHeavy(track))
      return (this.#chosen = this.#served);
    if (await isStill(track, frame, signal)) return (this.#chosen = stillsOf(track));
    if (isStatedImage) return (this.#chosen = this.#served);
    return track.hasPictures || track.metadata.container?.startsWith("image/")
      ? this.#served
      : refusing(`These frames are ${codecName(track.metadata).replace("Data", "data")}, and no pictures.`);
  }
}
