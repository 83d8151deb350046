/** Requests to the service: the token, errors, retries and paging. */

import { platform } from "#platform";
import { digestAllows, formatDigest, urlDigest } from "./checksum.ts";
import { errorFor, FramewellError, Unauthorized, Unavailable, type ErrorBody } from "./errors.ts";
import type { Reply, Request, Sink } from "./platform/platform.ts";
import { Backoff, retryAfter } from "./retry.ts";
import { Tokens, type TokenSource } from "./tokens.ts";

/** Milliseconds for which to retry a URL that has never answered: it is more likely wrong than down. */
export const FIRST_CONTACT_RETRY_FOR = 1000;

export interface Call {
  method?: string;
  path: string;
  query?: Record<string, string | undefined>;
  headers?: Record<string, string>;
  json?: unknown;
  /** The CRC is computed once, so that no retry can vouch for bytes that have changed since. */
  body?: { data: Uint8Array; crc32c: number };
  signal?: AbortSignal;
  longLived?: boolean;
}

/**
 * `no-cache` makes the service drop its cached copy of an object. A browser adds it to every request
 * that bypasses its own cache, unless the header is set, so an ordinary read there says `no-store`.
 */
export function cacheControl(rereading: boolean): Record<string, string> {
  if (rereading) return { "cache-control": "no-cache" };
  return platform.isBrowser ? { "cache-control": "no-store" } : {};
}

/** Send a request. Every fault of the network, now or in the body, becomes `Unavailable`. */
export async function exchange(request: Request): Promise<Reply> {
  const unavailable = (cause: unknown): never => {
    request.signal?.throwIfAborted();
    const { message, code } = cause as Error & { code?: string };
    // The message names only the origin, since the rest of a signed URL is a secret.
    throw new Unavailable(
      `No answer from ${new URL(request.url).origin} (${message || code}). Check the URL, and that it is running` +
        (platform.isBrowser ? " and allows this page's origin (CORS)." : "."),
      { cause },
    );
  };
  request.signal?.throwIfAborted();
  const reply = await platform.send(request).catch(unavailable);
  return { ...reply, read: () => reply.read().catch(unavailable) };
}

export async function readText(reply: Reply): Promise<string> {
  const decoder = new TextDecoder();
  let text = "";
  for (let chunk; (chunk = await reply.read());) text += decoder.decode(chunk, { stream: true });
  return text + decoder.decode();
}

/** A buffer that receives a reply's body from offset `at` on. */
export interface Target {
  at: number;
  data: Uint8Array;
  /** Whether it is newly allocated, so that writing to it causes page faults. */
  fresh?: boolean;
}

/** A sink that copies each part of a body of `size` bytes to the targets that want it. */
export function sinkInto(size: number, targets: Target[]): Sink {
  return {
    size,
    write(piece, offset) {
      for (const { at, data } of targets) {
        const [from, to] = [Math.max(at, offset), Math.min(at + data.length, offset + piece.length, size)];
        if (from < to) data.set(piece.subarray(from - offset, to - offset), from - at);
      }
    },
  };
}

export async function readInto(reply: Reply, sink: Sink): Promise<void> {
  if (reply.inSink) return;
  let filled = 0;
  for (let piece; filled <= sink.size && (piece = await reply.read()); filled += piece.length)
    sink.write(piece, filled);
  if (filled !== sink.size) {
    reply.close();
    throw new Unavailable(`A reply did not have the ${sink.size} bytes that were expected.`);
  }
}

export async function readJson<T>(reply: Reply): Promise<T> {
  const text = await readText(reply);
  if (
    text &&
    !digestAllows(reply.header("content-digest"), () => platform.crc32c(new TextEncoder().encode(text)))
  ) {
    throw new Unavailable("The service's reply failed its checksum. Check the network on the way to it.");
  }
  try {
    return (text ? JSON.parse(text) : undefined) as T;
  } catch (cause) {
    const summary = `The reply (${reply.status}) is not JSON. Check that the URL is Framewell's.`;
    throw Object.assign(errorFor(reply.status, { summary }), { cause });
  }
}

export class Connection {
  readonly #tokens: Tokens;
  #answered = false;

  constructor(
    readonly url: string,
    token: TokenSource | undefined,
    readonly timeout: number,
    readonly retryFor: number,
  ) {
    this.#tokens = new Tokens(token);
  }

  backoff(signal?: AbortSignal): Backoff {
    const retryFor = this.#answered ? this.retryFor : Math.min(this.retryFor, FIRST_CONTACT_RETRY_FOR);
    return new Backoff(retryFor, signal);
  }

  /** Send a request, with no retry but for a fresh token. The caller must read the reply to its end, or close it. */
  async open({
    method = "GET",
    path,
    query = {},
    json,
    body,
    signal,
    longLived,
    ...call
  }: Call): Promise<Reply> {
    const given = Object.entries(query).filter((pair): pair is [string, string] => pair[1] !== undefined);
    const url = this.url + path + (given.length ? `?${new URLSearchParams(given).toString()}` : "");
    const { origin, pathname, search } = new URL(url);
    const headers = { ...call.headers };
    headers["url-digest"] = urlDigest(method, (origin + pathname + search).slice(this.url.length));
    if (json !== undefined) {
      headers["content-type"] = "application/json";
      const data = new TextEncoder().encode(JSON.stringify(json));
      body = { data, crc32c: platform.crc32c(data) };
    }
    if (body) headers["content-digest"] = formatDigest(body.crc32c);
    const request = { method, url, body: body?.data, signal, longLived, timeout: this.timeout };
    const token = await this.#tokens.headers(signal);
    try {
      return await this.#send({ ...request, headers: { ...headers, ...token } });
    } catch (error) {
      if (!(error instanceof Unauthorized && this.#tokens.isRenewable)) throw error;
    }
    // The service checks a token before it does anything, so any request can be sent again.
    const fresh = await this.#tokens.headers(signal, token);
    return this.#send({ ...request, headers: { ...headers, ...fresh } });
  }

  async #send(request: Request): Promise<Reply> {
    const reply = await exchange(request);
    this.#answered = true;
    if (reply.status < 300) return reply;
    if (reply.status < 400) {
      reply.close();
      throw new FramewellError(`The URL redirects to ${reply.header("location")}. Use that address instead.`);
    }
    const error = errorFor(reply.status, (await readJson<ErrorBody | undefined>(reply)) ?? {});
    retryAfter.set(error, (Number(reply.header("retry-after")) || 0) * 1000);
    throw error;
  }

  json<T>(call: Call): Promise<T> {
    return this.backoff(call.signal).run(async () => readJson<T>(await this.open(call)));
  }

  /** The pages of a list. Only the query of a next link is used, so the token never goes elsewhere. */
  async *pages<T>(call: Call): AsyncGenerator<T[], void> {
    for (let query = call.query; ;) {
      const { items, link } = await this.backoff(call.signal).run(async () => {
        const reply = await this.open({ ...call, query });
        return { items: await readJson<T[]>(reply), link: reply.header("link") };
      });
      yield items;
      const next = /<([^>]*)>\s*;\s*rel="?next/.exec(link ?? "")?.[1];
      if (!next) return;
      query = { ...call.query, ...Object.fromEntries(new URL(next, this.url).searchParams) };
    }
  }
}
