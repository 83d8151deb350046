/** The list of flows, and the service's search of it. */

import { readJson } from "../../src/connection.ts";
import { isUuid } from "../../src/ids.ts";
import { FlowNotFound, type FlowMetadata } from "../../src/index.ts";
import { sleep } from "../../src/retry.ts";
import { byId, element, replaceIfChanged } from "../dom.ts";
import { formatLink } from "../link.ts";
import { client, connection } from "../service/session.ts";
import { count, describe, kindOf, titleOf } from "../wording.ts";

/** Flows, tracks included. */
const PAGE = 200;
/** Milliseconds: between listings, more for each page that is shown, and after a key in the search field. */
const [RELIST, RELIST_A_PAGE, TYPING] = [2000, 500, 150];

interface Listing {
  flows: FlowMetadata[];
  hasMore: boolean;
}

async function list(search: string, pages: number, signal: AbortSignal): Promise<Listing> {
  if (isUuid(search)) {
    const asking = client.request<FlowMetadata>("GET", `/flows/${search.toLowerCase()}`, { signal });
    const flow = await asking.catch((error: unknown) => {
      if (!(error instanceof FlowNotFound)) throw error;
    });
    if (flow) return { flows: [flow], hasMore: false };
  }
  const flows: FlowMetadata[] = [];
  let page: string | undefined;
  do {
    const query = { search: search || undefined, limit: `${PAGE}`, page };
    page = await connection.backoff(signal).run(async () => {
      const reply = await connection.open({ path: "/flows", query, signal });
      flows.push(...(await readJson<FlowMetadata[]>(reply)));
      return reply.header("x-paging-nextkey");
    });
  } while (page && --pages);
  return { flows, hasMore: !!page };
}

/** In the service's order. A track is listed only where it matches a search and its multi flow does not. */
function entriesOf(flows: FlowMetadata[], isSearch: boolean) {
  const known = new Map(flows.map((flow) => [flow.id, flow]));
  const isTrack = ({ flow_collection: members, collected_by: collectors = [] }: FlowMetadata): boolean =>
    !members?.length && collectors.some((id) => !isSearch || known.has(id));
  return flows
    .filter((flow) => !isTrack(flow))
    .map((flow) => {
      const tracks = (flow.flow_collection ?? []).flatMap(({ id }) => known.get(id) ?? []);
      const summary = describe(tracks.find((track) => kindOf(track) === "video") ?? flow);
      return { id: flow.id, title: titleOf(flow), summary };
    });
}

export class Library {
  /** Undefined until the store has been listed. */
  isEmpty: boolean | undefined;
  readonly #search = byId<HTMLInputElement>("search");
  #entries: ReturnType<typeof entriesOf> = [];
  #current: string | undefined;
  #pages = 1;
  #round = new AbortController();
  #opensFirst = false;

  constructor(private readonly listed: () => void) {
    this.#search.oninput = () => {
      [this.#pages, this.#opensFirst] = [1, false];
      byId("results").scrollTop = 0;
      this.refresh(TYPING);
    };
    this.#search.onkeydown = ({ key }) => {
      if (key === "Enter") {
        this.#opensFirst = true;
        this.refresh();
      }
      if (key === "Enter" || key === "Escape") this.#search.blur();
    };
    byId("more").onclick = () => {
      this.#pages++;
      this.refresh();
    };
  }

  /** Lists after `delay` milliseconds, and from then on every few seconds. */
  refresh(delay = 0): void {
    this.#round.abort();
    void this.#keepListing(delay, (this.#round = new AbortController()).signal);
  }

  highlight(id: string | undefined): void {
    this.#current = id;
    this.#draw();
  }

  async #keepListing(delay: number, signal: AbortSignal): Promise<void> {
    byId("results").ariaBusy = "true";
    for (let isFirst = true; ; isFirst = false) {
      await sleep(isFirst ? delay : RELIST + RELIST_A_PAGE * this.#pages, signal);
      if (signal.aborted) return;
      if (isFirst || !document.hidden) await this.#list(signal);
    }
  }

  async #list(signal: AbortSignal): Promise<void> {
    const search = this.#search.value.trim();
    let [note, hasMore] = ["", false];
    try {
      const listing = await list(search, this.#pages, signal);
      signal.throwIfAborted();
      [this.#entries, hasMore] = [entriesOf(listing.flows, !!search), listing.hasMore];
      if (!search || listing.flows.length) this.isEmpty = !listing.flows.length;
      if (search && !listing.flows.length) note = "Nothing matches.";
    } catch (error) {
      if (signal.aborted) return;
      [this.#entries, note] = [[], (error as Error).message];
    }
    Object.assign(byId("list-note"), { hidden: !note, textContent: note });
    byId("more").hidden = !hasMore;
    byId("flow-count").textContent =
      (hasMore ? "First " : "") + count(this.#entries.length, search ? "result" : "flow");
    byId("results").ariaBusy = "false";
    this.#draw();
    this.listed();
    if (this.#opensFirst) byId("flows").querySelector("a")?.click();
    this.#opensFirst = false;
  }

  #draw(): void {
    const rows = this.#entries.map(({ id, title, summary }) => {
      const link = { href: formatLink({ flow: id }), ariaCurrent: id === this.#current ? "page" : null };
      return element("li", {}, element("a", link, element("span", {}, title), element("small", {}, summary)));
    });
    replaceIfChanged(byId("flows"), rows);
  }
}
