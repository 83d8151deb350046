/**
 * Placing a range of one flow after another's last frame. The Python SDK's `_editing.py` and `media/joining`
 * take the same steps, and tests/js/test_equals.py holds the two to one result.
 */

import { BadRequest, Conflict, Forbidden, FramewellError, Unavailable, WriteFailed } from "../errors.ts";
import { formatTimerange, parseTimerange, type TimeRange } from "../time.ts";
import { greatest, least, refuseReadOnly, type Entry, type Span } from "./entry.ts";
import { planCuts } from "./joining/cuts.ts";
import { clamped } from "./joining/grid.ts";
import { holdsPcm, placePcm, shorten } from "./joining/pcm.ts";
import { CODEC_TAG, formatPlan, parsePlan, type Pair, type Plan } from "./plan.ts";

const [PLAN_TAG, JOINED_TAG] = ["framewell_append", "framewell_joined"];

const areMedia = (pairs: Pair[]): boolean => pairs.flat().every((flow) => flow.tag(CODEC_TAG) !== undefined);

/** Each track with the one that it is to get frames from. A missing track keeps its place in the order. */
async function pairsOf(flow: Entry, other: Entry): Promise<Pair[]> {
  const tracksOf = async (one: Entry) => {
    const members = one.holdsMediaFiles ? [] : await one.members();
    return members.length ? members : [one];
  };
  let [targets, origins] = [await tracksOf(flow), await tracksOf(other)];
  if (targets.length !== origins.length)
    [targets, origins] = [targets.filter(Boolean), origins.filter(Boolean)];
  if (targets.length !== origins.length) {
    const theirs = `${origins.length} track${origins.length === 1 ? "" : "s"}`;
    throw new BadRequest(`Flow ${other.id} has ${theirs}, but ${flow.id} has ${targets.length}.`);
  }
  return targets.flatMap<Pair>((target, at) => (target && origins[at] ? [[target, origins[at]]] : []));
}

/** What flows must share if they are to be joined. */
async function traits(flow: Entry): Promise<Record<string, unknown>> {
  const [{ format, codec, container }, rate] = [flow.metadata, await flow.rate()];
  const sizes = ["frame_width", "frame_height", "sample_rate", "channels"];
  return {
    ...{ format, codec, container },
    rate: rate && `${rate.numerator}/${rate.denominator}`.replace(/\/1$/, ""),
    ...Object.fromEntries(sizes.map((name) => [name, flow.essence(name)])),
    "array type": /^urn:x-framewell:array:(.+)/.exec(String(flow.essence("data_type")))?.[1],
    encoding: flow.tag(CODEC_TAG),
  };
}

async function checkAlike([target, origin]: Pair): Promise<void> {
  const [ours, theirs] = await Promise.all([traits(target), traits(origin)]);
  for (const name of Object.keys(ours)) {
    if (ours[name] === theirs[name] || (name === "encoding" && !areMedia([[target, origin]]))) continue;
    throw new BadRequest(
      `Flow ${origin.id} cannot be appended to ${target.id}: its ${name} is ${String(theirs[name])}, ` +
        `not ${String(ours[name])}. Convert it first.`,
    );
  }
}

function unfinishedPlan(flow: Entry, other: Entry, range: TimeRange): Plan | undefined {
  const noted = flow.tag(PLAN_TAG);
  if (noted === undefined) return undefined;
  const plan = parsePlan(noted);
  if (plan.origin === other.id && plan.timerange === formatTimerange(range)) return plan;
  console.warn(`An append of flow ${plan.origin} to ${flow.id} never finished, and may have left a gap.`);
  return undefined;
}

async function makePlan(pairs: Pair[], other: Entry, range: TimeRange, mayDelete: boolean): Promise<Plan> {
  const asked = { origin: other.id, timerange: formatTimerange(range) };
  const plan: Plan = { ...asked, offset: 0n, stretches: {}, cuts: {}, endings: {}, trimmed: [] };
  if (areMedia(pairs)) {
    const { cuts, endings } = await planCuts(pairs, range, mayDelete);
    if (!Object.keys(cuts).length) throw other.nothingIn(range);
    return { ...plan, cuts, endings };
  }
  const [wanted, offsets] = [clamped(range), [] as bigint[]];
  for (const [target, origin] of pairs) {
    const first = await origin.first(range);
    if (!first) continue;
    const start = greatest(first.start, wanted.start);
    const isTrimmed = typeof first.crc32c !== "number" && origin.holdsMediaFiles;
    if (isTrimmed) plan.trimmed.push(target.id);
    const end = least(wanted.end, (await origin.extent())?.end ?? start);
    plan.stretches[target.id] = formatTimerange({ start, end });
    offsets.push(((await target.extent())?.end ?? 0n) - (isTrimmed ? start : first.start));
  }
  if (!offsets.length) throw other.nothingIn(range);
  // One offset keeps the tracks in sync, and the largest lets none overlap.
  return { ...plan, offset: greatest(...offsets) };
}

/** Give one track its part of the plan. Safe to repeat. */
async function* place([target, origin]: Pair, plan: Plan): AsyncGenerator<Span | undefined, void> {
  const [cut, stretch] = [plan.cuts[target.id], plan.stretches[target.id]];
  if (cut) {
    const { start, end, at } = cut;
    // A compressed frame that a cut divides stays whole, and is given less time.
    if (holdsPcm(target)) await placePcm(target, origin, cut);
    else await target.refer(origin, { start, end }, { offset: at - start, trim: true });
    yield { start: at, end: at + end - start };
    if (target.tag(JOINED_TAG) === undefined)
      await target.call("PUT", `/tags/${JOINED_TAG}`, { json: "true" });
  }
  if (stretch) {
    const trim = plan.trimmed.includes(target.id);
    yield target.refer(origin, parseTimerange(stretch), { offset: plan.offset, trim });
  }
}

export async function append(flow: Entry, other: Entry, range: TimeRange): Promise<Span> {
  await flow.refresh();
  const pairs = await pairsOf(flow, other);
  refuseReadOnly([flow, ...pairs.map(([target]) => target)]);
  for (const pair of pairs) await checkAlike(pair);
  const unfinished = unfinishedPlan(flow, other, range);
  let plan = unfinished ?? (await makePlan(pairs, other, range, true));
  const note = () => flow.call("PUT", `/tags/${PLAN_TAG}`, { json: formatPlan(plan) });
  const dropNote = () => flow.call("DELETE", `/tags/${PLAN_TAG}`);
  await note();
  const placed: Span[] = [];
  let hasBegun = unfinished !== undefined;
  try {
    try {
      for (const [target] of pairs) {
        const ending = plan.endings[target.id];
        if (!ending) continue;
        await shorten(target, ending);
        hasBegun = true;
      }
    } catch (error) {
      if (hasBegun || !(error instanceof Forbidden)) throw error;
      // A token that may not delete leaves the old sound to play out.
      plan = await makePlan(pairs, other, range, false);
      await note();
    }
    for (const pair of pairs) {
      for await (const span of place(pair, plan)) {
        hasBegun = true;
        if (span) placed.push(span);
      }
    }
  } catch (error) {
    if (!(error instanceof FramewellError) || error instanceof Unavailable) throw error;
    // A failed write may follow a delete, and then only the plan has the samples.
    if (!hasBegun && !(error instanceof WriteFailed)) await dropNote().catch(() => undefined);
    else if (error instanceof Conflict) {
      throw new Conflict(
        `${error.message} The append is unfinished, and the same call completes it. To give it up, ` +
          `remove the tag ${PLAN_TAG} from flow ${flow.id}.`,
        error,
      );
    }
    throw error;
  }
  await dropNote();
  if (!placed.length) throw other.nothingIn(range);
  return {
    start: least(...placed.map(({ start }) => start)),
    end: greatest(...placed.map(({ end }) => end)),
  };
}
