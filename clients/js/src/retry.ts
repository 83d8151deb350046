import { CorruptRead, DigestMismatch, Unavailable } from "./errors.ts";

const FIRST_DELAY = 50;
const LONGEST_DELAY = 2000;
/** Tries in all, for a request that fails its checksum and for a frame that fails its CRC. */
const [MAX_SENDS, MAX_READS] = [8, 3];

/** The service's Retry-After, in milliseconds, for the errors that came with one. */
export const retryAfter = new WeakMap<Error, number>();

export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finish = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const timer = setTimeout(finish, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", finish);
  });
}

/**
 * Decides whether to try again. An outage is waited out, with jitter, for `retryFor` milliseconds from
 * the first failure in a row. A transfer that fails its checksum is repeated at once, a few times.
 */
export class Backoff {
  #failures = 0;
  #since = 0;
  #refusedSends = 0;
  #corruptReads = 0;

  constructor(
    private readonly retryFor: number,
    private readonly signal?: AbortSignal,
  ) {}

  /** Whether the next try repeats a read that failed its CRC, and so must not come from a cache. */
  get rereading(): boolean {
    return this.#corruptReads > 0;
  }

  progressed(): void {
    this.#failures = this.#refusedSends = this.#corruptReads = 0;
  }

  /** Wait for the next try, or throw `error` if there is to be none. */
  async after(error: unknown): Promise<void> {
    this.signal?.throwIfAborted();
    if (error instanceof DigestMismatch && ++this.#refusedSends < MAX_SENDS) return;
    if (error instanceof CorruptRead && ++this.#corruptReads < MAX_READS) return;
    if (!(error instanceof Unavailable)) throw error;
    if (this.#failures === 0) this.#since = performance.now();
    const left = this.#since + this.retryFor - performance.now();
    if (left <= 0) throw error;
    const delay = Math.min(FIRST_DELAY * 2 ** this.#failures++, LONGEST_DELAY) * (0.5 + Math.random() / 2);
    await sleep(Math.min(delay + (retryAfter.get(error) ?? 0), left), this.signal);
    this.signal?.throwIfAborted();
  }

  async run<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        await this.after(error);
      }
    }
  }
}
