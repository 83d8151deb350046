/** The keyboard, laid out as editing programs have it. */

import { ask, byId, terms } from "./dom.ts";
import type { Page } from "./flow/page.ts";
import { caller } from "./service/session.ts";

type Act = (page: Page, shift: boolean) => void;

const KEYS: [shown: string, meaning: string, acts: Record<string, Act>][] = [
  ["Space", "Play or pause", { " ": (page) => page.toggle() }],
  [
    "J K L",
    "Reverse, pause, play. Again for faster",
    { j: (page) => page.shuttle(-1), k: (page) => page.player.pause(), l: (page) => page.shuttle(1) },
  ],
  [
    "← →",
    "One frame. With Shift, ten",
    {
      arrowleft: (page, shift) => page.player.step(shift ? -10 : -1),
      arrowright: (page, shift) => page.player.step(shift ? 10 : 1),
    },
  ],
  [
    "↑ ↓",
    "The previous or next edge of a gap",
    { arrowup: (page) => page.toEdge(-1), arrowdown: (page) => page.toEdge(1) },
  ],
  ["Home End", "The first or last frame", { home: (page) => page.toEnd(-1), end: (page) => page.toEnd(1) }],
  [
    "I O",
    "Mark in or out. With Shift, go there",
    {
      i: (page, shift) => (shift ? page.toMark("start") : page.mark("start")),
      o: (page, shift) => (shift ? page.toMark("end") : page.mark("end")),
    },
  ],
  ["X", "Clear the marks", { x: (page) => page.unmark() }],
  ["C", "Make a clip", { c: (page) => page.clip() }],
  [
    "G",
    "Go to a timecode, a frame number, a date and time, +frames or @timestamp",
    {
      g: () => {
        // Firefox sends no focus event, which would select the text, to a window in the background.
        byId("timecode").focus();
        byId<HTMLInputElement>("timecode").select();
      },
    },
  ],
  ["M", "Mute", { m: (page) => page.mute() }],
  [
    "+ − Z",
    "Zoom in, out, or to fit. So does the wheel",
    {
      "+": (page) => page.timeline.zoom(2),
      "=": (page) => page.timeline.zoom(2),
      "-": (page) => page.timeline.zoom(0.5),
      z: (page) => page.timeline.fit(),
    },
  ],
  ["/", "Search", {}],
];
const ACTS = new Map(KEYS.flatMap(([, , acts]) => Object.entries(acts)));

export function listenToKeys(openPage: () => Page | undefined): void {
  const offered = KEYS.filter(([shown]) => shown !== "C" || caller.may_write);
  byId("keys").append(...terms(offered.map(([shown, meaning]) => [shown, meaning])));
  byId("open-keys").onclick = () => void ask("keys-dialog");
  // A button that kept the focus after a click would take Space for itself.
  document.addEventListener(
    "click",
    ({ target, detail }) => detail && (target as Element).closest("button")?.blur(),
  );
  document.onkeydown = (event) => {
    const target = event.target as Element;
    const key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || target.closest("input, dialog[open]")) return;
    if (key === " " && target.closest("button")) return;
    const [page, act] = [openPage(), ACTS.get(key)];
    if (key === "/") byId("search").focus();
    else if (key === "?") void ask("keys-dialog");
    else if (page && act) act(page, event.shiftKey);
    else return;
    event.preventDefault();
  };
}
