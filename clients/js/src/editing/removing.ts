import { readText, type Connection } from "../connection.ts";
import { FlowNotFound } from "../errors.ts";
import { newUuid } from "../ids.ts";
import { formatTimerange, type TimeRange } from "../time.ts";
import { refuseReadOnly, type Entry } from "./entry.ts";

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

/** From a flow and its tracks, under one removal, so that they are undone together. */
export async function deleteFrames(flow: Entry, range: TimeRange): Promise<void> {
  const { connection, signal } = flow;
  const flows = await flow.withTracks();
  if (flows.length > 1) refuseReadOnly(flows);
  // With a cursor, a try that is repeated or arrives late spares the frames written since this call began.
  const cursorOf = ({ path }: Entry) =>
    connection.backoff(signal).run(async () => {
      const reply = await connection.open({ path: `${path}/summary`, signal });
      await readText(reply);
      return reply.header("flow-cursor") ?? undefined;
    });
  const cursors = await Promise.all(flows.map(cursorOf));
  const [timerange, removal] = [formatTimerange(range), newUuid().slice(-12)];
  for (const [index, one] of flows.entries()) {
    await one.call("DELETE", "/frames", { query: { timerange, cursor: cursors[index], removal } });
  }
}
