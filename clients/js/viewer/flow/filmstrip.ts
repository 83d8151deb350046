/** Small pictures along a track's lane, fetched one at a time while the player is idle. */

import type { FrameInfo } from "../../src/index.ts";
import { isHeavy } from "../essence.ts";
import { Reel } from "../pictures/reel.ts";
import { isSame, type Track } from "../track.ts";
import { paint } from "./stage.ts";

/** Pixels, enough for a lane on a dense screen. */
const [HEIGHT, WIDTH] = [68, 160];
const MOST_KEPT = 400;

interface Thumbnail {
  frame?: FrameInfo;
  canvas?: HTMLCanvasElement;
}

export class Filmstrip {
  readonly #kept = new Map<bigint, Thumbnail>();
  readonly #reel: Reel;
  #wanted: bigint[] = [];
  #fetching = false;
  #edits = 0;

  constructor(
    private readonly track: Track,
    private readonly signal: AbortSignal,
    private readonly changed: () => void,
  ) {
    this.#reel = new Reel(track, () => WIDTH);
  }

  /** The pictures at these times that are at hand. With `fetch`, the rest are on their way. */
  at(times: bigint[], fetch: boolean): (HTMLCanvasElement | undefined)[] {
    const { track } = this;
    // Heavy frames that state no codec would have to be fetched whole.
    const worthIt = fetch && (track.hasPictures || (track.kind !== "audio" && !isHeavy(track)));
    this.#wanted = worthIt ? times.filter((time) => !this.#kept.has(time)) : [];
    if (!this.#fetching) void this.#fetch();
    return times.map((time) => this.#kept.get(time)?.canvas);
  }

  /** Drops the pictures whose frames are no longer the ones at their times. */
  async recheck(): Promise<void> {
    this.#edits++;
    const times = [...this.#kept.keys()];
    for (const [at, frame] of (await this.#framesAt(times)).entries()) {
      if (!isSame(frame, this.#kept.get(times[at]!)?.frame)) this.#kept.delete(times[at]!);
    }
    this.changed();
  }

  async #fetch(): Promise<void> {
    this.#fetching = true;
    for (let time; !this.signal.aborted && (time = this.#wanted.shift()) !== undefined;) {
      if (this.#kept.has(time)) continue;
      const edits = this.#edits;
      // A strip is an ornament. The player reports what is wrong with a frame when the user gets there.
      const thumbnail = await this.#make(time).catch(() => ({}));
      if (edits === this.#edits) this.#kept.set(time, thumbnail);
      if (this.#kept.size > MOST_KEPT) this.#kept.delete(this.#kept.keys().next().value!);
      this.changed();
    }
    this.#fetching = false;
  }

  #framesAt(times: bigint[]): Promise<(FrameInfo | undefined)[]> {
    return this.track.flow.lookup(times, { match: "nearest", signal: this.signal });
  }

  async #make(time: bigint): Promise<Thumbnail> {
    const [frame] = await this.#framesAt([time]);
    const picture = frame && (await this.#reel.at(frame, 0, this.signal));
    if (!picture?.image) return { frame };
    const canvas = document.createElement("canvas");
    paint(canvas, { ...picture, image: picture.image }, this.track, HEIGHT);
    this.#reel.forget();
    return { frame, canvas };
  }
}
