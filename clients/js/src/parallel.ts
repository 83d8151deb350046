/** Runs at most `free` tasks at once, started in the order given. */
export class Semaphore {
  readonly #waiting = new Set<() => void>();

  constructor(private free: number) {}

  async run<T>(task: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    if (this.free > 0) this.free--;
    else await this.#turn(signal);
    try {
      return await task();
    } finally {
      const [next] = this.#waiting;
      if (next) next();
      else this.free++;
    }
  }

  #turn(signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      const stopWaiting = (): void => {
        this.#waiting.delete(stopWaiting);
        signal?.removeEventListener("abort", stopWaiting);
        if (signal?.aborted) reject(signal.reason as Error);
        else resolve();
      };
      this.#waiting.add(stopWaiting);
      signal?.addEventListener("abort", stopWaiting);
    });
  }
}

/** Like Promise.all over `limit` workers, but the first failure stops the rest, and waits for them. */
export async function mapParallel<T, R>(
  items: readonly T[],
  limit: number,
  signal: AbortSignal | undefined,
  task: (item: T, signal: AbortSignal) => Promise<R>,
): Promise<R[]> {
  const results = new Array<R>(items.length);
  const queue = items.entries();
  const stop = new AbortController();
  await Promise.all(
    Array.from({ length: Math.min(limit, items.length) }, async () => {
      const own = AbortSignal.any(signal ? [signal, stop.signal] : [stop.signal]);
      try {
        for (const [index, item] of queue) {
          own.throwIfAborted();
          results[index] = await task(item, own);
        }
      } catch (error) {
        stop.abort(error);
      }
    }),
  );
  stop.signal.throwIfAborted();
  return results;
}
