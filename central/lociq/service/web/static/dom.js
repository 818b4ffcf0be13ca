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

/** Give `parent` these children, in place, so that focus, selection and clicks outlive a refresh. */
export function show(parent, ...children) {
  const wanted = flat(children).map((child) => (child instanceof Node ? child : new Text(child)));
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || old instanceof Text) {
      if (!old.isEqualNode(fresh)) old.replaceWith(fresh);
    } else if (!old.isEqualNode(fresh)) {
      copyAttributes(old, fresh);
      show(old, [...fresh.childNodes]);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value; // the content policy forbids the attribute
    else old.setAttribute(name, value);
  }
}

export const table = (columns, rows) =>
  h("table", {},
    columns.length > 0 && h("thead", {}, h("tr", {}, columns.map((column) => h("th", {}, column)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))))));

let toastTimer;

export function toast(text, failed = false) {
  Object.assign(byId("toast"), { textContent: text, hidden: false, className: failed ? "failed" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), 6000);
}
