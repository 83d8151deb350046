/** Requests that carry the user's token, and wait for as long as the service is away. */

import { Connection, type Call } from "../../src/connection.ts";
import { Unauthorized, Unavailable } from "../../src/index.ts";
import type { Reply } from "../../src/platform/platform.ts";
import { sleep } from "../../src/retry.ts";

/** All in milliseconds. */
const [TIMEOUT, RETRY_FOR, SUSPICIOUSLY_SLOW, PROBE_EVERY] = [25_000, 5000, 4000, 1000];

export interface Credentials {
  readonly token: string | undefined;
  /** Resolves once there is another token than the one that was refused. */
  replace(refused: string | undefined, reason: string): Promise<void>;
}

export class PatientConnection extends Connection {
  isAway = false;
  /** Has the event `change` whenever `isAway` does. */
  readonly outages = new EventTarget();
  #probing: Promise<boolean> | undefined;

  constructor(
    url: string,
    private readonly credentials: Credentials,
  ) {
    super(url, undefined, TIMEOUT, RETRY_FOR);
  }

  override async open(call: Call): Promise<Reply> {
    for (;;) {
      const { token } = this.credentials;
      const headers = { ...call.headers, ...(token && { authorization: `Bearer ${token}` }) };
      // A service that hangs gives no error until the timeout.
      const suspicion = setTimeout(() => void this.#waitOutOutage(), SUSPICIOUSLY_SLOW);
      try {
        return await super.open({ ...call, headers });
      } catch (error) {
        if (error instanceof Unauthorized) await this.credentials.replace(token, error.message);
        else if (!(error instanceof Unavailable && (await this.#waitOutOutage()))) throw error;
      } finally {
        clearTimeout(suspicion);
      }
    }
  }

  /** Whether there was one. If not, a failure is that request's own, and must not be repeated for ever. */
  #waitOutOutage(): Promise<boolean> {
    return (this.#probing ??= this.#probe().finally(() => (this.#probing = undefined)));
  }

  async #probe(): Promise<boolean> {
    if (await this.#isReady()) return false;
    this.#announce(true);
    do await sleep(PROBE_EVERY);
    while (!(await this.#isReady()));
    this.#announce(false);
    return true;
  }

  async #isReady(): Promise<boolean> {
    const signal = AbortSignal.timeout(SUSPICIOUSLY_SLOW);
    try {
      (await super.open({ path: "/readyz", signal })).close();
      return true;
    } catch (error) {
      return !(signal.aborted || error instanceof Unavailable);
    }
  }

  #announce(isAway: boolean): void {
    this.isAway = isAway;
    this.outages.dispatchEvent(new Event("change"));
  }
}
