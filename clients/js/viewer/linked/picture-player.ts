/** Plays pictures that the service decodes. It keeps to the clock, and drops those that would come late. */

import { formatTimestamp, parseTimestamp } from "../../src/time.ts";
import { element } from "../dom.ts";

const WIDEST = 1920;
const NS_PER_MS = 1_000_000;

interface Shown {
  start: bigint;
  end: bigint;
}

export class PicturePlayer {
  readonly elements: HTMLElement[];
  readonly #start: bigint;
  readonly #end: bigint;
  readonly #say: (text: string) => void;
  readonly #canvas = element("canvas", { id: "picture" });
  readonly #button = element("button", { id: "play" }, "Play");
  readonly #slider = element("input", { type: "range", value: "0", ariaLabel: "Position" });
  readonly #clock = element("output", { id: "clock" });
  readonly #sound: HTMLAudioElement | undefined;
  #shown: Shown;
  /** While it plays: the time that was due at a moment of `performance.now()`. */
  #playing: { time: bigint; at: number } | undefined;
  /** Only the latest wish waits, so that dragging the slider makes one request at a time. */
  #wanted: (() => Promise<void>) | undefined;
  #isBusy = false;

  constructor(start: bigint, end: bigint, sound: string | undefined, say: (text: string) => void) {
    [this.#start, this.#end, this.#say] = [start, end, say];
    this.#shown = { start, end: start };
    if (sound) {
      this.#sound = element("audio", { src: sound, preload: "metadata" });
      this.#sound.onerror = () => say("This browser cannot play the sound. Download the file to hear it.");
    }
    this.#slider.max = String((end - start - 1n) / BigInt(NS_PER_MS));
    this.#slider.oninput = () => this.#go(start + BigInt(this.#slider.value) * BigInt(NS_PER_MS), "nearest");
    this.#button.onclick = () => (this.#playing ? this.#pause() : this.#play());
    const back = element("button", { ariaLabel: "Previous frame" }, "‹");
    const on = element("button", { ariaLabel: "Next frame" }, "›");
    back.onclick = () => this.#step(-1);
    on.onclick = () => this.#step(1);
    document.onkeydown = (event) => {
      const button = { " ": this.#button, ArrowLeft: back, ArrowRight: on }[event.key];
      if (!button || event.altKey || event.metaKey) return;
      event.preventDefault();
      button.click();
    };
    const controls = element("div", { id: "controls" }, this.#button, back, on, this.#slider, this.#clock);
    this.elements = [this.#canvas, controls, ...(this.#sound ? [this.#sound] : [])];
    this.#go(start, "after");
  }

  #go(time: bigint, match: string): void {
    this.#pause();
    this.#want(async () => void (await this.#show(time, match)));
  }

  #step(direction: number): void {
    this.#pause();
    this.#want(async () => {
      const { start, end } = this.#shown;
      // Half a frame back, since the service takes a time just short of a frame's start for that frame.
      await (direction > 0
        ? this.#show(end, "after")
        : this.#show(start - (end - start + 1n) / 2n, "before"));
    });
  }

  #play(): void {
    this.#button.textContent = "Pause";
    this.#runFrom(this.#shown.end >= this.#end ? this.#start : this.#shown.start);
    this.#want(async () => {
      while (this.#playing && !this.#wanted) {
        const { time, at } = this.#playing;
        const due = time + BigInt(Math.round((performance.now() - at) * NS_PER_MS));
        if (due >= this.#end) {
          this.#go(this.#end - (this.#shown.end - this.#shown.start + 1n) / 2n, "before");
        } else if (this.#shown.start <= due && due < this.#shown.end) {
          await new Promise(requestAnimationFrame);
        } else if (!(await this.#show(due)) && (await this.#show(due, "after")) && this.#playing) {
          this.#runFrom(this.#shown.start); // over a gap
        }
      }
    });
  }

  #runFrom(time: bigint): void {
    this.#playing = { time, at: performance.now() };
    if (!this.#sound) return;
    this.#sound.currentTime = Number(time - this.#start) / 1e9;
    this.#sound.play().catch(() => {}); // A pause interrupts it, and `onerror` tells of any fault.
  }

  #pause(): void {
    this.#playing = undefined;
    this.#button.textContent = "Play";
    this.#sound?.pause();
  }

  #want(work: () => Promise<void>): void {
    this.#wanted = work;
    if (!this.#isBusy) void this.#work();
  }

  async #work(): Promise<void> {
    this.#isBusy = true;
    for (let work; (work = this.#wanted);) {
      this.#wanted = undefined;
      await work().catch((error: Error) => {
        this.#pause();
        this.#say(error.message);
      });
    }
    this.#isBusy = false;
  }

  /** False if there is no such frame. */
  async #show(time: bigint, match?: string): Promise<boolean> {
    const width = Math.min(WIDEST, Math.ceil((innerWidth * devicePixelRatio) / 320) * 320);
    const query = `width=${width}${match ? `&match=${match}` : ""}`;
    const reply = await fetch(`pictures/${formatTimestamp(time)}.jpg?${query}`);
    if (reply.status === 404) return false;
    if (!reply.ok) throw new Error(((await reply.json()) as { summary: string }).summary);
    const picture = await createImageBitmap(await reply.blob());
    Object.assign(this.#canvas, { width: picture.width, height: picture.height });
    this.#canvas.getContext("2d")!.drawImage(picture, 0, 0);
    picture.close();
    const start = parseTimestamp(reply.headers.get("frame-timestamp")!);
    this.#shown = { start, end: start + (parseTimestamp(reply.headers.get("frame-duration")!) || 1n) };
    const seconds = (time: bigint) => (Number(time - this.#start) / 1e9).toFixed(2);
    this.#clock.value = `${seconds(start)} / ${seconds(this.#end)} s`;
    if (!this.#wanted) this.#slider.value = String((start - this.#start) / BigInt(NS_PER_MS));
    return true;
  }
}
