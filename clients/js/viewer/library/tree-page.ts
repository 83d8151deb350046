/** A card or a data set, a folder at a time. */

import { FlowNotFound, type Flow, type FlowMetadata } from "../../src/index.ts";
import { sleep } from "../../src/retry.ts";
import { byId, element, replaceIfChanged, showTemplate } from "../dom.ts";
import { formatLink, type Link } from "../link.ts";
import { saveBlob, saveLinked } from "../saving.ts";
import { client, command, report } from "../service/session.ts";
import { formatMoment, timeAt } from "../time/wall-clock.ts";
import { byteSize, describe, titleOf } from "../wording.ts";
import { nameOf, parentOf, Tree, type Entry } from "./tree.ts";

const POLL = 2000;
const ROWS_AT_ONCE = 500;

export class TreePage {
  #metadata: FlowMetadata;
  #folder = "";
  #rows = ROWS_AT_ONCE;

  /** `reopen` is called when the tree is gone. */
  static async open(flow: Flow, signal: AbortSignal, reopen: () => void): Promise<TreePage> {
    const tree = new Tree(flow);
    await tree.refresh(signal);
    signal.throwIfAborted();
    showTemplate("tree-page");
    return new TreePage(tree, signal, reopen);
  }

  private constructor(
    private readonly tree: Tree,
    signal: AbortSignal,
    reopen: () => void,
  ) {
    this.#metadata = tree.flow.metadata;
    byId("tree-export").textContent = command(`framewell export ${tree.flow.id} out/ --original`);
    byId("more-files").onclick = () => {
      this.#rows += ROWS_AT_ONCE;
      this.#showFiles();
    };
    void this.#poll(signal, reopen);
  }

  goTo(link: Link): void {
    [this.#folder, this.#rows] = [link.folder ?? "", ROWS_AT_ONCE];
    this.#showTitle();
    this.#showFiles();
  }

  async #poll(signal: AbortSignal, reopen: () => void): Promise<void> {
    while ((await sleep(POLL, signal), !signal.aborted)) {
      if (document.hidden) continue;
      try {
        this.#metadata = await client.request("GET", `/flows/${this.tree.flow.id}`, { signal });
        const hasGrown = await this.tree.refresh(signal);
        signal.throwIfAborted();
        this.#showTitle();
        if (hasGrown) this.#showFiles();
      } catch (error) {
        if (error instanceof FlowNotFound && !signal.aborted) return reopen();
        report(error);
      }
    }
  }

  #folderLink(folder: string, text: string): HTMLElement {
    return element("a", { href: formatLink({ flow: this.tree.flow.id, folder }) }, text);
  }

  #showTitle(): void {
    const title = titleOf(this.#metadata);
    document.title = `${title} · Framewell`;
    replaceIfChanged(byId("title"), [new Text(title)]);
    byId("subtitle").textContent = describe(this.#metadata);
  }

  #showFiles(): void {
    const crumbs: Node[] = [];
    for (let folder = this.#folder; folder; folder = parentOf(folder))
      crumbs.unshift(new Text(" / "), this.#folderLink(folder, nameOf(folder)));
    replaceIfChanged(byId("crumbs"), [this.#folderLink("", "Top"), ...crumbs]);
    const entries = this.tree.list(this.#folder);
    replaceIfChanged(
      byId("files"),
      (entries ?? []).slice(0, this.#rows).map((entry) => this.#row(entry)),
    );
    byId("more-files").hidden = (entries?.length ?? 0) <= this.#rows;
    byId("folder-note").textContent = !entries
      ? "There is no such folder."
      : entries.length
        ? ""
        : "This folder is empty.";
  }

  #row(entry: Entry): HTMLElement {
    const { kind, flow, at } = entry;
    const text = nameOf(entry.path);
    let name: Node | string = kind === "link" ? `${text} → ${entry.target}` : text;
    if (kind === "folder") name = this.#folderLink(entry.path, `${text}/`);
    else if (flow)
      name = element("a", { href: formatLink({ flow, t: kind === "frame" ? at : undefined }) }, text);
    const onclick = () => void this.#save(entry).catch(report);
    // The value tells one version of a file from the next, so that its row is replaced.
    const save = element(
      "button",
      { className: "quiet", ariaLabel: `Save ${text}`, value: `${flow}@${at}`, onclick },
      "Save",
    );
    const isFile = kind !== "folder" && kind !== "link";
    const cells = [
      name,
      kind === "link" ? "" : byteSize(entry.size),
      formatMoment(timeAt(entry.modified)),
      isFile && entry.isKept ? save : "",
    ];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  }

  async #save(entry: Entry): Promise<void> {
    if (entry.kind === "movie") await saveLinked(await client.flow(entry.flow), "_", "original");
    else saveBlob(await this.tree.read(entry), nameOf(entry.path));
  }
}
