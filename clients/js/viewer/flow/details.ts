/** The panel that describes the chosen track. */

import type { TimeRange } from "../../src/index.ts";
import { byId, element, replaceIfChanged, terms } from "../dom.ts";
import { formatLink } from "../link.ts";
import { saveLinked } from "../saving.ts";
import { caller, report } from "../service/session.ts";
import type { Timecode } from "../time/timecode.ts";
import { formatMoment, formatZone, isDate } from "../time/wall-clock.ts";
import type { Track } from "../track.ts";
import { byteSize, count } from "../wording.ts";
import { exportCommand } from "./files.ts";
import type { Footage } from "./footage.ts";

const MOST_GAPS_LISTED = 50;

function section(title: string, ...content: (Node | false | undefined)[]): HTMLElement {
  const shown = content.filter((node) => !!node);
  return element("section", {}, ...(shown.length ? [element("h2", {}, title), ...shown] : []));
}

function gapRows(track: Track, timecode: Timecode, seek: (time: bigint) => void): Node[] {
  // A recording's latest gaps are the ones that matter.
  const gaps = timecode.isTimeOfDay
    ? track.gaps.slice(-MOST_GAPS_LISTED)
    : track.gaps.slice(0, MOST_GAPS_LISTED);
  return gaps.map(({ start, end }) => {
    const missing = timecode.numberOf(end) - timecode.numberOf(start);
    const length =
      track.flow.rate && missing < 1000 ? count(missing, "frame") : timecode.formatLength(end - start);
    const from = timecode.isTimeOfDay ? formatMoment(start) : timecode.format(start);
    const parts = [from, length].map((text) => element("span", {}, text));
    return element(
      "button",
      { className: "gap quiet", value: `${start}`, onclick: () => seek(start) },
      ...parts,
    );
  });
}

export function showDetails(
  footage: Footage,
  track: Track,
  timecode: Timecode,
  marks: TimeRange,
  seek: (time: bigint) => void,
): void {
  const { flow, metadata, tracks } = footage;
  const { extent } = track;
  const dates = extent && isDate(extent.start) ? extent : undefined;
  const own = (name: string): string | undefined => (metadata.tags?.[name] ?? track.tag(name))?.toString();
  const facts: [string, string | false | undefined][] = [
    ["Start", extent && !timecode.isTimeOfDay && timecode.format(extent.start)],
    ["From", dates && `${formatMoment(dates.start)} ${formatZone(dates.start)}`],
    ["To", dates && `${formatMoment(dates.end)} ${formatZone(dates.end)}`],
    ["Duration", extent && timecode.formatLength(extent.end - extent.start)],
    [track.remuxed ? "Segments" : "Frames", track.frames.toLocaleString("en")],
    ["Size", byteSize(track.bytes)],
    ["Reel", own("framewell_reel")],
    ["Id", track.storedId],
  ];
  const isUnsure = !track.coverage.exact && !track.instants;
  // Framewell's own tags are for programs.
  const tags = Object.entries({ ...track.metadata.tags, ...metadata.tags })
    .filter(([name]) => !name.startsWith("framewell_"))
    .map(([name, value]): [string, string] => [name, [value].flat().join(", ")]);
  // A clip copies this tag, but has another id.
  const [tree, member] = [metadata.tags?.framewell_in_tree].flat();
  const saveOriginal = () => void saveLinked(flow, "_", "original").catch(report);

  replaceIfChanged(byId("details"), [
    section(
      "Track",
      element("dl", {}, ...terms(facts.filter((fact): fact is [string, string] => !!fact[1]))),
    ),
    section("Description", !!metadata.description && element("p", {}, metadata.description)),
    section(
      count(track.gaps.length, "gap"),
      ...gapRows(track, timecode, seek),
      isUnsure && element("p", {}, "There may be more short gaps than are shown."),
    ),
    section("Tags", tags.length > 0 && element("dl", {}, ...terms(tags))),
    section(
      "Source",
      member === flow.id &&
        element("p", {}, element("a", { href: formatLink({ flow: tree }) }, "Browse its card or tree")),
      footage.hasOriginal &&
        element("button", { id: "save-original", onclick: saveOriginal }, "Save the original file"),
    ),
    section(
      "Export",
      extent && element("pre", {}, exportCommand(flow, tracks, track, marks)),
      extent && caller.name !== null && element("p", {}, "It needs a token in FRAMEWELL_TOKEN."),
    ),
  ]);
}
