/** The iterator that a follow returns, and the cursor from which another carries on. */

import type { FlowContext } from "./flow-context.ts";
import type { Frame } from "./frame.ts";
import type { Abortable } from "./options.ts";
import { followBatches, type Batch } from "./read-proxy.ts";
import { endOf, formatTimerange, type Range } from "./time.ts";

export interface FollowOptions extends Abortable {
  /** An earlier follower's `cursor`, to carry on where that was. */
  cursor?: string | null;
}

/** The service's cursor, and the range, which the service must be given again. Python's has the same form. */
const CURSOR = /^([!-?A-~]+)@([-0-9:_()[\]]+)$/;

function resumed(cursor: string, timerange: string | undefined): [string, string] {
  const [, position, followed] = CURSOR.exec(String(cursor).trim()) ?? [];
  if (!position || !followed) {
    throw new RangeError(
      `"${String(cursor).slice(0, 80)}" is not a follower's cursor. Give one as it came, or undefined.`,
    );
  }
  if (timerange !== undefined && timerange !== followed) {
    throw new RangeError(
      `The cursor is from a follow of ${followed}, not ${timerange}. Leave out one of them.`,
    );
  }
  return [followed, position];
}

export class Follower implements AsyncIterableIterator<Frame, void> {
  readonly #timerange: string;
  readonly #batches: AsyncGenerator<Batch, void>;
  readonly #frames: AsyncGenerator<Frame, void>;
  #first: Promise<IteratorResult<Batch, void>> | undefined;
  /** The service's cursor for the batch that is being given, and where the last frame given ends. */
  #position: string | undefined;
  #givenUntil: bigint | undefined;

  /** @internal */
  constructor(context: FlowContext, range: Range | undefined, { cursor, signal }: FollowOptions) {
    let timerange = range === undefined ? undefined : formatTimerange(range);
    if (cursor !== undefined && cursor !== null) [timerange, this.#position] = resumed(cursor, timerange);
    this.#timerange = timerange ?? "_";
    this.#batches = followBatches(context, timerange, this.#position, signal);
    this.#frames = this.#unbatched(signal);
  }

  /**
   * `flow.follow(undefined, { cursor })` carries on after the last frame that this has given, in any process.
   * A follower that resumes no other has none until it has started.
   */
  get cursor(): string | undefined {
    if (this.#position === undefined) return undefined;
    // The service's cursor is for a whole batch. Its last field says up to what time that was given.
    const until = this.#givenUntil;
    const position = until === undefined ? this.#position : this.#position.replace(/[^.]*$/, String(until));
    return `${position}@${this.#timerange}`;
  }

  /** Connect now, and not at the first `next`. Once this resolves, no later frame can be missed. */
  async start(): Promise<void> {
    const { value } = await (this.#first ??= this.#batches.next());
    this.#position ??= value?.cursor;
  }

  async *#unbatched(signal?: AbortSignal): AsyncGenerator<Frame, void> {
    try {
      await this.start();
      for (let step = await this.#first!; !step.done; step = await this.#batches.next()) {
        for (const frame of step.value.frames) {
          signal?.throwIfAborted();
          [this.#position, this.#givenUntil] = [step.value.cursor, endOf(frame)];
          yield frame;
        }
      }
    } finally {
      await this.#batches.return();
    }
  }

  next(): Promise<IteratorResult<Frame, void>> {
    return this.#frames.next();
  }

  async return(): Promise<IteratorResult<Frame, void>> {
    const result = await this.#frames.return();
    await this.#batches.return(); // It may have been started, though no frame was asked for.
    return result;
  }

  async throw(error: unknown): Promise<never> {
    await this.return();
    throw error;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}
