/** Bytes to and from signed URLs, and the choice between that and the service. */

import { platform } from "#platform";
import { combineCrcs, contentMd5 } from "./checksum.ts";
import {
  cacheControl,
  exchange,
  FIRST_CONTACT_RETRY_FOR,
  readInto,
  readText,
  sinkInto,
  type Connection,
  type Target,
} from "./connection.ts";
import {
  BadRequest,
  CorruptRead,
  DigestMismatch,
  StoreFull,
  StoreRefused,
  Unavailable,
  type FramewellError,
} from "./errors.ts";
import type { FrameDescription } from "./frame.ts";
import type { Abortable } from "./options.ts";
import { Semaphore, mapParallel } from "./parallel.ts";
import type { Reply, Request } from "./platform/platform.ts";
import { Backoff } from "./retry.ts";

export type Transfer = "auto" | "direct" | "proxy";

export const PART_SIZE = 8 << 20;
const MAX_PARTS = 10_000;
/** Milliseconds for which bytes go through the service, once this many tries of a request have had no reply. */
const [PROXY_FOR, UNANSWERED_TRIES] = [300_000, 3];
/** How S3 servers, and the service's /media route, refuse bytes that fail their checksum. */
const BAD_CHECKSUM = /BadDigest|InvalidDigest|XAmzContentChecksumMismatch|DigestMismatch/;
/** How they answer for an object that is missing, replaced or cut short. */
const DAMAGE_STATUSES: unknown[] = [404, 412, 416, 500];

interface Upload {
  id: string;
  object_id: string;
  /** The store ignores CRCs, so each part needs a Content-MD5 header. */
  md5?: boolean;
  parts: { offset: number; size: number; url: string; headers: Record<string, string> }[];
}

export interface UploadedObject {
  id: string;
  crc32c: number;
}

export class Store {
  readonly #slots: Semaphore;
  /** Whether the store has answered, for each HTTP method: a bucket's CORS rules often allow GET but not PUT. */
  readonly #answered = new Set<string>();
  readonly #proxyUntil = new Map<string, number>();

  constructor(
    private readonly connection: Connection,
    private readonly transfer: Transfer,
    readonly concurrency: number,
  ) {
    this.#slots = new Semaphore(concurrency);
  }

  /** Whether to use signed URLs. `offered` says that they lead to a bucket. */
  isDirect(method: "GET" | "PUT", offered: boolean): boolean {
    if (this.#mayFallBack && performance.now() < (this.#proxyUntil.get(method) ?? 0)) return false;
    return this.transfer === "direct" || (this.transfer === "auto" && offered);
  }

  #fallBack(method: string): void {
    this.#answered.delete(method);
    this.#proxyUntil.set(method, performance.now() + PROXY_FOR);
  }

  get #mayFallBack(): boolean {
    return this.transfer === "auto" || platform.isBrowser;
  }

  /**
   * What to do after the nth failure in a row of signed URLs: ask for new ones, since these may have
   * expired, or go through the service, which tells damage from a network fault, and may mend it from its
   * mirror. Else it throws.
   */
  nextStep(error: unknown, failures: number): "again" | "proxy" {
    if (error instanceof CorruptRead) return "proxy";
    if (!(error instanceof StoreRefused)) throw error;
    if (error.status !== undefined && failures < 3) return "again";
    if (this.#mayFallBack || DAMAGE_STATUSES.includes(error.status)) return "proxy";
    throw error.status === undefined ? new Unavailable(error.message, { cause: error.cause }) : error;
  }

  /** Run `direct` if `useDirect`, and `proxy` if not, or if signed URLs keep failing. */
  async directOrProxy<T>(useDirect: boolean, direct: () => Promise<T>, proxy: () => Promise<T>): Promise<T> {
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
  async download(
    first: FrameDescription,
    size: number,
    targets: Target[],
    { rereading, signal }: Abortable & { rereading: boolean },
  ): Promise<void> {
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
      if (first.url.startsWith(`${this.connection.url}/media/`))
        Object.assign(headers, cacheControl(rereading));
      const sink = sinkInto(length, shifted);
      return this.#send({ method: "GET", url: first.url, headers, signal, sink }, (reply) => {
        // A store answers a range that runs past an object's end with the bytes that there are.
        if (Number(/\/(\d+)$/.exec(reply.header("content-range") ?? "")?.[1]) < from + length) {
          reply.close();
          throw new StoreRefused(`Object ${first.object_id} has been cut short.`, { status: 416 });
        }
        return readInto(reply, sink);
      });
    });
  }

  /** Store an object of the flow at `path`. It is not yet on any timeline. */
  async upload(
    path: string,
    body: Uint8Array,
    crcOf: (from: number, to: number) => number,
    signal?: AbortSignal,
    query?: { proxy: "true" },
  ): Promise<UploadedObject> {
    const partSize = Math.max(PART_SIZE, Math.ceil(body.length / MAX_PARTS));
    const crcs: number[] = [];
    let crc32c = 0;
    for (let at = 0; at < body.length || !crcs.length; at += partSize) {
      const end = Math.min(at + partSize, body.length);
      crcs.push(crcOf(at, end));
      crc32c = combineCrcs(crc32c, crcs.at(-1)!, end - at);
    }
    const post = <T>(route: string, json: object): Promise<T> =>
      this.connection.json<T>({ method: "POST", path: `${path}/${route}`, query, json, signal });
    const sizes = { size: body.length, part_size: partSize };
    const upload = await post<Upload>("uploads", { ...sizes, crc32c: crcs }).catch((error: unknown) => {
      // A service of release 0.1 refuses the field, and checks no upload.
      if (error instanceof BadRequest && /unknown field `crc32c`/.test(error.message))
        return post<Upload>("uploads", sizes);
      throw error;
    });
    const etags = await mapParallel(upload.parts, this.concurrency, signal, (part, signal) => {
      const bytes = body.subarray(part.offset, part.offset + part.size);
      const headers = upload.md5 ? { ...part.headers, "content-md5": contentMd5(bytes) } : part.headers;
      const request = { method: "PUT", url: part.url, headers, body: bytes, signal };
      return this.#send(request, async (reply) => (await readText(reply), reply.header("etag")));
    });
    if (etags.length > 1) {
      if (etags.includes(undefined)) {
        this.#fallBack("PUT");
        throw new StoreRefused("The store hides its ETag header. Expose it in the bucket's CORS rules.");
      }
      await post(`uploads/${encodeURIComponent(upload.id)}/complete`, { etags }).catch(
        (error: FramewellError) => {
          // An ETag was altered on its way from the store. Only a new upload gives new ones.
          throw error.type === "WrongParts" ? new StoreRefused(error.message, error) : error;
        },
      );
    }
    return { id: upload.object_id, crc32c };
  }

  async #send<T>(request: Omit<Request, "timeout">, consume: (reply: Reply) => Promise<T>): Promise<T> {
    const { method, url, signal } = request;
    const { timeout, retryFor } = this.connection;
    // A browser reports a CORS refusal as a network fault, so a store that has never answered gets one try.
    const neverAnswered = this.#mayFallBack && !this.#answered.has(method);
    const limit =
      neverAnswered && method === "GET" ? Math.min(timeout, 5 * FIRST_CONTACT_RETRY_FOR) : timeout;
    let unanswered = 0;
    const attempt = async (): Promise<T> => {
      const reply = await exchange({ ...request, timeout: limit }).catch((error: unknown) => {
        const isLost = this.#mayFallBack && (neverAnswered || ++unanswered >= UNANSWERED_TRIES);
        if (!(isLost && error instanceof Unavailable)) throw error;
        this.#fallBack(method);
        throw new StoreRefused(error.message, { cause: error });
      });
      const { status } = reply;
      this.#answered.add(method);
      this.#proxyUntil.delete(method);
      // A PUT is conditional on the object being new, so 412 means that an earlier try stored it.
      if (status < 300 || (status === 412 && method === "PUT")) return consume(reply);
      const text = await readText(reply);
      const reason = /<Code>(\w+)</.exec(text)?.[1] ?? text.slice(0, 200);
      const message = `The store at ${new URL(url).origin} answered ${status} ${reason}`;
      if (status === 507) throw new StoreFull(message, { status });
      if (status === 400 && BAD_CHECKSUM.test(text)) throw new DigestMismatch(message, { status });
      const temporary = status >= 500 || [408, 409, 429].includes(status);
      throw new (temporary && !text.includes('"Damaged"') ? Unavailable : StoreRefused)(message, { status });
    };
    try {
      return await this.#slots.run(
        () => new Backoff(neverAnswered ? 0 : retryFor, signal).run(attempt),
        signal,
      );
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      throw new StoreRefused(error.message, { cause: error });
    }
  }
}
