/** The only ways that the viewer builds its page. Strings become text nodes, never markup. */

export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

export function element<K extends keyof HTMLElementTagNameMap>(
  tag: K,
  properties: Partial<Omit<HTMLElementTagNameMap[K], "innerHTML" | "outerHTML">> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[K] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function showTemplate(id: string): void {
  byId("page").replaceChildren(byId<HTMLTemplateElement>(id).content.cloneNode(true));
}

/** Rebuilding what has not changed would take the focus, a selection or a click from under the user. */
export function replaceIfChanged(parent: HTMLElement, children: Node[]): void {
  const old = [...parent.childNodes];
  for (const [at, child] of children.entries()) {
    if (!old[at]) parent.append(child);
    else if (!old[at].isEqualNode(child)) old[at].replaceWith(child);
  }
  for (const surplus of old.slice(children.length)) surplus.remove();
}

/** Setting a property to what it is already still makes the browser lay the page out again. */
export function update<T extends HTMLElement>(target: T, properties: Partial<T>): void {
  for (const [name, value] of Object.entries(properties) as [keyof T, T[keyof T]][])
    if (target[name] !== value) target[name] = value;
}

export function terms(pairs: [string, string][]): HTMLElement[] {
  return pairs.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
}

/** Show a dialog, and give the value of the button that closed it. */
export function ask(id: string): Promise<string> {
  const dialog = byId<HTMLDialogElement>(id);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }),
  );
}

let hiding: number | undefined;

export function toast(content: (Node | string)[], { problem = false } = {}): void {
  const box = Object.assign(byId("toast"), { hidden: false, className: problem ? "problem" : "" });
  box.replaceChildren(...content);
  clearTimeout(hiding);
  hiding = window.setTimeout(() => (box.hidden = true), 8000);
}
