// The table of devices and groups. The central searches, sorts and pages; this shows one page.

import { get, link, toggle, view } from "./api.js";
import { byId, h, show } from "./dom.js";
import * as format from "./format.js";

const PAGE_ROWS = 50;
const FILTERS = ["status", "state", "model", "problem", "kind"];
const COLUMNS = [
  ["Id", "id"], ["State", "state"], ["Confidence", "confidence"], ["Status", "status"],
  ["Heard", "heard"], ["Model", "model"], ["Bytes", "-bytes"], ["Problem"],
];

export function loadList() {
  const asked = Object.entries(view()).filter(([name]) => [...FILTERS, "search", "sort", "offset"].includes(name));
  return get("subjects", [...asked, ["limit", PAGE_ROWS]]);
}

export function showList({ total, offset, items }, fleet) {
  const filters = FILTERS.filter((name) => name !== "kind" && name in view());
  show(byId("filters"),
    fleet.groups > 0 && ["group", "device"].map((kind) => h("a", toggle("kind", kind), `${kind}s`)),
    filters.map((name) => h("a", toggle(name, view()[name]), `${name}: ${view()[name]} ×`)));
  const step = (text, to, possible) => h("a", { href: possible && link({ offset: to || null }) }, text);
  show(byId("pager"), total > 0 && [
    h("span", { class: "quiet" }, `${format.count(offset + 1)}–${format.count(offset + items.length)} of ${format.count(total)}`),
    total > PAGE_ROWS && [
      step("Previous", Math.max(offset - PAGE_ROWS, 0), offset > 0),
      step("Next", offset + PAGE_ROWS, offset + PAGE_ROWS < total),
    ],
  ]);
  const empty = fleet.devices ? "Nothing matches." : "No device has spoken yet. Start one with lociq agent.";
  show(byId("subjects"), items.length
    ? h("table", {}, h("thead", {}, h("tr", {}, COLUMNS.map(heading))), h("tbody", {}, items.map((item) => row(item, fleet.time))))
    : h("p", { class: "empty" }, empty));
}

function heading([title, first]) {
  if (!first) return h("th", {}, title);
  const key = first.replace("-", "");
  const sort = view().sort ?? "status";
  const order = { [key]: "ascending", [`-${key}`]: "descending" }[sort];
  const next = { ascending: `-${key}`, descending: key }[order] ?? first;
  return h("th", { "aria-sort": order }, h("a", { href: link({ sort: next, offset: null }) }, title));
}

export const subjectLink = (id) => h("a", { class: "id", href: link({ open: id }) }, id);

/** A state that is no longer current is never shown as if it were. */
export function stateCell({ state, last_state: last }) {
  if (state !== null) return format.stateTag(state);
  return h("span", { class: "quiet" }, "unknown", last !== null && [" (was ", h("bdi", {}, last), ")"]);
}

export const confidenceCell = ({ confidence }) =>
  confidence !== null && [
    h("span", { class: "track short" }, h("i", { style: { width: format.percent(confidence) } })),
    format.percent(confidence),
  ];

function row(item, now) {
  const cells = [
    [subjectLink(item.id), item.group && h("small", {}, `${item.role} of ${item.group}`)],
    stateCell(item),
    confidenceCell(item),
    format.statusTag(item.status),
    format.ago(item.heard, now),
    h("code", {}, item.model),
    format.bytes(item.data_bytes + item.upkeep_bytes),
    h("span", { class: "problem" }, item.problem),
  ];
  return h("tr", { class: item.id === view().open && "open" }, cells.map((cell) => h("td", {}, cell)));
}
