/** The in and out marks, and what they enclose. */

import type { FrameInfo, TimeRange } from "../../src/index.ts";
import { endOf } from "../../src/time.ts";
import { byId } from "../dom.ts";
import { report } from "../service/session.ts";
import { overlap, type Span } from "../time/coverage.ts";
import type { Timecode } from "../time/timecode.ts";
import type { Track } from "../track.ts";
import { count } from "../wording.ts";

/** The timecode of the last frame before `end`. */
export function formatOut(timecode: Timecode, end: bigint): string {
  return timecode.format(timecode.timeOf(timecode.numberOf(end) - 1));
}

export class Marks {
  range: TimeRange = {};
  readonly #length = byId("marked");
  #shown = 0;

  get areSet(): boolean {
    return (this.range.start ?? this.range.end) !== undefined;
  }

  /** Both marks include the frame at the playhead, or its place in a gap. One that passes the other clears it. */
  set(which: keyof TimeRange, position: bigint, frame: FrameInfo | undefined, timecode: Timecode): void {
    const number = timecode.numberOf(position);
    const [first, after] = frame
      ? [frame.timestamp, endOf(frame)]
      : [timecode.timeOf(number), timecode.timeOf(number + 1)];
    const time = which === "start" ? first : after;
    const { start, end } = (this.range = { ...this.range, [which]: time });
    if (start !== undefined && end !== undefined && start >= end) this.range = { [which]: time };
  }

  /** A mark that is not set stands for that end of the flow. */
  within(extent: Span | undefined): Span | undefined {
    return (
      extent &&
      overlap(extent, { start: this.range.start ?? extent.start, end: this.range.end ?? extent.end })
    );
  }

  show(timecode: Timecode, track: Track, extent: Span | undefined): void {
    const [{ start, end }, span, turn] = [this.range, this.areSet && this.within(extent), ++this.#shown];
    byId("in").textContent = start === undefined ? "" : timecode.format(start);
    byId("out").textContent = end === undefined ? "" : formatOut(timecode, end);
    byId<HTMLButtonElement>("unmark").disabled = !this.areSet;
    const length = span ? timecode.formatLength(span.end - span.start) : "";
    if (!span || !this.#length.textContent.startsWith(length)) this.#length.textContent = length;
    if (!span || track.kind === "audio") return;
    track.count(span).then((frames) => {
      if (turn === this.#shown && frames !== undefined)
        this.#length.textContent = `${length} · ${count(frames, "frame")}`;
    }, report);
  }
}
