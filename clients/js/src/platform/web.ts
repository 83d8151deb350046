import { md5 } from "@noble/hashes/legacy.js";
import { crc32c } from "./crc32c.ts";
import type { Bytes, Platform, Reply, Request } from "./platform.ts";

/** fetch reports no upload progress, so a body gets as long as it would take at this many bytes a ms. */
const SLOWEST_UPLOAD = 20;

async function send({ method, url, headers, body, signal, timeout }: Request): Promise<Reply> {
  const stop = new AbortController();
  async function within<T>(ms: number, work: Promise<T>): Promise<T> {
    const timer = setTimeout(() => stop.abort(new Error(`no progress for ${timeout} ms`)), ms);
    try {
      return await work;
    } finally {
      clearTimeout(timer);
    }
  }
  const response = await within(
    timeout + (body?.length ?? 0) / SLOWEST_UPLOAD,
    fetch(url, {
      method,
      headers,
      // Chromium sends a Blob many times faster than the same bytes in an array.
      body: body && new Blob([body as Bytes]),
      signal: signal ? AbortSignal.any([signal, stop.signal]) : stop.signal,
      // The HTTP cache makes requests for one URL take turns, even for different ranges.
      cache: "no-store",
    }),
  );
  const reader = response.body?.getReader();
  return {
    status: response.status,
    header: (name) => response.headers.get(name) ?? undefined,
    read: async () => reader && (await within(timeout, reader.read())).value,
    close: () => stop.abort(),
  };
}

export const platform: Platform = {
  isBrowser: true,
  send,
  allocate: (size) => new Uint8Array(size),
  prefault: () => Promise.resolve(),
  crc32c,
  md5,
};
