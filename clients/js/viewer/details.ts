/** The panel that describes the watched track. */

import { formatTimerange, type Flow, type TimeRange } from "../src/index.ts";
import { byId, element, terms } from "./dom.ts";
import { exportName } from "./download.ts";
import { command } from "./session.ts";
import { dateOf, type Timecode } from "./timecode.ts";
import type { Track } from "./track.ts";
import { byteSize, count } from "./wording.ts";

const MOST_GAPS_LISTED = 50;

function section(title: string, ...content: Node[]): Node[] {
  return content.length ? [element("h2", {}, title), ...content] : [];
}

export function showDetails(
  flow: Flow,
  track: Track,
  timecode: Timecode,
  marks: TimeRange,
  seek: (time: bigint) => void,
): void {
  const { extent, gaps } = track;
  const facts: [string, string | undefined][] = [
    ["Start", extent && timecode.format(extent.start)],
    ["Date", extent && dateOf(extent.start)],
    ["Duration", extent && timecode.formatLength(extent.end - extent.start)],
    [track.remuxed ? "Segments" : "Frames", track.frames.toLocaleString("en")],
    ["Size", byteSize(track.bytes)],
    ["Id", track.flow.id.split("~")[0]],
  ];
  const gapRows = gaps.slice(0, MOST_GAPS_LISTED).map(({ start, end }) => {
    const missing = timecode.numberOf(end) - timecode.numberOf(start);
    const length =
      track.flow.rate && missing < 1000 ? count(missing, "frame") : timecode.formatLength(end - start);
    const parts = [timecode.format(start), length].map((text) => element("span", {}, text));
    return element("button", { className: "gap quiet", onclick: () => seek(start) }, ...parts);
  });
  const unsure =
    track.coverage.exact || track.instants
      ? []
      : [element("p", {}, "There may be more short gaps than are shown.")];
  // Framewell's own tags are for programs.
  const tags = Object.entries({ ...track.flow.metadata.tags, ...flow.metadata.tags })
    .filter(([name]) => !name.startsWith("framewell_"))
    .map(([name, value]): [string, string] => [name, [value].flat().join(", ")]);
  const range = formatTimerange(marks);
  const exporting = `framewell export ${flow.id} ${exportName(track)}${range === "_" ? "" : ` --timerange '${range}'`}`;
  const { description } = flow.metadata;
  byId("details").replaceChildren(
    ...section(
      "Track",
      element("dl", {}, ...terms(facts.filter((fact): fact is [string, string] => !!fact[1]))),
    ),
    ...(description ? section("Description", element("p", {}, description)) : []),
    ...section(count(gaps.length, "gap"), ...gapRows, ...unsure),
    ...(tags.length ? section("Tags", element("dl", {}, ...terms(tags))) : []),
    ...section("Export", element("pre", {}, command(exporting))),
  );
}
