/** What differs between Node and browsers. package.json's `#platform` picks the implementation. */

export type Bytes = Uint8Array<ArrayBuffer>;

/** Where a body of a known size goes. `piece` is valid only during the call. */
export interface Sink {
  size: number;
  write(piece: Uint8Array, offset: number): void;
}

export interface Request {
  method: string;
  url: string;
  headers: Record<string, string>;
  body?: Uint8Array;
  signal?: AbortSignal;
  /** Milliseconds without progress after which the request fails. */
  timeout: number;
  /** The reply is a stream, which may stay open for as long as the caller likes. */
  longLived?: boolean;
  /** For a GET: the platform may write a successful reply's body here, and then sets `Reply.inSink`. */
  sink?: Sink;
}

export interface Reply {
  status: number;
  inSink?: boolean;
  header(name: string): string | undefined;
  /** The next piece of the body, or undefined at its end. Rejects if the body was cut short. */
  read(): Promise<Uint8Array | undefined>;
  /** Drop whatever is unread. */
  close(): void;
}

export interface Platform {
  /** In a browser, a store is out of reach unless its CORS rules admit the page. */
  isBrowser: boolean;
  send(request: Request): Promise<Reply>;
  /** Uninitialised memory: the caller must overwrite all of it. */
  allocate(size: number): Bytes;
  /** Take a new buffer's page faults ahead of time. This may overwrite its contents. */
  prefault(data: Uint8Array): Promise<void>;
  crc32c(data: Uint8Array): number;
  md5(data: Uint8Array): Uint8Array;
}
