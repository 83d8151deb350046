/** How long a small frame waits for others to share its object. Times are in milliseconds. */

import { positive } from "./options.ts";
import type { Reply } from "./platform/platform.ts";

const SHORT = 250;
const LONGEST_OFFER = 10_000;

/**
 * The user's choice. Failing that it is short, unless the service has just offered a longer one.
 * The service does so in its reply to each commit, while writes cost money and nobody follows the flow.
 */
export class PackDelay {
  readonly #chosen: number | undefined;
  #offered = 0;
  #lapsesAt = -Infinity;

  constructor(chosen: number | undefined) {
    this.#chosen = chosen === undefined || chosen === 0 ? chosen : positive("packDelay", chosen);
  }

  note(reply: Reply): void {
    this.#offered = Math.min(Number(reply.header("pack-delay")) * 1000 || 0, LONGEST_OFFER);
    // A writer that has paused for longer than this may have gained a follower meanwhile.
    this.#lapsesAt = performance.now() + 2 * this.#offered;
  }

  /** How much longer a pack that was opened at `openedAt` may wait. */
  left(openedAt: number): number {
    const delay = this.#chosen ?? Math.max(SHORT, openedAt < this.#lapsesAt ? this.#offered : 0);
    return Math.max(0, openedAt + delay - performance.now());
  }
}
