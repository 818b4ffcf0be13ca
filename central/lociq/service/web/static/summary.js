// What state is the fleet in, will the budget hold, and how far has a rollout got?

import { lineChart, stack } from "./charts.js";
import { byId, h, show, table } from "./dom.js";
import * as format from "./format.js";
import { toggle } from "./view.js";

const { bytes, count, counted } = format;
const VERDICTS = { holds: "fine", tight: "warning", over: "severe" };

export function showSummary(fleet) {
  showStatuses(fleet);
  showStates(fleet);
  showSpending(fleet);
  const moving = fleet.rollouts.filter(({ candidate, waiting }) => candidate || waiting);
  byId("rollout").hidden = !moving.length;
  show(byId("rollout"), moving.map(rollout));
  byId("notices").hidden = !fleet.notices.length;
  show(byId("notices"), h("summary", {}, "Log", h("small", {}, "what happened, and may be over")),
    h("div", { class: "scroll" }, table([], fleet.notices.map(({ time, text }) => [format.ago(time, fleet.time), text]))));
}

function showStatuses(fleet) {
  const { devices, groups, kinds, silent, statuses } = fleet;
  document.title = silent ? `(${count(silent)} silent) lociq fleet` : "lociq fleet";
  const only = (name, value) => toggle(name, value, groups ? { kind: "device" } : {});
  const line = (attributes, mark, name, number) =>
    h("a", { class: number ? "tally" : "tally quiet", ...attributes }, h("span", {}, mark, name), h("b", {}, count(number)));
  show(byId("statuses"),
    h("h2", {}, "Devices", groups > 0 && h("small", {}, `in ${counted(groups, "group")}`)),
    h("p", { class: "big" }, count(devices),
      silent > 0 && h("a", { class: "pill offline", ...only("status", "silent") }, `${count(silent)} silent`)),
    stack(Object.entries(statuses).map(([status, number]) => [number, `var(--${status})`, status])),
    Object.entries(statuses).filter(([status, number]) => number || status !== "waiting").map(([status, number]) =>
      line({ title: format.STATUSES[status], ...only("status", status) }, format.swatch(`var(--${status})`), status, number)),
    kinds.length > 1 && h("div", { class: "chips" }, kinds.filter(({ kind }) => kind).map(({ kind, count: number }) =>
      h("a", toggle("of_kind", kind), `${kind}: ${count(number)}`))));
}

function showStates({ states, groups }) {
  const most = Math.max(1, ...states.map((entry) => entry.count));
  show(byId("states"),
    h("h2", {}, "States now", h("small", {}, groups ? "a group counts once" : "silent devices have none")),
    !states.length && h("p", { class: "quiet" }, "There is no model yet. Under States, set a threshold now, or let the central find the states."),
    h("div", { class: "bars" }, states.map(({ state, count: number }) =>
      h("a", { class: number ? "tally" : "tally quiet", ...toggle("state", state, groups ? { kind: "group" } : {}) },
        format.stateTag(state), h("b", {}, count(number)),
        number > 0 && h("span", { class: "track" },
          h("i", { style: { width: `${(100 * number) / most}%`, background: format.stateColour(state) } }))))));
}

function showSpending({ spending, time }) {
  const { start, end, limit_bytes: limit, spent_bytes: spent, forecast_bytes: forecast, verdict } = spending;
  const lines = [{ points: spending.curve, colour: "var(--accent)", filled: true }];
  if (forecast != null) lines.push({ points: [[time, spent], [end, forecast]], colour: "var(--accent)", dashed: true });
  if (limit != null) lines.push({ points: [[start, limit], [end, limit]], colour: "var(--severe)" });
  const limits = [spending.budget && `budget ${spending.budget}`, spending.device_cap && `each device ${spending.device_cap}`];
  show(byId("spending"),
    h("h2", {}, `Spending this ${spending.period}`, h("small", {}, limits.filter(Boolean).join(", ") || "no budget")),
    h("p", { class: "big" }, bytes(spent), limit != null && h("small", {}, `of ${bytes(limit)}`),
      verdict && h("span", { class: `pill ${VERDICTS[verdict]}` }, verdict)),
    h("p", { class: "quiet" }, spending.outlook),
    lineChart("Spending so far, and its forecast", lines,
      { height: 132, xRange: [start, end], xText: (x) => format.tick(x, end - start), yText: bytes }));
}

function rollout({ kind, current, candidate, percent, targeted, waiting, models }) {
  const goal = candidate ? `staged model ${candidate} to ${counted(targeted, "device")}${percent ? ` (${percent}%)` : ""}` : `model ${current} to every device`;
  const progress = waiting ? `${count(waiting)} waiting` : targeted ? "all have theirs" : "no device is in the stage";
  const place = (model) => (model === null ? "no model" : `${model} (${{ [current]: "current", [candidate]: "staged" }[model] ?? "earlier"})`);
  const done = models.find(({ model }) => model === (candidate ?? current))?.count ?? 0;
  return h("div", { "data-key": kind },
    h("h2", {}, kind ? `Rollout to ${kind}` : "Rollout", h("small", {}, `${goal}; ${progress}`)),
    h("span", { class: "track tall" }, h("i", { style: { width: format.percent(Math.min(done / (targeted || 1), 1)), background: "var(--accent)" } })),
    h("div", { class: "chips" },
      waiting > 0 && h("a", toggle("waiting", "true"), "list those that wait"),
      models.map(({ model, count: number }) => h("a", toggle("model", model ?? "none"), `${place(model)}: ${count(number)}`))));
}
