/** `#flow=ID&t=TS&in=TS&out=TS`, or `&folder=PATH` in a tree. It is a fragment, so it reaches no server's log. */

import { formatTimestamp, parseTimestamp } from "../src/index.ts";

export interface Link {
  flow?: string;
  t?: bigint;
  in?: bigint;
  /** The first nanosecond after the marked range. */
  out?: bigint;
  folder?: string;
}

const TIMES = ["t", "in", "out"] as const;

export function parseLink(fragment: string): Link {
  const fields = new URLSearchParams(fragment.slice(1));
  const link: Link = { flow: fields.get("flow") ?? undefined, folder: fields.get("folder") ?? undefined };
  for (const name of TIMES) {
    const text = fields.get(name);
    if (text) link[name] = parseTimestamp(text);
  }
  return link;
}

export function formatLink(link: Link): string {
  const times = TIMES.map((name) =>
    link[name] === undefined ? "" : `&${name}=${formatTimestamp(link[name])}`,
  );
  const folder = link.folder ? `&folder=${encodeURIComponent(link.folder)}` : "";
  return `#flow=${encodeURIComponent(link.flow ?? "")}${folder}${times.join("")}`;
}
