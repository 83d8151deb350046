/** Handing files and links to the user. */

import type { Flow, Range } from "../src/index.ts";
import { element, toast } from "./dom.ts";
import { caller, client } from "./service/session.ts";

/** Seconds. It lets a download that breaks off be resumed, and is then of no use in the browser's history. */
const DOWNLOAD_LINK_LASTS = 6 * 3600;

export function saveBlob(content: Blob, name: string): void {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** By a link, which needs no token, so that the browser itself fetches the file however large it is. */
export async function saveLinked(flow: Flow, range: Range, kind: "file" | "original"): Promise<void> {
  const expiresIn = Math.min(DOWNLOAD_LINK_LASTS, caller.max_link_lifetime);
  const link = await flow.url(range, { kind, expiresIn });
  // A browser saves only what is from this origin, and the service's public address may be another.
  element("a", { href: client.url + link.slice(link.lastIndexOf("/links/")), download: "" }).click();
}

export async function copyLink(href: string, what: string): Promise<void> {
  try {
    await navigator.clipboard.writeText(href);
    toast([`Copied a link to ${what}.`]);
  } catch {
    // A page on plain HTTP has no clipboard.
    toast([`Copy this link to ${what}:`, element("pre", {}, href)]);
  }
}
