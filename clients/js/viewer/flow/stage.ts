/** Where the picture is shown, or the reason why there is none. */

import { byId, update } from "../dom.ts";
import { geometryOf, shownAspectOf } from "../essence.ts";
import type { Picture } from "../pictures/picture.ts";
import type { Track } from "../track.ts";
import { count } from "../wording.ts";

/** Pixels. Widths are asked for in these steps, so that few sizes of a picture are ever made. */
const [WIDTH_STEP, WIDEST] = [160, 3840];

/** Size a canvas to the image, with square pixels and the right way up, and draw it there. */
export function paint(
  canvas: HTMLCanvasElement,
  { image, isAsShown }: Picture & { image: ImageBitmap },
  track: Track,
  height = image.height,
): void {
  const { aspect = image.width / image.height, quarterTurns = 0 } = isAsShown ? {} : geometryOf(track);
  const width = Math.max(Math.round(height * aspect), 1);
  const size = quarterTurns % 2 ? { width: height, height: width } : { width, height };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  const context = canvas.getContext("2d")!;
  context.reset();
  if (height < image.height) context.imageSmoothingQuality = "medium";
  context.translate(size.width / 2, size.height / 2);
  context.rotate((quarterTurns * Math.PI) / 2);
  if (!isAsShown && track.tag("framewell_mirrored") === "true") context.scale(-1, 1);
  context.drawImage(image, -width / 2, -height / 2, width, height);
}

export class Stage {
  readonly #box = byId("stage");
  readonly #canvas = byId<HTMLCanvasElement>("picture");
  readonly #message = byId("no-picture");
  readonly #dropped = byId("dropped");
  #waits = 0;

  /** The most pixels across that it can show of this track. */
  widthFor(track: Track): number {
    const { clientWidth, clientHeight } = this.#box;
    const fitted = Math.min(clientWidth, clientHeight * (shownAspectOf(track) ?? Infinity) || Infinity);
    const pixels = Math.max(fitted * devicePixelRatio, 1);
    return Math.min(Math.ceil(pixels / WIDTH_STEP) * WIDTH_STEP, WIDEST);
  }

  /** Shows that it is loading until the work is done. */
  async during<T>(work: Promise<T>): Promise<T> {
    this.#box.ariaBusy = String(++this.#waits > 0);
    try {
      return await work;
    } finally {
      this.#box.ariaBusy = String(--this.#waits > 0);
    }
  }

  show(picture: Picture, track: Track): void {
    const { image, problem = "" } = picture;
    if (!image) return this.say(problem);
    paint(this.#canvas, { ...picture, image }, track);
    update(this.#canvas, { hidden: false });
    update(this.#message, { hidden: true });
  }

  say(text: string): void {
    [this.#canvas.hidden, this.#message.hidden, this.#message.textContent] = [true, false, text];
  }

  sayDropped(dropped: number, of: number): void {
    update(this.#dropped, { hidden: !dropped });
    if (dropped)
      this.#dropped.textContent = `Dropped ${dropped.toLocaleString("en")} of ${count(of, "picture")} to keep time`;
  }
}
