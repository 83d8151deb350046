/** HTTP in Node, through undici. */

import { Agent, Pool, ProxyAgent, type Dispatcher } from "undici";
import type { Reply, Request } from "./platform.ts";

/** To one origin. Further requests wait for a connection, and that wait is not part of their timeout. */
export const MAX_CONNECTIONS = 64;
/** Milliseconds: long enough for two lost SYNs and a TLS handshake. */
export const CONNECT_TIMEOUT = 5000;
/** Milliseconds of quiet after which the system asks whether the other host is there, for 10 s more. */
export const PROBE_AFTER = 5000;
const TUNNEL_TIMEOUT = 10_000;
const READ_AHEAD = 256 << 10;
const WRITE_SLICE = 1 << 20;

const dispatchers = new Map<string, Dispatcher>();

/** Streams have a pool of their own, with no cap: 64 followers would otherwise block every other request. */
function dispatcherFor(proxy: string | undefined, longLived = false): Dispatcher {
  const key = `${longLived} ${proxy}`;
  if (!dispatchers.has(key)) {
    // undici's own timeouts are off, since they cannot tell a slow upload from a stalled one.
    const limits = { connections: longLived ? null : MAX_CONNECTIONS, headersTimeout: 0, bodyTimeout: 0 };
    const factory = (origin: string | URL, options: object): Pool =>
      new Pool(origin, { ...options, ...limits });
    const clientFactory = (origin: URL, options: object): Pool =>
      new Pool(origin, { ...options, headersTimeout: TUNNEL_TIMEOUT });
    dispatchers.set(
      key,
      proxy
        ? new ProxyAgent({ uri: proxy, proxyTunnel: false, factory, clientFactory })
        : new Agent({ factory, connect: { timeout: CONNECT_TIMEOUT, keepAliveInitialDelay: PROBE_AFTER } }),
    );
  }
  return dispatchers.get(key)!;
}

/**
 * This uses `dispatch`, since undici's `request` ignores an abort while it waits for a connection, and
 * drops the unread part of a body that is cut, which a resumed read needs.
 */
export async function send(url: URL, request: Request, proxy: string | undefined): Promise<Reply> {
  const { method, body, signal, timeout } = request;
  const unread: Uint8Array[] = [];
  const headers = new Map<string, string>();
  let [status, unreadSize, complete] = [0, 0, false];
  let failure: Error | undefined;
  let stall: NodeJS.Timeout | undefined;
  let wakeReader: (() => void) | undefined;
  let resumeBody: (() => void) | undefined;
  let disconnect: ((error: Error) => void) | undefined;

  function finish(error?: Error): void {
    if (complete || failure) return;
    [complete, failure] = [!error, error];
    clearTimeout(stall);
    signal?.removeEventListener("abort", close);
    if (error) disconnect?.(error);
    wakeReader?.();
  }
  const close = (): void => finish(new Error("aborted"));

  function progressed(): void {
    stall?.refresh();
    wakeReader?.();
  }

  async function waitForMore(): Promise<void> {
    if (failure) throw failure;
    stall?.refresh();
    await new Promise<void>((wake) => {
      wakeReader = wake;
      resumeBody?.();
    });
    wakeReader = undefined;
  }

  /** Each slice that the socket takes counts as progress, so a slow upload does not time out. */
  function* slices(bytes: Uint8Array): Generator<Uint8Array> {
    for (let at = 0; at < bytes.length; at += WRITE_SLICE) {
      stall?.refresh();
      yield bytes.subarray(at, at + WRITE_SLICE);
    }
  }

  signal?.throwIfAborted();
  signal?.addEventListener("abort", close);
  const options = {
    origin: url.origin,
    path: url.pathname + url.search,
    method,
    headers: { ...request.headers, ...(body && { "content-length": String(body.length) }) },
    body: body && body.length > WRITE_SLICE ? slices(body) : body,
  };
  dispatcherFor(proxy, request.longLived).dispatch(options as Dispatcher.DispatchOptions, {
    onConnect(abort) {
      if (failure) return abort(failure);
      disconnect = abort;
      // With no reader waiting, it is the caller that is slow, and not the server.
      const onStall = (): void => wakeReader && finish(new Error(`no progress for ${timeout} ms`));
      stall ??= setTimeout(onStall, timeout).unref();
    },
    onHeaders(code, fields, resume) {
      if (code < 200) return true;
      for (let at = 0; at < fields.length; at += 2) {
        const [name, value] = [String(fields[at]).toLowerCase(), String(fields[at + 1])];
        headers.set(name, headers.has(name) ? `${headers.get(name)}, ${value}` : value);
      }
      [status, resumeBody] = [code, resume];
      progressed();
      return true;
    },
    onData(piece) {
      unread.push(piece);
      progressed();
      return (unreadSize += piece.length) <= READ_AHEAD;
    },
    onComplete: () => finish(),
    onError: finish,
  });

  while (!status) await waitForMore();
  return {
    status,
    header: (name) => headers.get(name),
    async read() {
      while (!unread.length && !complete) await waitForMore();
      const piece = unread.shift();
      unreadSize -= piece?.length ?? 0;
      return piece;
    },
    close,
  };
}
