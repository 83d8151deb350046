/** The playhead: seeking, stepping and playing. */

import type { FrameInfo } from "../../src/index.ts";
import { sleep } from "../../src/retry.ts";
import { endOf, SECOND } from "../../src/time.ts";
import { discard, STALLED, type Picture } from "../pictures/picture.ts";
import { Reel } from "../pictures/reel.ts";
import { report } from "../service/session.ts";
import type { Sound } from "./sound.ts";
import { Stage } from "./stage.ts";
import type { Track } from "../track.ts";

/**
 * Milliseconds. A picture later than this restarts the clock, and so the sound. Where pictures can be
 * dropped, the next ones catch up instead, so only a stall does.
 */
const TOO_LATE = 300;
const LIVE_POLL = 200;
const DECODED_AHEAD = 6;

type Command = { seek: () => bigint | undefined; relative?: true } | { step: number } | { act: () => void };

/** Lets the source work on while the consumer waits for a picture's turn. */
async function* ahead(source: AsyncGenerator<Picture, void>): AsyncGenerator<Picture, void> {
  const queue: Promise<Picture | void>[] = [];
  try {
    for (;;) {
      while (queue.length < DECODED_AHEAD) {
        queue.push(source.next().then(({ value }) => value));
        queue.at(-1)!.catch(() => undefined); // It is thrown in its turn.
      }
      const picture = await queue.shift();
      if (!picture) return;
      yield picture;
    }
  } finally {
    queue.forEach(discard);
    source.return().catch(() => undefined);
  }
}

export class Player {
  position = 0n;
  /** Undefined in a gap. */
  frame: FrameInfo | undefined;
  /** 0 when paused, and below 0 in reverse. */
  speed = 0;
  readonly #stage = new Stage();
  readonly #commands: Command[] = [];
  #reel: Reel;
  #playing: AbortController | undefined;
  #working = false;
  #drawing = false;
  #stale = false;
  #direction = 0;
  /** Of the frames that this playing has passed. */
  #tally = { shown: 0, dropped: 0 };

  constructor(
    public track: Track,
    private readonly sound: Sound,
    private readonly signal: AbortSignal,
    private readonly changed: () => void,
  ) {
    this.#reel = new Reel(track, () => this.#stage.widthFor(track));
    signal.addEventListener("abort", () => this.#reel.forget());
  }

  watch(track: Track): void {
    if (track === this.track) return;
    this.#reel.forget();
    [this.track, this.#reel] = [track, new Reel(track, () => this.#stage.widthFor(track))];
    this.restart();
  }

  /** Playback goes on from there. */
  seek(time: bigint): void {
    const { speed } = this;
    this.#halt();
    this.#enqueue({ seek: () => time });
    if (speed) this.play(speed);
  }

  /** Pause, and go to a time that depends on where the moves asked so far leave the playhead. */
  jump(to: () => bigint | undefined): void {
    this.#halt();
    this.#enqueue({ seek: to, relative: true });
  }

  /** Let go of what has been read ahead, look the frame at the playhead up again, and go on as before. */
  restart(): void {
    const { speed } = this;
    this.jump(() => this.position);
    if (speed) this.play(speed);
  }

  /** While it is paused: the frame at the playhead may have come, gone or been replaced. */
  recheck(): void {
    this.#enqueue({ seek: () => this.position, relative: true });
  }

  /** By stored frames, so it crosses a gap in one step. */
  step(frames: number): void {
    this.#halt();
    this.#enqueue({ step: frames });
  }

  /** Act once the playhead has made the moves asked so far, so that fast typing marks the right frame. */
  afterMoves(act: () => void): void {
    this.#enqueue({ act });
  }

  pause(): void {
    this.#halt();
    this.changed();
  }

  play(speed = 1): void {
    this.#halt();
    const playing = (this.#playing = new AbortController());
    const signal = AbortSignal.any([playing.signal, this.signal]);
    this.speed = speed;
    this.#tally = { shown: 0, dropped: 0 };
    this.afterMoves(() => {
      if (signal.aborted) return;
      (speed > 0 ? this.#forwards(signal) : this.#backwards(signal))
        .catch(report)
        .finally(() => signal.aborted || this.pause());
    });
  }

  #halt(): void {
    this.#playing?.abort();
    this.#playing = undefined;
    this.speed = 0;
    this.sound.stop();
  }

  #enqueue(command: Command): void {
    // A drag or a held key comes faster than the service answers, so what waits is merged.
    const last = this.#commands.at(-1);
    if (last && "seek" in last && "seek" in command && !command.relative) last.seek = command.seek;
    else if (last && "step" in last && "step" in command && last.step * command.step > 0)
      last.step += command.step;
    else this.#commands.push(command);
    if (!this.#working) void this.#stage.during(this.#work());
  }

  async #work(): Promise<void> {
    this.#working = true;
    for (let command; !this.signal.aborted && (command = this.#commands.shift());) {
      try {
        if ("act" in command) command.act();
        else {
          this.#stage.sayDropped(0, 0);
          await ("step" in command ? this.#step(command.step) : this.#seek(command.seek() ?? this.position));
        }
      } catch (error) {
        report(error);
      }
      if (!this.signal.aborted) this.changed();
    }
    this.#working = false;
  }

  async #seek(time: bigint): Promise<void> {
    this.#moveTo(time, await this.track.frameAt(time), 0);
  }

  async #step(count: number): Promise<void> {
    const { frame, position } = this;
    const range = count > 0 ? { start: frame ? endOf(frame) : position } : { end: position };
    const reached = (await this.track.list(range, count)).at(-1);
    if (reached) this.#moveTo(position, reached, Math.sign(count));
  }

  #moveTo(time: bigint, frame: FrameInfo | undefined, direction: number): void {
    [this.position, this.frame, this.#direction] = [frame?.timestamp ?? time, frame, direction];
    this.#stale = true;
    if (!this.#drawing) void this.#stage.during(this.#draw());
  }

  /** One picture at a time, and then the latest that was asked for. */
  async #draw(): Promise<void> {
    this.#drawing = true;
    while (this.#stale && !this.signal.aborted) {
      this.#stale = false;
      const { frame, track } = this;
      try {
        const picture = frame && (await this.#reel.at(frame, this.#direction, this.signal));
        // Playback may have drawn a later one meanwhile.
        if ((this.frame !== frame && !this.#stale) || track !== this.track) continue;
        if (picture) this.#stage.show(picture, track);
        else
          this.#stage.say(track.frames ? "No frame is stored at this time." : "This flow has no frames yet.");
        if (picture?.image && this.#direction && !this.#stale && !this.speed)
          void this.#reel.fetchAhead(picture.frame, this.#direction, this.signal);
      } catch (error) {
        this.#stage.say((error as Error).message);
      }
    }
    this.#drawing = false;
  }

  /** Nobody expects every picture at a higher speed. */
  #count(shown: number, dropped: number): void {
    const tally = this.#tally;
    [tally.shown, tally.dropped] = [tally.shown + shown, tally.dropped + dropped];
    this.#stage.sayDropped(Math.abs(this.speed) === 1 ? tally.dropped : 0, tally.shown + tally.dropped);
  }

  async #forwards(signal: AbortSignal): Promise<void> {
    const { track, speed, frame } = this;
    const { extent } = track;
    const atEnd = extent && (frame ? endOf(frame) : this.position) >= extent.end && !track.recording;
    let next = extent && (atEnd || this.position < extent.start) ? extent.start : this.position;
    let clock: { time: bigint; wall: number } | undefined;
    const dueIn = (time: bigint): number =>
      clock ? clock.wall + Number(time - clock.time) / 1e6 / speed - performance.now() : Infinity;

    // After a stall the clock starts again where it stopped, so nothing is late.
    const pace = ({ timestamp }: FrameInfo): number => (dueIn(next) < -STALLED ? Infinity : dueIn(timestamp));

    const present = async (picture: Picture): Promise<void> => {
      signal.throwIfAborted();
      const time = picture.frame.timestamp;
      // Nobody wants to sit through a long gap.
      if (time - next > SECOND) clock = undefined;
      next = endOf(picture.frame);
      if (picture.isDropped) return this.#count(0, 1);
      if (!clock || dueIn(time) < -(this.#reel.isInterframe ? TOO_LATE : STALLED)) {
        clock = { time, wall: performance.now() };
        if (speed === 1) this.sound.start(time);
      }
      await sleep(dueIn(time), signal);
      signal.throwIfAborted();
      [this.position, this.frame] = [time, picture.frame];
      this.#stage.show(picture, track);
      this.#count(1, 0);
      this.changed();
    };

    for (let isLive = false; ; isLive = true) {
      const pictures = ahead(this.#reel.from(next, signal, pace));
      // A look for new frames at the end of a recording is no loading.
      const take = () => (isLive && !clock ? pictures.next() : this.#stage.during(pictures.next()));
      try {
        for (let picture; (picture = (await take()).value);) {
          const { image } = picture;
          await present(picture).finally(() => image?.close());
        }
      } finally {
        void pictures.return();
      }
      if (!track.recording) return;
      await sleep(clock ? LIVE_POLL / 4 : LIVE_POLL, signal);
      signal.throwIfAborted();
      // It has run dry. What comes next is not late, so none of it is to be dropped.
      if (dueIn(next) < -TOO_LATE) clock = undefined;
    }
  }

  /** Decoders run only forwards, so this steps back by as many frames as the time that has passed. */
  async #backwards(signal: AbortSignal): Promise<void> {
    for (let last = performance.now(); ;) {
      const period = Number(this.frame?.duration || SECOND / 25n) / 1e6 / -this.speed;
      await sleep(last + period - performance.now(), signal);
      signal.throwIfAborted();
      // After a stall it goes on from where it was.
      if (performance.now() - last > period + STALLED) last = performance.now() - period;
      const count = Math.min(Math.max(Math.floor((performance.now() - last) / period), 1), 1000);
      last += count * period;
      const passed = await this.#stage.during(this.track.list({ end: this.position }, -count));
      if (!passed.length || signal.aborted) return;
      // A picture that is still waiting for its turn now loses it.
      const shown = this.#stale ? 0 : 1;
      this.#count(shown, passed.length - shown);
      this.#moveTo(this.position, passed.at(-1), -1);
      this.changed();
    }
  }
}
