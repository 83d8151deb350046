/** A client's bearer token: a fixed one, or the latest from a function that gives a fresh one. */

import { FramewellError, Unauthorized, Unavailable } from "./errors.ts";

export type TokenSource = string | (() => string | Promise<string>);
type Headers = Record<string, string>;

const isToken = (token: unknown): token is string =>
  typeof token === "string" && /^[!-~]+$/.test(token.trim());

/** Stops waiting when `signal` aborts. The work goes on, since others may be waiting for it. */
function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal!.reason as Error);
    signal?.addEventListener("abort", abort);
    if (signal?.aborted) abort();
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

export class Tokens {
  readonly #function: Exclude<TokenSource, string> | undefined;
  #held: Headers | undefined;
  #asking: Promise<Headers> | undefined;

  constructor(source: TokenSource | undefined) {
    if (typeof source === "function") this.#function = source;
    else if (!source) this.#held = {};
    else if (isToken(source)) this.#held = { authorization: `Bearer ${source.trim()}` };
    else if (typeof source === "string") {
      throw new TypeError("A token has no spaces, and only ASCII characters. Copy it again.");
    } else throw new TypeError("A token is a string, or a function that gives one.");
  }

  get isRenewable(): boolean {
    return this.#function !== undefined;
  }

  /** Those that carry the token. Requests that were `refused` with the same ones share one new token. */
  headers(signal?: AbortSignal, refused?: Headers): Headers | Promise<Headers> {
    if (this.#held && this.#held !== refused) return this.#held;
    this.#asking ??= this.#renew().finally(() => (this.#asking = undefined));
    return unlessAborted(this.#asking, signal);
  }

  async #renew(): Promise<Headers> {
    const ask = this.#function!;
    let token: unknown;
    try {
      token = await ask();
    } catch (cause) {
      if (cause instanceof FramewellError) throw cause;
      // A function that has never worked is more likely wrong than its issuer down, so it is not retried.
      throw new (this.#held ? Unavailable : Unauthorized)(`The token function failed (${String(cause)}).`, {
        cause,
      });
    }
    if (!isToken(token)) {
      throw new Unauthorized("The token function gave no token. It must return one line of ASCII text.");
    }
    return (this.#held = { authorization: `Bearer ${token.trim()}` });
  }
}
