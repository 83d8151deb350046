/** A new flow that refers to a range of another, and of each of its tracks. */

import { newUuid } from "../ids.ts";
import type { FlowMetadata } from "../metadata.ts";
import type { Abortable } from "../options.ts";
import { formatTimerange, type TimeRange } from "../time.ts";
import { unlessMissing, type Entry } from "./entry.ts";
import { deleteFlow } from "./removing.ts";

export interface ClipOptions extends Abortable {
  /** Each track's is this and its role. */
  label?: string;
  /** Take the frames that the flow had at this time, even if it has been deleted since. */
  asOf?: Date;
}

/** What describes the essence, and so holds for a clip too. */
const INHERITED = [
  ...["format", "codec", "container", "container_mapping", "essence_parameters", "segment_duration"],
  ...["avg_bit_rate", "max_bit_rate", "generation", "description"],
];
/** A clip is made to be kept, and an ingest or a recorder that resumes must not mistake it for its own flow. */
const UNINHERITED_TAG = /^(framewell_(ingest|record|append)|(segment|flow)_retention_offset)/;

interface Origin {
  flow: Entry;
  rate: string | null;
  hasFrames: boolean;
}

/** A flow and its tracks at any depth, by id. */
async function originsOf(whole: Entry, range: TimeRange, asOf?: string): Promise<Map<string, Origin>> {
  async function find(id: string): Promise<Origin> {
    if (asOf) {
      const past = await whole.connection.json<{
        flow: FlowMetadata;
        rate: string | null;
        has_frames: boolean;
      }>({
        path: `/flows/${encodeURIComponent(id)}/past`,
        query: { as_of: asOf, timerange: formatTimerange(range) },
        signal: whole.signal,
      });
      return { flow: whole.beside(past.flow), rate: past.rate, hasFrames: past.has_frames };
    }
    const flow = await whole.open(id);
    const { rate } = await flow.call<{ rate: string | null }>("GET", "/summary");
    return { flow, rate, hasFrames: (await flow.first(range)) !== undefined };
  }

  const found = new Map([[whole.id, await find(whole.id)]]);
  for (const { flow } of found.values()) {
    for (const { id } of flow.metadata.flow_collection ?? []) {
      const track = found.get(id) ?? (await unlessMissing(find(id), id, flow.id));
      if (track) found.set(id, track);
    }
  }
  return found;
}

function inherited({ flow, rate }: Origin): Record<string, unknown> {
  const tags = Object.entries(flow.metadata.tags ?? {}).filter(([name]) => !UNINHERITED_TAG.test(name));
  // A flow keeps its rate when an edit drops the tag, and then only the service knows it.
  const isStated = flow.essence("frame_rate") || /^\d+([./]\d+)?$/.test(flow.tag("framewell_rate") ?? "");
  if (rate && !isStated) tags.push(["framewell_rate", rate]);
  const fields = Object.fromEntries(INHERITED.map((name) => [name, flow.metadata[name]]));
  return { ...fields, tags: Object.fromEntries(tags) };
}

/** Names that repeat are told apart: `audio 1`, `audio 2`. */
function numbered(names: (string | undefined)[]): (string | undefined)[] {
  return names.map((name, at) => {
    const countIn = (some: typeof names): number => some.filter((other) => other === name).length;
    return name && countIn(names) > 1 ? `${name} ${countIn(names.slice(0, at + 1))}` : name;
  });
}

export async function makeClip(whole: Entry, range: TimeRange, options: ClipOptions): Promise<FlowMetadata> {
  const { connection, signal } = whole;
  if (options.asOf !== undefined && !(options.asOf instanceof Date))
    throw new TypeError("asOf must be a Date.");
  const asOf = options.asOf?.toISOString();
  const origins = await originsOf(whole, range, asOf);
  if (![...origins.values()].some(({ hasFrames }) => hasFrames)) throw whole.nothingIn(range);
  /** Each clip's id, by its origin's. */
  const made = new Map<string, string>();
  let isFilled = false;

  async function copy(origin: Origin, label?: string): Promise<Entry> {
    const [{ flow }, id] = [origin, newUuid()];
    made.set(flow.id, id);
    const members = flow.metadata.flow_collection ?? [];
    const roles = numbered(members.map(({ role }) => role));
    const collection = [];
    for (const [at, member] of members.entries()) {
      const track = origins.get(member.id);
      if (!track) continue;
      if (!made.has(member.id)) await copy(track, label && roles[at] ? `${label} (${roles[at]})` : undefined);
      collection.push({ ...member, id: made.get(member.id) });
    }
    const json = {
      ...inherited(origin),
      id,
      label,
      flow_collection: collection.length ? collection : undefined,
    };
    // With no container, its media is in its multi flow's segments, and POST would give it a container.
    const call =
      flow.metadata.container || flow.is("multi")
        ? { method: "POST", path: "/flows", json }
        : { method: "PUT", path: `/flows/${id}`, json: { ...json, source_id: newUuid() } };
    // A PUT that is repeated has no body in its reply.
    const metadata = await connection.json<FlowMetadata | undefined>({ ...call, signal });
    const clip = metadata ? whole.beside(metadata) : await whole.open(id);
    if (origin.hasFrames && (await clip.refer(flow, range, { asOf }))) isFilled = true;
    return clip;
  }

  try {
    const clip = await copy(origins.get(whole.id)!, options.label);
    if (!isFilled) throw whole.nothingIn(range);
    return clip.metadata;
  } catch (error) {
    await Promise.allSettled([...made.values()].map((id) => deleteFlow(connection, id)));
    throw error;
  }
}
