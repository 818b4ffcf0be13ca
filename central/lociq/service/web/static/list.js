// The table of devices and groups. The central searches, sorts and pages; this shows one page.

import { get, request } from "./api.js";
import { byId, h, show, toast } from "./dom.js";
import * as format from "./format.js";
import { link, toggle, view } from "./view.js";

const PAGE_ROWS = 50;
const LISTED_VALUES = 6;
const FILTERS = ["concern", "rule", "status", "state", "tag", "of_kind", "model", "waiting", "problem"];
const COLUMNS = [["Device", "id"], ["State", "state"], ["Status", "status"], ["Values"], ["Heard", "heard"], ["Bytes", "-bytes"]];

export async function loadList() {
  const asked = Object.entries(view()).filter(([name]) => [...FILTERS, "kind", "search", "sort", "offset"].includes(name));
  const query = { sort: "attention", ...Object.fromEntries(asked), limit: PAGE_ROWS };
  const page = await get("subjects", query);
  if (page.items.length || !page.offset) return page;
  // The list has shrunk since this page of it was chosen.
  const offset = Math.max(Math.ceil(page.total / PAGE_ROWS) - 1, 0) * PAGE_ROWS;
  if (view().offset === query.offset) history.replaceState(null, "", link({ offset: offset || null }));
  return get("subjects", { ...query, offset });
}

export function showList({ total, offset, items }, fleet) {
  show(byId("filters"),
    fleet.groups > 0 && ["group", "device"].map((kind) => h("a", toggle("kind", kind), `${kind}s`)),
    [...FILTERS, ...(fleet.groups ? [] : ["kind"])].filter((name) => name in view())
      .map((name) => h("a", toggle(name, view()[name]), `${name.replace("of_", "")}: ${view()[name]} ×`)));
  const step = (text, to, possible) => h("a", { href: possible && link({ offset: to || null }), "data-key": text }, text);
  show(byId("pager"), items.length > 0 && [
    h("span", { class: "quiet" }, `${format.count(offset + 1)}–${format.count(offset + items.length)} of ${format.count(total)}`),
    total > items.length && [
      step("Previous", Math.max(offset - PAGE_ROWS, 0), offset > 0),
      step("Next", offset + PAGE_ROWS, offset + PAGE_ROWS < total),
    ],
  ]);
  const empty = fleet.devices
    ? ["Nothing matches. ", h("a", { class: "link", href: link({}, {}) }, "Show all")]
    : "No device has spoken yet. Start one with lociq agent.";
  const mostValues = Math.max(0, ...items.map((item) => Object.keys(numbersOf(item)).length));
  const hasValues = mostValues > 0;
  const columns = COLUMNS.filter(([title]) => hasValues || title !== "Values");
  show(byId("subjects"), items.length
    ? h("table", { class: mostValues > 2 && "many-values" }, h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, items.map((item) => row(item, hasValues, fleet.time))))
    : h("p", { class: "empty" }, empty));
}

function heading([title, first]) {
  const attributes = { class: title.toLowerCase(), "data-key": title };
  if (!first) return h("th", attributes, title);
  const key = first.replace("-", "");
  const order = { [key]: "ascending", [`-${key}`]: "descending" }[view().sort];
  const next = { ascending: `-${key}`, descending: key }[order] ?? first;
  return h("th", { ...attributes, "aria-sort": order }, h("a", { href: link({ sort: next, offset: null }) }, title));
}

export const subjectLink = ({ id, name }) => h("a", { class: "id", href: link({ open: id }), "data-key": id, title: id }, name ?? id);

export const tagLinks = (tags) => tags.map((tag) => h("a", { class: "tag", ...toggle("tag", tag) }, tag));

/** A state that is no longer current is never shown as if it were. */
export function stateCell({ state, alarm, last_state: last, model }) {
  if (state !== null) return format.stateTag(state, alarm);
  if (last === null) return h("span", { class: "quiet" }, model ? "unknown" : "no model yet");
  return h("span", { class: "state quiet", title: last }, "unknown (was\u00a0", h("bdi", {}, last), ")");
}

export const statusCell = ({ status, model, problem, alerts, muted_until: muted }) => [
  status === "stale" && !model && !problem ? h("span", { class: "pill live" }, "connected") : format.statusTag(status),
  alerts.length > 0 && h("span", { class: "pill severe solid", title: alerts.join(", ") }, "alert"),
  muted !== null && h("span", { class: "pill asleep", title: `until ${format.moment(muted)}` }, "muted"),
];

/** Until a device has a model, its latest reading is all there is to show. */
const numbersOf = ({ values, reading }) => reading ?? values;

function row(item, hasValues, now) {
  const cell = (name, ...content) => h("td", { class: name, "data-key": name }, content);
  const under = (...content) => content.flat().some(Boolean) && h("div", { class: "under" }, content);
  const numbers = Object.entries(numbersOf(item));
  return h("tr", { class: `${item.id === view().open ? "open" : ""} ${item.alarm ? "alarm" : ""}`, "data-key": item.id },
    cell("device", subjectLink(item), under(
      item.name && h("span", {}, item.id), item.group && h("span", {}, `${item.role} of ${item.group}`), tagLinks(item.tags))),
    cell("state-now", stateCell(item), item.state !== null && under(
      format.lasting(item.since, now), h("span", { title: "confidence" }, `${format.percent(item.confidence)} sure`))),
    cell("status", statusCell(item), under(item.problem && h("span", { class: "problem" }, item.problem))),
    hasValues && cell("values", h("div", { class: item.status === "offline" ? "under former" : "under" },
      numbers.slice(0, LISTED_VALUES).map(([column, value]) => h("span", {}, `${column} `, h("b", {}, format.figure(value, 4)))),
      numbers.length > LISTED_VALUES && `and ${numbers.length - LISTED_VALUES} more`)),
    cell("heard", format.ago(item.heard, now)),
    cell("bytes", format.bytes(item.data_bytes + item.upkeep_bytes)));
}

byId("registry-file").addEventListener("change", async ({ target: input }) => {
  try {
    const { count } = await request("registry.csv", { method: "POST", headers: { "Content-Type": "text/csv" }, body: input.files[0] });
    toast(`Took in ${format.counted(count, "device")}.`);
  } catch (error) {
    toast(error.message, true);
  }
  input.value = "";
  dispatchEvent(new Event("refresh"));
});
