/** The viewer: the library beside whichever flow or tree the address names. */

import { FlowNotFound } from "../src/index.ts";
import { sleep } from "../src/retry.ts";
import { byId } from "./dom.ts";
import { Page } from "./flow/page.ts";
import { listenToKeys } from "./keys.ts";
import { Library } from "./library/list.ts";
import { TreePage } from "./library/tree-page.ts";
import { isTree } from "./library/tree.ts";
import { parseLink } from "./link.ts";
import { begin, caller, client, command, report } from "./service/session.ts";

/** Milliseconds until a flow that did not open is tried again. It may be put back, or mended. */
const TRY_AGAIN = 3000;

const library = new Library(showHome);
let open: { id: string; page: Page | TreePage } | undefined;
let leaving = new AbortController();
let atHome = false;

function showNotice(heading: string | undefined, text = "", { isWaiting = false } = {}): void {
  const notice = Object.assign(byId("unopened"), { hidden: !heading, ariaBusy: String(isWaiting) });
  notice.querySelector("h1")!.textContent = heading ?? "";
  notice.querySelector("p")!.textContent = text;
}

function showHome(): void {
  const { isEmpty } = library;
  byId("welcome").hidden = !(atHome && isEmpty && caller.may_write);
  if (!atHome) return;
  if (isEmpty === false) showNotice("Choose a flow", "Press / to search, or ? to see all the keys.");
  else if (isEmpty && !caller.may_write)
    showNotice("Nothing is here yet", "Footage appears as it is stored.");
  else showNotice(undefined);
}

/** Gives the signal that ends the next page. */
function leavePage(): AbortSignal {
  leaving.abort();
  leaving = new AbortController();
  [open, atHome, document.title] = [undefined, false, "Framewell"];
  byId("page").replaceChildren();
  byId("toast").hidden = true;
  showHome();
  showNotice("Opening…", "", { isWaiting: true });
  return leaving.signal;
}

/** At the same place, and still playing if it was. */
function reopen(): void {
  const page = open?.page instanceof Page ? open.page : undefined;
  if (page) history.replaceState(null, "", page.link);
  void openAddress({ wasOpen: true, speed: page?.player.speed });
}

async function openAddress({ wasOpen = false, speed = 0 } = {}): Promise<void> {
  const signal = leavePage();
  while (!signal.aborted) {
    try {
      const link = parseLink(location.hash);
      atHome = !link.flow;
      library.highlight(link.flow);
      if (!link.flow) return showHome();
      const flow = await client.flow(link.flow, { signal });
      const page = await (isTree(flow.metadata) ? TreePage : Page).open(flow, signal, reopen);
      open = { id: link.flow, page };
      showNotice(undefined);
      page.goTo(link);
      if (speed && page instanceof Page) page.player.play(speed);
      return;
    } catch (error) {
      if (signal.aborted) return;
      if (wasOpen && error instanceof FlowNotFound)
        showNotice("This flow has been deleted", "It opens again here if that is undone.");
      else if (error instanceof FlowNotFound && error.status)
        showNotice(
          "There is no such flow",
          "It may have been deleted, or belong to a project that is not yours.",
        );
      else showNotice("This link does not open", (error as Error).message);
      speed = 0;
      await sleep(TRY_AGAIN, signal);
    }
  }
}

function followAddress(): void {
  if (open?.id !== new URLSearchParams(location.hash.slice(1)).get("flow")) return void openAddress();
  try {
    open.page.goTo(parseLink(location.hash));
  } catch (error) {
    report(error);
  }
}

for (const box of document.querySelectorAll<HTMLElement>("[data-command]"))
  box.textContent = command(box.dataset.command!);
showNotice("Opening…", "", { isWaiting: true });
try {
  await begin();
  listenToKeys(() => (open?.page instanceof Page ? open.page : undefined));
  window.onhashchange = followAddress;
  library.refresh();
  followAddress();
} catch (error) {
  showNotice("The viewer cannot start", (error as Error).message);
}
