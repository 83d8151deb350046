/** Bytes to and from signed URLs, and the choice between that and the service. */

import { platform } from "#platform";
import {
  exchange,
  FIRST_CONTACT_PATIENCE,
  readInto,
  readText,
  sinkInto,
  type Connection,
  type Target,
} from "./connection.ts";
import { StoreFull, StoreRefused, Unavailable } from "./errors.ts";
import type { Description } from "./frame.ts";
import { Semaphore, mapParallel } from "./parallel.ts";
import type { Reply, Request } from "./platform/platform.ts";
import { Backoff } from "./retry.ts";

export type Transfer = "auto" | "direct" | "proxy";

export const PART_SIZE = 8 << 20;
const MOST_PARTS = 10_000;

interface Upload {
  id: string;
  object_id: string;
  parts: { offset: number; size: number; url: string; headers: Record<string, string> }[];
}

export class Store {
  readonly #slots: Semaphore;
  /** Kept apart, since a bucket's CORS rules often allow reads alone. */
  readonly #reach = new Map<string, boolean>();

  constructor(
    private readonly connection: Connection,
    private readonly transfer: Transfer,
    readonly concurrency: number,
  ) {
    this.#slots = new Semaphore(concurrency);
  }

  /** Whether to use signed URLs. `offered` says that they lead to the store itself. */
  isDirect(method: "GET" | "PUT", offered: boolean): boolean {
    if (this.#mayFallBack && this.#reach.get(method) === false) return false;
    return this.transfer === "direct" || (this.transfer === "auto" && offered);
  }

  get #mayFallBack(): boolean {
    return this.transfer === "auto" || platform.needsCors;
  }

  /**
   * What to do after the nth failure in a row of signed URLs: ask for new ones, since these may have
   * expired, or go through the service, which also tells damage from a network fault. Else it throws.
   */
  nextStep(error: unknown, failures: number): "again" | "proxy" {
    if (!(error instanceof StoreRefused)) throw error;
    if (error.status !== undefined && failures < 2) return "again";
    if (this.#mayFallBack || error.status === 404 || error.status === 412) return "proxy";
    throw error.status === undefined ? new Unavailable(error.message, { cause: error.cause }) : error;
  }

  async either<T>(useDirect: boolean, direct: () => Promise<T>, proxy: () => Promise<T>): Promise<T> {
    for (let failures = 1; useDirect; failures++) {
      try {
        return await direct();
      } catch (error) {
        if (this.nextStep(error, failures) === "proxy") break;
      }
    }
    return proxy();
  }

  /** Fetch `size` bytes from where `first` begins into `targets`, as parallel ranges if they are many. */
  async download(first: Description, size: number, targets: Target[], signal?: AbortSignal): Promise<void> {
    const starts = Array.from({ length: Math.ceil(size / PART_SIZE) }, (_, index) => index * PART_SIZE);
    await mapParallel(starts, this.concurrency, signal, async (start, signal) => {
      const length = Math.min(size - start, PART_SIZE);
      const shifted = targets.map((target) => ({ ...target, at: target.at - start }));
      for (const { at, data, fresh } of shifted) {
        if (fresh && data.length > PART_SIZE)
          await platform.prefault(data.subarray(Math.max(-at, 0), Math.max(length - at, 0)));
      }
      const from = first.offset + start;
      const headers: Record<string, string> = { range: `bytes=${from}-${from + length - 1}` };
      if (first.etag) headers["if-match"] = `"${first.etag}"`;
      const sink = sinkInto(length, shifted);
      return this.#send({ method: "GET", url: first.url, headers, signal, sink }, (reply) =>
        readInto(reply, sink),
      );
    });
  }

  /** Store an object of the flow at `path`, and give its id. It is not yet on any timeline. */
  async upload(path: string, body: Uint8Array, signal?: AbortSignal): Promise<string> {
    const json = { size: body.length, part_size: Math.max(PART_SIZE, Math.ceil(body.length / MOST_PARTS)) };
    const upload = await this.connection.json<Upload>({
      method: "POST",
      path: `${path}/uploads`,
      json,
      signal,
    });
    const etags = await mapParallel(upload.parts, this.concurrency, signal, (part, signal) => {
      const { url, headers, offset, size } = part;
      const request = { method: "PUT", url, headers, body: body.subarray(offset, offset + size), signal };
      return this.#send(request, async (reply) => (await readText(reply), reply.header("etag")));
    });
    if (etags.length > 1) {
      if (etags.includes(undefined)) {
        this.#reach.set("PUT", false);
        throw new StoreRefused("The store hides its ETag header. Expose it in the bucket's CORS rules.");
      }
      const complete = `${path}/uploads/${encodeURIComponent(upload.id)}/complete`;
      await this.connection.json({ method: "POST", path: complete, json: { etags }, signal });
    }
    return upload.object_id;
  }

  async #send<T>(request: Omit<Request, "timeout">, consume: (reply: Reply) => Promise<T>): Promise<T> {
    const { method, url, signal } = request;
    const { timeout, retryFor } = this.connection;
    // A browser reports a CORS refusal as a network fault, so a store that has never answered gets one try.
    const untried = this.#mayFallBack && !this.#reach.get(method);
    const limit = untried && method === "GET" ? Math.min(timeout, 5 * FIRST_CONTACT_PATIENCE) : timeout;
    const attempt = async (): Promise<T> => {
      const reply = await exchange({ ...request, timeout: limit });
      const { status } = reply;
      this.#reach.set(method, true);
      // On a PUT, 412 means that an earlier try arrived.
      if (status < 300 || (status === 412 && method === "PUT")) return consume(reply);
      const text = await readText(reply);
      const reason = /<Code>(\w+)</.exec(text)?.[1] ?? text.slice(0, 200);
      const message = `The store at ${new URL(url).origin} answered ${status} ${reason}`;
      if (status === 507) throw new StoreFull(message, { status });
      const passing = status >= 500 || [408, 409, 429].includes(status);
      throw new (passing && !text.includes('"Damaged"') ? Unavailable : StoreRefused)(message, { status });
    };
    try {
      return await this.#slots.run(() => new Backoff(untried ? 0 : retryFor, signal).run(attempt), signal);
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      if (!this.#reach.get(method)) this.#reach.set(method, false);
      throw new StoreRefused(error.message, { cause: error });
    }
  }
}
