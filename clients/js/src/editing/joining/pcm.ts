/** Cutting PCM to the sample. A frame that a cut divides is copied, as far as it is wanted. */

import { platform } from "#platform";
import { toBase64 } from "../../checksum.ts";
import { SECOND } from "../../time.ts";
import { greatest, least, type Described, type Entry } from "../entry.ts";
import { CODEC_TAG, type Cut, type Ending } from "../plan.ts";
import { deleteFrames } from "../removing.ts";
import { floorDivide, Grid, sourceStart } from "./grid.ts";
import { readSamples, samplesIn, signedFrames, writeSegment, type Part } from "./segment.ts";

const MILLISECOND = SECOND / 1000n;
/** A frame this near a cut may hold it, since a file's clock can be a millisecond out. */
const NEAR = 2n * MILLISECOND;
/** PCM, with its bits to a sample, or G.711, which has 8. */
const PLAIN_SAMPLES = /^pcm_(?:[sf](\d+)[lb]e|[su]8|mulaw|alaw)$/;

const fromBase64 = (text: string) => Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));

export const holdsPcm = (track: Entry): boolean => PLAIN_SAMPLES.test(track.tag(CODEC_TAG) ?? "");

export const sampleGrid = (track: Entry): Grid =>
  new Grid(track, { numerator: Number(track.essence("sample_rate")), denominator: 1 });

/** Where the samples of a track's frames lie in time. */
class Samples {
  readonly #zero: bigint;
  readonly #rate: bigint;
  /** Bytes to a sample of all channels. */
  readonly #width: bigint;
  /** Samples to a frame. */
  readonly #usual: bigint;

  static async of(track: Entry): Promise<Samples> {
    return new Samples(track, await track.lookup(sourceStart(track), "nearest"));
  }

  private constructor(track: Entry, first: Described | undefined) {
    const bits = BigInt(PLAIN_SAMPLES.exec(track.tag(CODEC_TAG)!)![1] ?? 8);
    this.#zero = sourceStart(track);
    this.#rate = BigInt(track.essence("sample_rate") as number);
    this.#width = (bits / 8n) * BigInt(track.essence("channels") as number);
    this.#usual = BigInt(first?.size ?? 0) / this.#width;
  }

  #isExact({ length, size }: Described): boolean {
    return samplesIn(length, this.#rate) === BigInt(size) / this.#width;
  }

  /** Matroska rounds times to milliseconds. Its frames are of one size, so counting them is exact. */
  #startOf(frame: Described): bigint {
    const [elapsed, usual] = [frame.start - this.#zero, this.#usual];
    if (this.#isExact(frame) || elapsed % MILLISECOND || !usual) return frame.start;
    const frames = floorDivide(2n * samplesIn(elapsed, this.#rate) + usual, 2n * usual);
    const counted = floorDivide(frames * usual * SECOND, this.#rate);
    const error = greatest(counted - elapsed, elapsed - counted);
    return 2n * error <= MILLISECOND ? this.#zero + counted : frame.start;
  }

  /** The start of the sample nearest to `ns`, counting from a frame. */
  nearest(ns: bigint, frame: Described): bigint {
    const start = this.#startOf(frame);
    return start + floorDivide(samplesIn(ns - start, this.#rate) * SECOND, this.#rate);
  }

  /** Which of these frames' bytes are heard from `start` to `end`. */
  parts(frames: Described[], start: bigint, end: bigint): Part[] {
    return frames.flatMap((frame) => {
      const byteAt = (ns: bigint) => Number(samplesIn(ns - this.#startOf(frame), this.#rate) * this.#width);
      const [from, to] = [Math.max(byteAt(start), 0), Math.min(byteAt(end), frame.size)];
      return from < to ? [{ frame, from, to }] : [];
    });
  }

  areWhole(parts: Part[]): boolean {
    return parts.every(({ frame, from, to }) => to - from === frame.size && this.#isExact(frame));
  }
}

export async function placePcm(target: Entry, origin: Entry, cut: Cut): Promise<void> {
  const near = async (ns: bigint) =>
    (await signedFrames(origin, { start: ns - NEAR, end: ns + NEAR })).filter(({ discard }) => !discard);
  const [samples, head, tail] = await Promise.all([Samples.of(origin), near(cut.start), near(cut.end)]);
  const start = head[0] ? samples.nearest(cut.start, head[0]) : cut.start;
  const [end, offset] = [start + cut.end - cut.start, cut.at - start];
  const lastOfHead = head.at(-1);
  if (lastOfHead && tail[0] && tail[0].start <= lastOfHead.start) {
    head.push(...tail.splice(0).filter((frame) => frame.start > lastOfHead.start));
  }
  // What lies between the two groups is placed by reference, and so is a group that the cut leaves whole.
  const inner = { start, end };
  for (const group of [head, tail].filter(({ length }) => length)) {
    const [opening, closing, parts] = [group[0]!, group.at(-1)!, samples.parts(group, start, end)];
    if (!parts.length) {
      if (opening.start < start) inner.start = greatest(inner.start, closing.end);
      else inner.end = least(inner.end, opening.start);
    } else if (samples.areWhole(parts)) {
      const [first, last] = [parts[0]!.frame, parts.at(-1)!.frame];
      if (first !== opening) inner.start = greatest(inner.start, first.start);
      if (last !== closing) inner.end = least(inner.end, last.end);
    } else {
      const [begins, ends] = [greatest(start, opening.start), least(end, closing.end)];
      const span = { start: begins + offset, end: ends + offset };
      await writeSegment(target, span, ...(await readSamples(origin, parts)));
      if (group === head) inner.start = ends;
      else inner.end = begins;
    }
  }
  // More than the rounding of two times.
  if (inner.end - inner.start > 2n) await target.refer(origin, inner, { offset, trim: true });
}

/** How to make a track end sooner. Undefined if the sound beyond is its own, and not a clip's of another. */
export async function endingAt(track: Entry, end: bigint, oldEnd: bigint): Promise<Ending | undefined> {
  const frames = await signedFrames(track, { start: least(end - NEAR, oldEnd - 1n), end: oldEnd });
  const object = await track.connection.json<{ first_referenced_by_flow?: string }>({
    path: `/objects/${encodeURIComponent(frames.at(-1)!.object_id)}`,
    signal: track.signal,
  });
  if (object.first_referenced_by_flow === track.id) return undefined;
  const [samples, { start }] = [await Samples.of(track), frames[0]!];
  const parts = samples.parts(frames, start - NEAR, end);
  if (samples.areWhole(parts)) {
    return { start: parts.at(-1)?.frame.end ?? start, end, old_end: oldEnd, header: "", samples: "" };
  }
  const [header, kept] = await readSamples(track, parts);
  return { start, end, old_end: oldEnd, header: toBase64(header), samples: toBase64(kept) };
}

/** Safe to repeat, if what was placed after it is then placed again. */
export async function shorten(track: Entry, ending: Ending): Promise<void> {
  const [{ start, end }, samples] = [ending, fromBase64(ending.samples)];
  const there = await track.lookup(start, "exact");
  if (there?.end === end && there.crc32c === platform.crc32c(samples)) return;
  await deleteFrames(track, { start, end: ending.old_end });
  if (samples.length) await writeSegment(track, { start, end }, fromBase64(ending.header), samples);
}
