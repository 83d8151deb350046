/** The ruler and the tracks' lanes, with gaps, marks and the playhead. */

import type { TimeRange } from "../../src/index.ts";
import { SECOND } from "../../src/time.ts";
import type { Span } from "../time/coverage.ts";
import { byId } from "../dom.ts";
import { Filmstrip } from "./filmstrip.ts";
import type { Timecode } from "../time/timecode.ts";
import { formatDay } from "../time/wall-clock.ts";
import type { Track } from "../track.ts";

/** Pixels. style.css lays the lanes' names out to match. */
const [RULER, LANE, BETWEEN, MARGIN, LABEL, THUMBNAIL] = [34, 34, 4, 8, 110, 60];
const SECONDS_A_TICK = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];
const COLOURS: Record<string, string> = { video: "#4674b4", image: "#4674b4", audio: "#3d8f6d" };
const [OTHER, GAP, ACCENT] = ["#7d68b3", "#ff6b61", "#f5b83d"];

export interface Scene {
  tracks: Track[];
  extent: Span | undefined;
  timecode: Timecode;
  /** The frame at the playhead. */
  playhead: Span;
  marks: TimeRange;
  playing: boolean;
}

export class Timeline {
  readonly #canvas = byId<HTMLCanvasElement>("timeline");
  /** Undefined while the whole flow is shown, however it grows. */
  #zoomed: Span | undefined;
  #lastPlayhead: bigint | undefined;
  #frameRequest = 0;
  /** Where the playhead was last drawn while playing. */
  #drawn: { start: bigint; nanosecondsAPixel: number } | undefined;
  readonly #strips: Filmstrip[];

  constructor(
    private readonly scene: () => Scene,
    scrub: (time: bigint) => void,
    signal: AbortSignal,
  ) {
    this.#strips = scene().tracks.map((track) => new Filmstrip(track, signal, () => this.redraw()));
    const canvas = this.#canvas;
    canvas.style.height = `${RULER + scene().tracks.length * (LANE + BETWEEN)}px`;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      scrub(this.#timeAt(event.offsetX));
    };
    canvas.onpointermove = (event) =>
      canvas.hasPointerCapture(event.pointerId) && scrub(this.#timeAt(event.offsetX));
    canvas.onwheel = (event) => {
      event.preventDefault();
      const sideways = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
      if (Math.abs(sideways) >= Math.abs(event.deltaY))
        this.#show(this.#timeAt(MARGIN + sideways), this.#length);
      else this.zoom(1.002 ** -event.deltaY, this.#timeAt(event.offsetX));
    };
    const observer = new ResizeObserver(() => this.redraw());
    observer.observe(canvas);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  zoom(factor: number, about = this.scene().playhead.start): void {
    const { rate } = this.scene().timecode;
    const length = Math.max(this.#length / factor, (10e9 * rate.denominator) / rate.numerator);
    this.#show(
      about - BigInt(Math.round((Number(about - this.#view.start) * length) / this.#length)),
      length,
    );
  }

  fit(): void {
    this.#show(0n, Infinity);
  }

  /** Frames may have been removed from this track, or replaced. */
  recheck(track: Track): Promise<void> {
    return this.#strips[this.scene().tracks.indexOf(track)]!.recheck();
  }

  /** In playing a long flow, most frames leave the playhead on the same pixel. */
  movePlayhead(): void {
    const [{ playhead, playing }, drawn] = [this.scene(), this.#drawn];
    if (!playing || !drawn || Math.abs(Number(playhead.start - drawn.start)) >= drawn.nanosecondsAPixel)
      this.redraw();
  }

  redraw(): void {
    cancelAnimationFrame(this.#frameRequest);
    this.#frameRequest = requestAnimationFrame(() => this.#draw());
  }

  get #whole(): Span {
    return this.scene().extent ?? { start: 0n, end: 10n * SECOND };
  }

  get #view(): Span {
    return this.#zoomed ?? this.#whole;
  }

  get #length(): number {
    return Number(this.#view.end - this.#view.start);
  }

  get #width(): number {
    return Math.max(this.#canvas.clientWidth - 2 * MARGIN, 1);
  }

  #timeAt(x: number): bigint {
    return this.#view.start + BigInt(Math.round(((x - MARGIN) / this.#width) * this.#length));
  }

  #show(start: bigint, length: number): void {
    const whole = this.#whole;
    this.#zoomed = undefined;
    if (length < Number(whole.end - whole.start)) {
      const span = BigInt(Math.round(length));
      start = start < whole.start ? whole.start : start + span > whole.end ? whole.end - span : start;
      this.#zoomed = { start, end: start + span };
    }
    this.redraw();
  }

  #draw(): void {
    const { tracks, timecode, playhead, marks, playing } = this.scene();
    const outOfView = playhead.start < this.#view.start || playhead.start >= this.#view.end;
    if (this.#zoomed && outOfView && playhead.start !== this.#lastPlayhead) {
      this.#show(playhead.start - BigInt(Math.round(this.#length / 4)), this.#length);
    }
    this.#lastPlayhead = playhead.start;

    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    const size = {
      width: Math.round(width * devicePixelRatio),
      height: Math.round(height * devicePixelRatio),
    };
    if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
    const context = canvas.getContext("2d")!;
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    const [view, scale] = [this.#view, this.#width / this.#length];
    this.#drawn = playing ? { start: playhead.start, nanosecondsAPixel: 1 / scale } : undefined;
    const xOf = (time: bigint): number => Math.round(MARGIN + Number(time - view.start) * scale);
    const fill = (colour: string, { start, end }: Span, y: number, tall: number, thinnest = 1): void => {
      const [left, right] = [Math.max(xOf(start), -thinnest), Math.min(xOf(end), width)];
      context.fillStyle = colour;
      if (right >= left) context.fillRect(left, y, Math.max(right - left, thinnest), tall);
    };

    // On a grid of powers of two, so that the same pictures serve while the view moves or a recording grows.
    const slot = 1n << BigInt(Math.max(Math.ceil(Math.log2(THUMBNAIL / scale)), 0));
    const slots = Array.from(
      { length: Math.ceil(this.#length / Number(slot)) + 1 },
      (_, at) => (view.start & -slot) + BigInt(at) * slot,
    );

    for (const [index, track] of tracks.entries()) {
      const y = RULER + index * (LANE + BETWEEN);
      fill("#1e1f21", view, y, LANE);
      for (const run of track.coverage.runs)
        fill(COLOURS[track.kind] ?? OTHER, run, y, LANE, track.instants ? 2 : 1);
      const { start = 0n, end = 0n } = track.extent ?? {};
      const times = slots
        .filter((time) => time + slot > start && time < end)
        .map((time) => (time < start ? start : time));
      for (const [at, picture] of this.#strips[index]!.at(track.instants ? [] : times, !playing).entries()) {
        if (!picture) continue;
        const [shrink, right] = [(LANE - 6) / picture.height, xOf(times[at + 1] ?? end) - 1];
        for (let left = xOf(times[at]!); left < Math.min(right, width); left += picture.width * shrink) {
          const shown = Math.min(picture.width, (right - left) / shrink);
          context.drawImage(picture, 0, 0, shown, picture.height, left, y + 3, shown * shrink, LANE - 6);
        }
      }
      // One missing frame in an hour must still be seen.
      for (const gap of track.gaps) {
        fill("#2e1b1a", gap, y, LANE, 2);
        fill(GAP, gap, y + LANE - 3, 3, 2);
      }
    }

    context.font = `10px ${getComputedStyle(canvas).getPropertyValue("--mono")}`;
    const { base, rate } = timecode;
    const needed = (LABEL / scale / 1e9) * (rate.numerator / rate.denominator);
    const steps = [
      ...[1, 2, 5, 10, 50, 100].filter((step) => base % step === 0),
      ...SECONDS_A_TICK.map((seconds) => seconds * base),
    ];
    const step =
      steps.find((frames) => frames >= needed) ?? Math.ceil(needed / (86400 * base)) * 86400 * base;

    for (let tick = 0, day = ""; tick <= width / LABEL + 1; tick++) {
      const time = timecode.tick(view.start, step, tick);
      fill("#55585e", { start: time, end: time }, 14, RULER - 16);
      context.fillStyle = "#9da1a8";
      if (xOf(time) < 0 || xOf(time) + LABEL * 0.7 >= width) continue;
      context.fillText(timecode.format(time), xOf(time) + 5, 23);
      if (timecode.isTimeOfDay && day !== formatDay(time))
        context.fillText((day = formatDay(time)), xOf(time) + 5, 11);
    }

    if (marks.start !== undefined || marks.end !== undefined) {
      const { start = view.start, end = view.end } = marks;
      fill("#ffffff26", { start, end }, RULER - 7, height);
      fill(ACCENT, { start, end }, RULER - 7, 3);
      for (const at of [marks.start, marks.end])
        if (at !== undefined) fill(ACCENT, { start: at, end: at }, RULER - 7, height);
    }

    fill("#ffffff38", playhead, RULER, height);
    fill("#fff", { start: playhead.start, end: playhead.start }, RULER - 10, height, 2);
    context.fill(new Path2D(`M${xOf(playhead.start) - 5} ${RULER - 11}h12l-6 9z`));
  }
}
