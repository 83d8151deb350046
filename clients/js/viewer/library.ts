/** The list of flows, and its search. */

import type { FlowMetadata } from "../src/index.ts";
import { byId, element } from "./dom.ts";
import { formatLink } from "./link.ts";
import { client } from "./session.ts";
import { count, describe, kindOf, titleOf } from "./wording.ts";

const MOST_SHOWN = 300;

interface Entry {
  id: string;
  title: string;
  summary: string;
  /** All that a search looks in, a flow's tracks included. */
  text: string;
}

/** Without case or accents. A file name from macOS spells its accents otherwise than a keyboard does. */
function folded(text: string): string {
  return text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase();
}

function searchable(flow: FlowMetadata): string {
  const tags = Object.entries(flow.tags ?? {}).map(([name, value]) => `${name}=${String(value)}`);
  return folded([flow.label, flow.description, flow.id, describe(flow), ...tags].join("\n"));
}

/** Newest first. A track is listed under its multi flow, and not beside it. */
function entriesOf(flows: FlowMetadata[]): Entry[] {
  const known = new Map(flows.map((flow) => [flow.id, flow]));
  const tracksOf = (flow: FlowMetadata): FlowMetadata[] =>
    (flow.flow_collection ?? [])
      .flatMap(({ id }) => known.get(id) ?? [])
      .filter((track) => !track.flow_collection?.length);
  const collected = new Set(flows.flatMap(tracksOf));
  return flows
    .filter((flow) => !collected.has(flow))
    .sort((a, b) => (String(a.created) < String(b.created) ? 1 : -1))
    .map((flow) => {
      const tracks = tracksOf(flow);
      const summary = describe(tracks.find((track) => kindOf(track) === "video") ?? flow);
      return {
        id: flow.id,
        title: titleOf(flow),
        summary,
        text: [flow, ...tracks].map(searchable).join("\n"),
      };
    });
}

export class Library {
  entries: Entry[] | undefined;
  #current: string | undefined;
  #drawn = "";
  readonly #search = byId<HTMLInputElement>("search");

  constructor() {
    this.#search.oninput = () => this.#draw();
    this.#search.onkeydown = ({ key }) => {
      if (key === "Enter") byId("flows").querySelector("a")?.click();
      if (key === "Enter" || key === "Escape") this.#search.blur();
    };
  }

  async refresh(): Promise<void> {
    const flows: FlowMetadata[] = [];
    for await (const page of client.connection.pages<FlowMetadata>({
      path: "/flows",
      query: { limit: "1000" },
    })) {
      flows.push(...page);
    }
    this.entries = entriesOf(flows);
    this.#draw();
  }

  highlight(id: string | undefined): void {
    this.#current = id;
    this.#draw();
  }

  #draw(): void {
    if (!this.entries) return;
    const words = folded(this.#search.value).split(/\s+/);
    const found = this.entries.filter(({ text }) => words.every((word) => text.includes(word)));
    const shown = found.slice(0, MOST_SHOWN);
    const all = count(this.entries.length, "flow");
    byId("flow-count").textContent = shown.length === this.entries.length ? all : `${shown.length} of ${all}`;
    // Rebuilding an unchanged list would take the focus, or a click, from under the user.
    const state = JSON.stringify([shown, this.#current]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    const rows = shown.map(({ id, title, summary }) => {
      const link = {
        href: formatLink({ flow: id }),
        title,
        ariaCurrent: id === this.#current ? "page" : null,
      };
      return element("li", {}, element("a", link, element("span", {}, title), element("small", {}, summary)));
    });
    byId("flows").replaceChildren(...rows);
  }
}
