/** Edits of a flow's metadata, some of which reach a multi flow's tracks. */

import type { FlowChanges, FlowMetadata } from "../metadata.ts";
import { refuseReadOnly, type Entry } from "./entry.ts";

/** The tag of a tree's movie or sequence: the tree's id and its own. A clip copies it, but has another id. */
const IN_TREE = "framewell_in_tree";

export function tagRoute(name: string): string {
  // In a URL, /tags/.. would be the flow itself.
  if (typeof name !== "string" || /^\.{0,2}$/.test(name)) {
    throw new TypeError(`A tag's name is a string that is not empty, "." or "..", not "${name}".`);
  }
  return `/tags/${encodeURIComponent(name)}`;
}

export async function update(flow: Entry, changes: FlowChanges): Promise<void> {
  const { read_only: readOnly, ...given } = changes;
  const fields = Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined));
  if (typeof (readOnly ?? false) !== "boolean") throw new TypeError("read_only must be true or false.");
  if (readOnly === false) await setReadOnly(flow, false);
  // Retention spares a track's last keyframe by the track's own status.
  const tracks = "status" in fields ? (await flow.withTracks()).slice(0, -1) : [];
  refuseReadOnly(tracks);
  await setFields(flow, fields);
  for (const track of tracks) await setFields(track, { status: fields.status });
  if (readOnly) await setReadOnly(flow, true);
}

/** A tree's movies and sequences. */
async function inTree(flow: Entry): Promise<Entry[]> {
  if (flow.tag("framewell_tree") === undefined) return [];
  const call = { path: "/flows", query: { [`tag.${IN_TREE}`]: flow.id }, signal: flow.signal };
  const found: Entry[] = [];
  for await (const page of flow.connection.pages<FlowMetadata>(call)) {
    found.push(...page.map((metadata) => flow.beside(metadata)));
  }
  return found.filter((one) => one.tag(IN_TREE) === `${flow.id},${one.id}`);
}

async function setReadOnly(flow: Entry, json: boolean): Promise<void> {
  for (const whole of [...(await inTree(flow)), flow]) {
    for (const one of await whole.withTracks()) await one.call("PUT", "/read_only", { json });
  }
}

async function setFields(flow: Entry, fields: Record<string, unknown>): Promise<void> {
  if (Object.keys(fields).every((name) => name === "label" || name === "description")) {
    for (const [name, json] of Object.entries(fields)) {
      await (json === null ? flow.call("DELETE", `/${name}`) : flow.call("PUT", `/${name}`, { json }));
    }
    return;
  }
  await flow.refresh();
  // Sent back in a repeat, the old version would be stored as the new document's.
  const merged = Object.entries({ ...flow.metadata, metadata_version: null, ...fields });
  const json: Record<string, unknown> = Object.fromEntries(merged.filter(([, value]) => value !== null));
  json.profile_id = json.profile_id ? "" : undefined; // How TAMS lets a flow depart from its profile.
  await flow.call("PUT", "", { json });
}
