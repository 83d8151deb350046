/** What an append is to place. A tag keeps it until every track has it, so that either SDK can finish it. */

import type { Entry } from "./entry.ts";

/** Only ingested media has this tag. */
export const CODEC_TAG = "framewell_codec";

export type Pair = [target: Entry, origin: Entry];

/** A track's media from exactly `start` to `end` is to be shown from `at`. */
export interface Cut {
  start: bigint;
  end: bigint;
  at: bigint;
}

/** A track's PCM from `start` to `old_end` is to become `samples`, which end with the picture. */
export interface Ending {
  start: bigint;
  end: bigint;
  old_end: bigint;
  /** Both in base64. */
  header: string;
  samples: string;
}

/** Its records are by each target's id. */
export interface Plan {
  origin: string;
  timerange: string;
  offset: bigint;
  /** The range of its origin that each track gets. Each has an end, so a repeat places the same frames. */
  stretches: Record<string, string>;
  /** Ingested media has these instead. */
  cuts: Record<string, Cut>;
  endings: Record<string, Ending>;
  /** The tracks that get a stock TAMS client's segments, which are cut where a frame would go whole. */
  trimmed: string[];
}

// The tag has times as JSON numbers, which a double would round. So they pass through JSON as strings.
const TIME = /("(?:offset|start|end|old_end|at)":\s*)"?(-?\d+)"?/g;

export function formatPlan(plan: Plan): string {
  const text = JSON.stringify(plan, (_, value: unknown) =>
    typeof value === "bigint" ? String(value) : value,
  );
  return text.replace(TIME, "$1$2");
}

export function parsePlan(text: string): Plan {
  const revive = (_: string, value: unknown) =>
    typeof value === "string" && /^ns -?\d+$/.test(value) ? BigInt(value.slice(3)) : value;
  return {
    cuts: {},
    endings: {},
    trimmed: [],
    ...JSON.parse(text.replace(TIME, '$1"ns $2"'), revive),
  } as Plan;
}
