// The list of devices and groups, as a table or as timelines. The central searches, sorts and pages it.

import { get, getSeldom, request } from "./api.js";
import { bandChart } from "./charts.js";
import { byId, fault, h, show, toast, viewSelect } from "./dom.js";
import * as format from "./format.js";
import { link, RANGES, toggle, view, zone } from "./view.js";

const PAGE_ROWS = 50;
const LISTED_VALUES = 6;
const CHOSEN = ["status", "state", "tag", "hours_in", "sort"];
const FILTERS = ["site", "concern", "rule", "of_kind", "model", "waiting", "problem"];
const COLUMNS = [
  ["Device", "id"], ["State", "state"], ["Status", "status"], ["Values"], ["Today", "-today"], ["Month", "-month"], ["Heard", "heard"], ["Bytes", "-bytes"],
];
const ORDERS = {
  "": "Worst first", id: "Name, A to Z", "-id": "Name, Z to A", state: "State", since: "Longest in its state",
  "-today": "Most hours today", today: "Fewest hours today", "-month": "Most hours this month", month: "Fewest hours this month",
  heard: "Longest unheard", "-bytes": "Most bytes",
};

export async function loadList() {
  const asked = Object.entries(view()).filter(([name]) => [...CHOSEN, ...FILTERS, "kind", "search", "offset"].includes(name));
  const query = { sort: "attention", ...Object.fromEntries(asked), zone: zone(), limit: PAGE_ROWS };
  const page = await get("subjects", query);
  if (page.items.length || !page.offset) return page;
  // The list has shrunk since this page of it was chosen.
  const offset = Math.max(Math.ceil(page.total / PAGE_ROWS) - 1, 0) * PAGE_ROWS;
  if (view().offset === query.offset) history.replaceState(null, "", link({ offset: offset || null }));
  return get("subjects", { ...query, offset });
}

export async function loadTimelines(fleet) {
  const page = await loadList();
  const length = RANGES[view().range ?? "day"];
  const ids = page.items.map(({ id }) => ["subject", id]);
  const query = [...ids, ["since", fleet.time - length]];
  const key = JSON.stringify([ids, length, length > RANGES.day || fleet.time]);
  return { ...page, length, past: await getSeldom("timelines", query, key) };
}

export function showList(page, fleet) {
  const { items, hours_in: counted } = page;
  const mostValues = Math.max(0, ...items.map((item) => Object.keys(numbersOf(item)).length));
  const has = { Values: mostValues > 0, Today: counted.length > 0, Month: counted.length > 0, Bytes: items.some(({ site }) => !site) };
  const columns = COLUMNS.filter(([title]) => has[title] ?? true);
  const siteRow = (site) => h("tr", { class: "site", "data-key": `site ${site}` }, h("td", { colspan: columns.length }, siteLink(site)));
  showAround(page, fleet, h("table", { class: mostValues > 2 && "many-values" },
    h("thead", {}, h("tr", {}, columns.map(heading))),
    h("tbody", {}, bySite(items, siteRow, (item) => row(item, has, counted, fleet.time)))));
}

export function showTimelines(page, fleet) {
  const { items, length, past, hours_in: counted } = page;
  const [start, end] = [(past.until ?? fleet.time) - length, past.until ?? fleet.time];
  const lane = (item) => {
    const { spans = [], complete = true } = past.timelines?.[item.id] ?? {};
    const seconds = spans.filter(([, , state]) => counted.includes(state)).reduce((sum, [from, to]) => sum + to - Math.max(from, start), 0);
    return h("div", { class: "lane", "data-key": item.id }, subjectLink(item), bandChart(spans, start, end),
      h("small", { title: !complete && "Only its latest changes are drawn" }, `${complete ? "" : "over "}${format.hours(seconds)}`));
  };
  const chosen = view().range ?? "day";
  showAround(page, fleet, past.error ? fault(past.error) : h("div", { class: "lanes" },
    h("p", { class: "row legend", "data-key": "legend" },
      h("span", { class: "chips" }, Object.keys(RANGES).map((range) => h("a", { href: link({ range }), "aria-current": range === chosen }, range))),
      fleet.states.map(({ state }) => format.stateTag(state)), h("span", {}, format.swatch("var(--silent)"), "no state")),
    h("div", { class: "lane", "data-key": "axis" }, h("span", {}),
      h("div", { class: "axis" }, [0, 0.25, 0.5, 0.75, 1].map((share) => h("span", {}, format.tick(start + share * length, length))))),
    bySite(items, (site) => h("h3", { "data-key": `site ${site}` }, siteLink(site)), lane)));
}

const siteLink = (site) => (site ? h("a", toggle("site", site), site) : "On links of their own");

/** A heading stands wherever the site changes, in the orders that keep a site's machines together. */
function bySite(items, headingOf, lineOf) {
  const isGrouped = ["attention", "id", "-id"].includes(view().sort ?? "attention");
  return items.map((item, index) => [isGrouped && item.site !== (items[index - 1]?.site ?? null) && headingOf(item.site), lineOf(item)]);
}

function showChoices(counted, fleet) {
  const choice = (name, label, unset, options) => {
    const chosen = view()[name] ?? "";
    const all = new Map([["", unset], ...options.map((each) => (Array.isArray(each) ? each : [each, each]))]);
    return viewSelect(name, label, [...all.set(chosen, all.get(chosen) ?? chosen)], chosen);
  };
  const states = fleet.states.map(({ state }) => state);
  show(byId("choices"),
    choice("status", "Status", "Any status", [...Object.keys(format.STATUSES), "silent"]),
    choice("state", "State", "Any state", states),
    (fleet.tags.length > 0 || view().tag) && choice("tag", "Tag", "Any tag", fleet.tags),
    choice("sort", "Order", "", Object.entries(ORDERS)),
    states.length > 0 && choice("hours_in", "Hours", view().hours_in ? "Hours at work" : `Hours: ${counted.join(", ")}`, states.map((state) => [state, `Hours in ${state}`])));
}

function showAround({ total, offset, items, hours_in: counted }, fleet, content) {
  showChoices(counted, fleet);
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
  show(byId("subjects"), items.length ? content : h("p", { class: "empty" }, empty));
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

export const statusCell = ({ status, alerts, muted_until: muted }) => [
  format.statusTag(status),
  alerts.length > 0 && h("span", { class: "pill severe solid", title: alerts.join(", ") }, "alert"),
  muted !== null && h("span", { class: "pill asleep", title: `until ${format.moment(muted)}` }, "muted"),
];

/** Until a device has a model, its latest reading is all there is to show. */
const numbersOf = ({ values, reading }) => reading ?? values;

function row(item, has, counted, now) {
  const cell = (name, ...content) => h("td", { class: name, "data-key": name }, content);
  const under = (...content) => content.flat().some(Boolean) && h("div", { class: "under" }, content);
  const numbers = Object.entries(numbersOf(item));
  return h("tr", { class: `${item.id === view().open ? "open" : ""} ${item.alarm ? "alarm" : ""}`, "data-key": item.id },
    cell("device", subjectLink(item), under(
      item.name && h("span", {}, item.id), item.group && h("span", {}, `${item.role} of ${item.group}`), tagLinks(item.tags))),
    cell("state-now", stateCell(item), item.state !== null && under(
      format.lasting(item.since, now), h("span", { title: "confidence" }, `${format.percent(item.confidence)} sure`))),
    cell("status", statusCell(item), under(item.problem && h("span", { class: "problem" }, item.problem))),
    has.Values && cell("values", h("div", { class: item.status === "offline" ? "under former" : "under" },
      numbers.slice(0, LISTED_VALUES).map(([column, value]) => h("span", {}, `${column} `, h("b", {}, format.figure(value, 4)))),
      numbers.length > LISTED_VALUES && `and ${numbers.length - LISTED_VALUES} more`)),
    has.Today && ["today", "month"].map((period) => cell(period, item[period] && item.last_state !== null &&
      format.hours(counted.reduce((sum, state) => sum + (Object.hasOwn(item[period], state) ? item[period][state] : 0), 0)))),
    cell("heard", format.ago(item.heard, now)),
    has.Bytes && cell("bytes", !item.site && format.bytes(item.data_bytes + item.upkeep_bytes)));
}

byId("registry-file").addEventListener("change", async ({ target: input }) => {
  try {
    const { detail } = await request("registry.csv", { method: "POST", headers: { "Content-Type": "text/csv" }, body: input.files[0] });
    toast(detail);
  } catch (error) {
    toast(error.message, true);
  }
  input.value = "";
  dispatchEvent(new Event("refresh"));
});
