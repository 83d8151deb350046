/**
 * Ranged GETs of media, on sockets that all read into one buffer. undici allocates memory for every
 * 64 KB that arrives and copies it once more, which costs the `js-read` benchmark rows a third:
 * 428 against 639 MB/s for 100 KB frames, and 436 against 640 MB/s for 50 MB frames.
 * Only a successful reply of the expected length is handled here. Everything else is left to undici.
 */

import net from "node:net";
import tls from "node:tls";
import type { Request, Sink } from "./platform.ts";
import { CONNECT_TIMEOUT, PROBE_AFTER } from "./request.ts";

const LONGEST_HEAD = 64 << 10;
/** Milliseconds. Servers usually close an idle connection after 5 s, which would fail a request just sent. */
const KEEP_ALIVE = 4000;

/** Sockets can share it, because each read is copied out before the next begins. */
const received = Buffer.allocUnsafeSlow(512 << 10);
const idle = new Map<net.Socket, string>();

function connect(url: URL): net.Socket {
  const [secure, host] = [url.protocol === "https:", url.hostname.replace(/^\[|\]$/g, "")];
  const callback = (size: number): boolean => {
    if (!socket.emit("received", received.subarray(0, size))) socket.destroy();
    return true;
  };
  const options = {
    host,
    port: Number(url.port || (secure ? 443 : 80)),
    onread: { buffer: received, callback },
  };
  const socket: net.Socket = secure
    ? tls.connect({ ...options, servername: net.isIP(host) ? undefined : host })
    : net.connect(options);
  for (const event of ["end", "error", "timeout"]) socket.on(event, () => socket.destroy());
  const unanswered = setTimeout(() => socket.destroy(new Error("no connection in time")), CONNECT_TIMEOUT);
  for (const event of ["connect", "close"]) socket.once(event, () => clearTimeout(unanswered));
  socket.once("connect", () => socket.setKeepAlive(true, PROBE_AFTER));
  return socket.setNoDelay().on("close", () => idle.delete(socket));
}

function hasBodyOf(size: number, head: string): boolean {
  const length = /^content-length: *(\d+) *$/im.exec(head)?.[1];
  return /^HTTP\/1\.1 20[06]\b/.test(head) && Number(length) === size && !/^transfer-encoding:/im.test(head);
}

/** Write the reply's body to `sink`. False means that the reply was of another kind, and nothing was written. */
export async function download(
  url: URL,
  { headers, signal, timeout }: Request,
  sink: Sink,
): Promise<boolean> {
  const fields = Object.entries({ host: url.host, ...headers }).map((field) => field.join(": "));
  if (fields.some((field) => /[^ -~]/.test(field))) return false;
  signal?.throwIfAborted();
  const socket =
    [...idle].findLast(([socket, origin]) => origin === url.origin && socket.writable)?.[0] ?? connect(url);
  idle.delete(socket);

  let head = "";
  let filled: number | undefined;
  let finish!: (outcome: boolean | Error) => void;
  const onReceived = (bytes: Buffer): void => {
    if (filled === undefined) {
      const before = head.length;
      const headEnd = (head += bytes.toString("latin1", 0, LONGEST_HEAD - before)).indexOf("\r\n\r\n");
      if (headEnd < 0) return head.length < LONGEST_HEAD ? undefined : finish(false);
      [head, bytes, filled] = [head.slice(0, headEnd), bytes.subarray(headEnd + 4 - before), 0];
      if (!hasBodyOf(sink.size, head)) return finish(false);
    }
    if (filled + bytes.length > sink.size) return finish(new Error("the reply is longer than it says"));
    sink.write(bytes, filled);
    if ((filled += bytes.length) === sink.size) finish(true);
  };
  const onTimeout = (): void => finish(new Error(`no progress for ${timeout} ms`));
  const onClose = (): void => finish(socket.errored ?? new Error("the connection closed"));

  return new Promise((resolve, reject) => {
    finish = (outcome) => {
      socket.off("received", onReceived).off("timeout", onTimeout).off("close", onClose);
      signal?.removeEventListener("abort", onClose);
      if (outcome !== true || /^connection:.*\bclose\b/im.test(head)) socket.destroy();
      else idle.set(socket.setTimeout(KEEP_ALIVE).unref(), url.origin);
      if (outcome instanceof Error) reject(outcome);
      else resolve(outcome);
    };
    socket.on("received", onReceived).on("timeout", onTimeout).on("close", onClose);
    signal?.addEventListener("abort", onClose);
    socket.setTimeout(timeout).ref();
    socket.write([`GET ${url.pathname}${url.search} HTTP/1.1`, ...fields, "", ""].join("\r\n"));
  });
}
