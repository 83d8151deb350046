import { crc32c } from "@node-rs/crc32";
import { createHash } from "node:crypto";
import { open } from "node:fs/promises";
import { Semaphore } from "../parallel.ts";
import { download } from "./download.ts";
import type { Platform, Reply, Request } from "./platform.ts";
import { proxyFor } from "./proxy.ts";
import { MAX_CONNECTIONS, send as sendByUndici } from "./request.ts";

const downloadSlots = new Map<string, Semaphore>();
const DOWNLOADED: Reply = {
  status: 206,
  inSink: true,
  header: () => undefined,
  read: () => Promise.resolve(undefined),
  close: () => undefined,
};

async function send(request: Request): Promise<Reply> {
  const { sink, signal } = request;
  const url = new URL(request.url);
  const proxy = proxyFor(url);
  if (sink && !proxy) {
    const slots = downloadSlots.get(url.origin) ?? new Semaphore(MAX_CONNECTIONS);
    downloadSlots.set(url.origin, slots);
    if (await slots.run(() => download(url, request, sink), signal)) return DOWNLOADED;
  }
  return sendByUndici(url, request, proxy);
}

/** Page faults in new memory cost more than the download. Reading /dev/zero into it takes them on another thread. */
async function prefault(data: Uint8Array): Promise<void> {
  if (process.platform !== "linux") return;
  const zeros = await open("/dev/zero").catch(() => undefined);
  try {
    await zeros?.read(data, 0, data.length);
  } finally {
    await zeros?.close();
  }
}

export const platform: Platform = {
  isBrowser: false,
  send,
  allocate: (size) => new Uint8Array(Buffer.allocUnsafeSlow(size).buffer),
  prefault,
  crc32c: (data) => (data.length ? crc32c(data) : 0),
  md5: (data) => createHash("md5").update(data).digest(),
};
