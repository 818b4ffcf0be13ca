// Building and updating elements. Strings become text nodes only, so no name can turn into markup.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...flat(children));
  return element;
}

const flat = (children) => children.flat(Infinity).filter((c) => c != null && c !== false && c !== "");

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Give `parent` these children, in place, so that focus, typing and clicks outlive a refresh.
 * An element with a `data-key` is only ever reused for the same key: the focus follows its device.
 */
export function show(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  const spare = new Map();
  for (const old of parent.childNodes) spare.get(identity(old))?.push(old) ?? spare.set(identity(old), [old]);
  const nodes = flat(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const old = spare.get(identity(fresh))?.shift();
    return old ? update(old, fresh) : fresh;
  });
  for (const old of [...spare.values()].flat()) old.remove();
  arrange(parent, nodes);
  if (hadFocus && document.activeElement === document.body) parent.closest("[tabindex]")?.focus({ preventScroll: true });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) return Object.assign(old, { data: fresh.data });
  const kept = (name) => fresh.hasAttribute(name) || name === "open"; // a <details> that was opened
  for (const name of old.getAttributeNames()) if (!kept(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value; // the content policy forbids the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  show(old, [...fresh.childNodes]);
  return old;
}

/** Moving an element takes the focus from it, so the others move around the one that has it. */
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const AIMING_MS = 400;
const LONGEST_WAIT_MS = 5000;
const pointer = { isDown: false, movedAt: -Infinity };

for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
  addEventListener(type, ({ buttons }) => Object.assign(pointer, { isDown: buttons > 0, movedAt: performance.now() }), true);
}

/** What moves under a pressed button loses its click. With `whileAiming`, a moving pointer is waited for too. */
export async function pointerAtRest(whileAiming) {
  const deadline = performance.now() + LONGEST_WAIT_MS;
  const isBusy = () => pointer.isDown || (whileAiming && performance.now() < pointer.movedAt + AIMING_MS);
  while (isBusy() && performance.now() < deadline) await new Promise((resume) => setTimeout(resume, 50));
}

/** A row is a list of cells, or `{ key, cells }` if it holds something that can be activated. */
export const table = (columns, rows) =>
  h("table", {},
    columns.length > 0 && h("thead", {}, h("tr", {}, columns.map((column) => h("th", {}, column)))),
    h("tbody", {}, rows.map((row) => h("tr", { "data-key": row.key }, (row.cells ?? row).map((cell) => h("td", {}, cell))))));

export const field = (label, attributes) => h("label", {}, label, h("input", attributes));

export const select = (attributes, options, chosen) =>
  h("select", attributes, options.map(([value, text]) =>
    h("option", { value, "data-key": value, selected: value === chosen && "" }, text)));

/** A list that sets one part of the page's address. */
export const viewSelect = (name, label, options, chosen) =>
  select({ "data-view": name, "data-key": name, "aria-label": label }, options, chosen);

export const fault = (text) => h("p", { class: "banner" }, text);

let toastTimer;

export function toast(text, failed = false) {
  Object.assign(byId("toast"), { textContent: text, hidden: false, className: failed ? "failed" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 6000);
}
