import { platform } from "#platform";
import { WriteFailed, type FailedFrame } from "./errors.ts";
import { bytesOf, type FrameData, type WriteOptions } from "./frame.ts";
import { positive } from "./options.ts";
import { PackDelay } from "./pack-delay.ts";
import { Pack, place } from "./pack.ts";
import type { Bytes } from "./platform/platform.ts";
import type { FlowContext } from "./flow-context.ts";
import type { Time } from "./time.ts";
import { Sender } from "./write.ts";

const MAX_FRAMES_PER_PACK = 1000;

export interface WriterOptions {
  /** Small frames share an object of up to this many bytes. 8 MiB by default. */
  packSize?: number;
  /**
   * The longest that a frame waits for others, in milliseconds.
   * By default it is 250, or 2,000 on S3 while nobody follows the flow.
   */
  packDelay?: number;
  /** `write` waits while more than this many bytes are on their way. 64 MiB by default. */
  maxBuffered?: number;
  signal?: AbortSignal;
}

/** Writes frames in parallel batches, in bounded memory. They are durable once `flush` or `close` resolves. */
export class Writer {
  readonly #context: FlowContext;
  readonly #sender: Sender;
  readonly #packSize: number;
  readonly #packDelay: PackDelay;
  readonly #maxBuffered: number;
  readonly #signal: AbortSignal | undefined;
  readonly #sending = new Map<Pack, Promise<void>>();
  readonly #refused: FailedFrame[] = [];
  /** Buffers of sent packs, for reuse: page faults in a new buffer cost as much as sending it. */
  #freeBuffers: Bytes[] = [];
  #pack: Pack | undefined;
  #openedAt = 0;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #failure: { error: unknown } | undefined;
  #closed = false;

  /** @internal */
  constructor(context: FlowContext, options: WriterOptions) {
    this.#context = context;
    this.#sender = new Sender(context, (reply) => {
      this.#packDelay.note(reply);
      if (this.#pack) this.#setTimer();
    });
    this.#packSize = positive("packSize", options.packSize ?? 8 << 20);
    this.#packDelay = new PackDelay(options.packDelay ?? undefined);
    this.#maxBuffered = positive("maxBuffered", options.maxBuffered ?? 64 << 20);
    this.#signal = options.signal;
  }

  /** Take a frame. `data` is copied at once. Await the result, which holds you back when the store is slower. */
  async write(timestamp: Time, data: FrameData, options: WriteOptions = {}): Promise<void> {
    if (this.#closed) throw new TypeError("This writer is closed. Get another from flow.writer().");
    this.#throwIfFailed();
    const bytes = bytesOf(data);
    const frame = place(timestamp, options, this.#context.rate);
    if (this.#pack && !this.#pack.hasRoomFor(bytes.length)) this.#dispatch();
    const pack = (this.#pack ??= new Pack(this.#bufferFor(bytes.length)));
    pack.add(frame, bytes);
    if (!pack.hasRoomFor(bytes.length) || pack.rows.length >= MAX_FRAMES_PER_PACK) this.#dispatch();
    else if (this.#timer === undefined) {
      this.#openedAt = performance.now();
      this.#setTimer();
    }
    while (this.#isFull) await Promise.race(this.#sending.values());
  }

  /** Wait until every frame written so far is durable. */
  async flush(): Promise<void> {
    this.#dispatch();
    await Promise.all(this.#sending.values());
    this.#throwIfFailed();
  }

  async close(): Promise<void> {
    this.#closed = true;
    try {
      await this.flush();
    } finally {
      this.#freeBuffers = [];
    }
  }

  /** Throw any earlier failure, on every call, so that `close` cannot succeed after frames were lost. */
  #throwIfFailed(): void {
    this.#signal?.throwIfAborted();
    if (this.#failure) throw this.#failure.error;
    const [first, ...rest] = this.#refused;
    if (first) throw new WriteFailed([first, ...rest]);
  }

  /** Whether `write` must wait. One pack of any size may be in flight while the next is filled. */
  get #isFull(): boolean {
    if (this.#sending.size < 2) return false;
    let bytes = 0;
    for (const pack of this.#sending.keys()) bytes += pack.buffer.length;
    return bytes > this.#maxBuffered || this.#sending.size >= this.#context.store.concurrency;
  }

  #bufferFor(size: number): Bytes {
    const needed = Math.max(Pack.sizeFor(size), this.#packSize);
    for (let spare; (spare = this.#freeBuffers.pop());) {
      if (spare.length >= needed && spare.length <= needed * 1.25) return spare;
    }
    return platform.allocate(needed);
  }

  #setTimer(): void {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#dispatch(), this.#packDelay.left(this.#openedAt));
  }

  #dispatch(): void {
    clearTimeout(this.#timer);
    const pack = this.#pack;
    this.#pack = this.#timer = undefined;
    if (!pack) return;
    const sent = this.#sender.send(pack, this.#signal && AbortSignal.any([this.#signal])).then(
      (refused) => {
        this.#refused.push(...refused);
        this.#freeBuffers.push(pack.buffer);
      },
      (error: unknown) => void (this.#failure ??= { error }),
    );
    this.#sending.set(
      pack,
      sent.finally(() => this.#sending.delete(pack)),
    );
  }
}
