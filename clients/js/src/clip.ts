import { readText, type Connection } from "./connection.ts";
import { FlowNotFound, FrameNotFound } from "./errors.ts";
import { newUuid } from "./ids.ts";
import type { FlowMetadata } from "./metadata.ts";
import type { Abortable } from "./options.ts";
import type { Rate } from "./rate.ts";
import { MEDIA_TYPE } from "./stream.ts";

/** The part of a `Flow` that a clip is made from. */
interface ClipSource {
  id: string;
  rate: Rate | undefined;
  metadata: FlowMetadata;
  tracks(options: Abortable): Promise<ClipSource[]>;
}

/** What describes the essence, and so holds for a clip too. */
const INHERITED = [
  ...["format", "codec", "container", "container_mapping", "essence_parameters", "segment_duration"],
  ...["avg_bit_rate", "max_bit_rate", "generation", "description"],
];
/** A clip is made to be kept, and an ingest or a recorder that resumes must not mistake it for its own flow. */
const UNINHERITED_TAG = /^(framewell_(retention|ingest|record|append)|(segment|flow)_retention_offset$)/;

export async function deleteFlow(connection: Connection, id: string, signal?: AbortSignal): Promise<void> {
  let tries = 0;
  await connection.backoff(signal).run(async () => {
    try {
      tries++;
      (await connection.open({ method: "DELETE", path: `/flows/${id}`, signal })).close();
    } catch (error) {
      // An earlier try arrived, and only its reply was lost.
      if (!(error instanceof FlowNotFound && tries > 1)) throw error;
    }
  });
}

/** With a cursor, a try that is repeated or arrives late spares the frames written since this call began. */
export async function deleteFrames(
  connection: Connection,
  ids: string[],
  timerange: string,
  signal?: AbortSignal,
): Promise<void> {
  const cursorOf = (id: string) =>
    connection.backoff(signal).run(async () => {
      const reply = await connection.open({ path: `/flows/${id}/summary`, signal });
      await readText(reply);
      return reply.header("flow-cursor") ?? undefined;
    });
  const cursors = await Promise.all(ids.map(cursorOf));
  for (const [index, id] of ids.entries()) {
    const query = { timerange, cursor: cursors[index] };
    await connection.json({ method: "DELETE", path: `/flows/${id}/frames`, query, signal });
  }
}

export async function makeClip(
  connection: Connection,
  flow: ClipSource,
  timerange: string,
  { label, signal }: { label?: string; signal?: AbortSignal },
): Promise<FlowMetadata> {
  const made: string[] = [];
  let frames = 0;

  async function create(like: ClipSource, fields: object): Promise<FlowMetadata> {
    const id = newUuid();
    const inherited = Object.fromEntries(INHERITED.map((name) => [name, like.metadata[name]]));
    const tags = Object.entries(like.metadata.tags ?? {}).filter(([name]) => !UNINHERITED_TAG.test(name));
    inherited.tags = Object.fromEntries(tags);
    const rate = like.rate && `${like.rate.numerator}/${like.rate.denominator}`;
    made.push(id);
    // Such a track's media is in its multi flow's segments, and POST would give it a container.
    if (!like.metadata.container && !like.metadata.format.endsWith(":multi")) {
      const json = { ...inherited, id, source_id: newUuid(), ...fields };
      return connection.json({ method: "PUT", path: `/flows/${id}`, json, signal });
    }
    return connection.json({
      method: "POST",
      path: "/flows",
      json: { ...inherited, id, rate, ...fields },
      signal,
    });
  }

  async function copy(track: ClipSource, fields: object): Promise<FlowMetadata> {
    const clip = await create(track, fields);
    if (!track.metadata.container) return clip;
    const json = {
      flow_id: track.id,
      timerange,
      exact: track.metadata.container !== MEDIA_TYPE || undefined,
    };
    const call = { method: "POST", path: `/flows/${clip.id}/references`, json, signal };
    frames += (await connection.json<{ frames: number }>(call)).frames;
    return clip;
  }

  try {
    const members = flow.metadata.flow_collection ?? [];
    const collection = [];
    const tracks = members.length ? await flow.tracks({ signal }) : [];
    for (const member of members) {
      const track = tracks.find(({ id }) => id === member.id);
      if (!track) continue;
      const clip = await copy(track, {});
      collection.push({ ...member, id: clip.id });
    }
    const clip = await copy(flow, members.length ? { label, flow_collection: collection } : { label });
    if (!frames)
      throw new FrameNotFound(`Flow ${flow.id} has no frames in ${timerange}, so no clip was made.`);
    return clip;
  } catch (error) {
    await Promise.allSettled(made.reverse().map((id) => deleteFlow(connection, id)));
    throw error;
  }
}
