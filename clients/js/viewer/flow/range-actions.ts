/** What can be done with the marked range: a clip, a file or a link. */

import { formatLink } from "../link.ts";
import { ask, byId, element, toast } from "../dom.ts";
import { copyLink } from "../saving.ts";
import { caller } from "../service/session.ts";
import type { Span } from "../time/coverage.ts";
import type { Timecode } from "../time/timecode.ts";
import type { Track } from "../track.ts";
import { count, titleOf } from "../wording.ts";
import { saveRange } from "./files.ts";
import type { Footage } from "./footage.ts";
import { formatOut } from "./marks.ts";

/** Seconds. */
const [HOUR, DAY] = [3600, 86_400];
const LINK_LIFETIMES = [HOUR, DAY, 7 * DAY, 30 * DAY];

export interface Selection {
  footage: Footage;
  /** The track at the playhead. */
  track: Track;
  timecode: Timecode;
  span: Span;
}

function describe({ timecode, span }: Selection): string {
  return `From ${timecode.format(span.start)} to ${formatOut(timecode, span.end)}`;
}

export function fileNameAt(footage: Footage, timecode: Timecode, time: bigint): string {
  return `${footage.title.slice(0, 120)} ${timecode.format(time).replace(/[:;]/g, ".")}`;
}

export async function makeClip(selection: Selection): Promise<void> {
  const { footage, timecode, span } = selection;
  const label = byId<HTMLInputElement>("clip-label");
  label.value = `${footage.title} ${timecode.format(span.start)}`;
  byId("clip-range").textContent = describe(selection);
  const answer = ask("clip-dialog");
  label.select();
  if (!(await answer)) return;
  const clip = await footage.flow.clip(span, { label: label.value });
  toast(["Made the clip ", element("a", { href: formatLink({ flow: clip.id }) }, titleOf(clip.metadata))]);
}

export function saveFile({ footage, track, timecode, span }: Selection): Promise<void> {
  return saveRange(footage.flow, footage.tracks, track, span, fileNameAt(footage, timecode, span.start));
}

export async function shareLink(selection: Selection): Promise<void> {
  const lifetimes = new Set(LINK_LIFETIMES.map((seconds) => Math.min(seconds, caller.max_link_lifetime)));
  const options = [...lifetimes].map((seconds) => {
    const [unit, name] = (
      [
        [DAY, "day"],
        [HOUR, "hour"],
        [1, "second"],
      ] as const
    ).find(([unit]) => seconds % unit === 0)!;
    return element("option", { value: `${seconds}`, selected: seconds === DAY }, count(seconds / unit, name));
  });
  const choice = byId<HTMLSelectElement>("share-lifetime");
  choice.replaceChildren(...options);
  byId("share-range").textContent = describe(selection);
  if (!(await ask("share-dialog"))) return;
  const expiresIn = Number(choice.value);
  await copyLink(
    await selection.footage.flow.url(selection.span, { kind: "viewer", expiresIn }),
    "the range",
  );
}
