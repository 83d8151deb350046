import { Connection } from "./connection.ts";
import { FlowNotFound } from "./errors.ts";
import { Flow } from "./flow.ts";
import { newUuid } from "./ids.ts";
import type { FlowMetadata } from "./metadata.ts";
import { positive, type Abortable } from "./options.ts";
import { mapParallel } from "./parallel.ts";
import { Store, type Transfer } from "./store.ts";
import { formatTimerange, type Range } from "./time.ts";
import type { TokenSource } from "./tokens.ts";

export interface ClientOptions {
  /** A bearer token, or a function that gives a fresh one: at the first request, and whenever it is refused. */
  token?: TokenSource;
  /** Whether bytes go straight to the store, or through the service. "auto" goes straight to S3 if it can. */
  transfer?: Transfer;
  /** Milliseconds without progress after which a request is tried again. 30,000 by default. */
  timeout?: number;
  /** For how many milliseconds a failing request is tried again. 30,000 by default; 0 is one try. */
  retryFor?: number;
  /** How many transfers run at once. 8 by default. */
  concurrency?: number;
  /** @internal In place of the one that `token`, `timeout` and `retryFor` describe. */
  connection?: Connection;
}

/** The fields of a new flow. Any other field of a TAMS flow may be given under its TAMS name. */
export interface NewFlow {
  id?: string;
  label?: string;
  description?: string;
  tags?: Record<string, string | string[]>;
  /** `25`, `29.97` or `"30000/1001"` */
  rate?: string | number;
  codec?: string;
  width?: number;
  height?: number;
  container?: string;
  [field: string]: unknown;
}

export interface FlowFilter {
  label?: string;
  /** A value to match, or null for any value. */
  tags?: Record<string, string | null>;
  /** "video", "audio", "data", "image", "multi", or the TAMS URN. */
  format?: string;
  /** Flows with frames in this range. */
  timerange?: Range;
  sourceId?: string;
}

export class Client {
  readonly url: string;
  /** @internal */
  readonly connection: Connection;
  readonly #store: Store;

  constructor(url: string | URL, options: ClientOptions = {}) {
    const { token, transfer = "auto", timeout = 25_000, retryFor = 30_000, concurrency = 8 } = options;
    if (!/^https?:\/\/[^/?#@]+(\/[^?#]*)?$/i.test(String(url))) {
      throw new TypeError(
        "The service's URL must be like http://127.0.0.1:8080, with no password, query or fragment.",
      );
    }
    if (!["auto", "direct", "proxy"].includes(transfer)) {
      throw new TypeError(`transfer must be "auto", "direct" or "proxy", not "${transfer}".`);
    }
    if (!(retryFor >= 0)) throw new RangeError(`retryFor must be 0 or more, not ${retryFor}.`);
    this.url = new URL(url).href.replace(/\/+$/, "");
    this.connection =
      options.connection ?? new Connection(this.url, token, positive("timeout", timeout), retryFor);
    this.#store = new Store(this.connection, transfer, positive("concurrency", concurrency));
  }

  async createFlow(fields: NewFlow = {}, { signal }: Abortable = {}): Promise<Flow> {
    // The id is chosen here, so that a retry after a lost reply cannot make a second flow.
    const json = { ...fields, id: fields.id ?? newUuid(), rate: fields.rate?.toString() };
    const metadata = await this.connection.json<FlowMetadata>({
      method: "POST",
      path: "/flows",
      json,
      signal,
    });
    return Flow.open(this.connection, this.#store, metadata, signal);
  }

  flow(id: string, { signal }: Abortable = {}): Promise<Flow> {
    return Flow.fetch(this.connection, this.#store, id, signal);
  }

  /** The flows that match all of `filter`. */
  async flows(filter: FlowFilter = {}, { signal }: Abortable = {}): Promise<Flow[]> {
    const { label, format, timerange, sourceId, tags = {} } = filter;
    const query: Record<string, string | undefined> = {
      label,
      format: format && toFormatUrn(format),
      timerange: timerange === undefined ? undefined : formatTimerange(timerange),
      source_id: sourceId,
    };
    for (const [name, value] of Object.entries(tags)) {
      query[value === null ? `tag_exists.${name}` : `tag.${name}`] = value ?? "true";
    }
    const found: FlowMetadata[] = [];
    for await (const page of this.connection.pages<FlowMetadata>({ path: "/flows", query, signal })) {
      found.push(...page);
    }
    const flows = await mapParallel(found, this.#store.concurrency, signal, (metadata, signal) =>
      Flow.open(this.connection, this.#store, metadata, signal).catch((error: unknown) => {
        if (error instanceof FlowNotFound) return undefined; // Deleted since it was listed.
        throw error;
      }),
    );
    return flows.filter((flow) => flow !== undefined);
  }

  /** Call any other route, with the token, retries and typed errors. Gives the reply's JSON, if any. */
  request<T = unknown>(
    method: string,
    path: string,
    { json, query, signal }: Abortable & { json?: unknown; query?: Record<string, string> } = {},
  ): Promise<T> {
    if (!path.startsWith("/")) return Promise.reject(new TypeError(`The path "${path}" must begin with /.`));
    if (!/^[a-z]+$/i.test(method)) return Promise.reject(new TypeError(`"${method}" is not an HTTP method.`));
    return this.connection.json<T>({ method: method.toUpperCase(), path, json, query, signal });
  }
}

function toFormatUrn(format: string): string {
  if (format.startsWith("urn:")) return format;
  return format === "image" ? "urn:x-tam:format:image" : `urn:x-nmos:format:${format}`;
}
