/** Where the picture is shown, or the reason why there is none. */

import { byId } from "./dom.ts";
import { geometryOf } from "./essence.ts";
import type { Picture } from "./pictures/picture.ts";
import type { Track } from "./track.ts";

/** Size a canvas to the image, with square pixels and the right way up, and draw it there. */
export function paint(
  canvas: HTMLCanvasElement,
  image: ImageBitmap,
  track: Track,
  height = image.height,
): void {
  const { aspect = image.width / image.height, quarterTurns } = geometryOf(track);
  const width = Math.max(Math.round(height * aspect), 1);
  const size = quarterTurns % 2 ? { width: height, height: width } : { width, height };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  const context = canvas.getContext("2d")!;
  context.reset();
  if (height < image.height) context.imageSmoothingQuality = "medium";
  context.translate(size.width / 2, size.height / 2);
  context.rotate((quarterTurns * Math.PI) / 2);
  if (track.tag("framewell_mirrored") === "true") context.scale(-1, 1);
  context.drawImage(image, -width / 2, -height / 2, width, height);
}

export class Stage {
  readonly #box = byId("stage");
  readonly #canvas = byId<HTMLCanvasElement>("picture");
  readonly #message = byId("no-picture");

  set busy(busy: boolean) {
    this.#box.ariaBusy = String(busy);
  }

  show(picture: Picture, track: Track): void {
    const { image } = picture;
    if (image) {
      paint(this.#canvas, image, track);
      [this.#canvas.hidden, this.#message.hidden] = [false, true];
    } else this.say(picture.problem, { downloadable: true });
  }

  say(text: string, { downloadable = false } = {}): void {
    [this.#canvas.hidden, this.#message.hidden] = [true, false];
    this.#message.querySelector("p")!.textContent = text;
    this.#message.querySelector("button")!.hidden = !downloadable;
  }
}
