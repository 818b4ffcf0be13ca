// The top of the page: is anything wrong, what state is the fleet in, and will the budget hold?

import { toggle } from "./api.js";
import { lineChart, stack } from "./charts.js";
import { byId, h, show, table } from "./dom.js";
import * as format from "./format.js";

const { bytes, count } = format;
const VERDICTS = { holds: "live", tight: "throttled", over: "offline" };

export function showSummary(fleet, overviews) {
  const troubles = [...fleet.health.problems, ...Object.values(overviews).flatMap((each) => each.warnings ?? [])];
  if (troubles.length) showHealth("needs attention", "throttled", troubles);
  else if (fleet.health.status === "standby") showHealth("on standby", "asleep", ["Another central serves this fleet now; its page shows the devices."]);
  else showHealth("running", "live", []);
  showStatuses(fleet);
  showStates(fleet);
  showSpending(fleet);
  showRollout(fleet.rollout);
  byId("notices").hidden = !fleet.notices.length;
  show(byId("notices"), h("h2", {}, "Notices"),
    h("div", { class: "scroll" }, table([], fleet.notices.map(({ time, text }) => [format.ago(time, fleet.time), text]))));
}

export function showHealth(word, tone, alerts) {
  show(byId("health"), h("span", { class: `pill ${tone}` }, word));
  show(byId("alerts"), alerts.map((text) => h("p", { class: "alert" }, text)));
}

function showStatuses({ devices, groups, statuses, problems, silent }) {
  document.title = silent ? `(${count(silent)} silent) lociq fleet` : "lociq fleet";
  const only = (name, value) => toggle(name, value, groups ? { kind: "device" } : {});
  const line = (attributes, mark, name, number) =>
    h("a", { class: number ? "tally" : "tally quiet", ...attributes }, h("span", {}, mark, name), h("b", {}, count(number)));
  show(byId("statuses"),
    h("h2", {}, "Devices", groups > 0 && h("small", {}, `in ${count(groups)} ${groups === 1 ? "group" : "groups"}`)),
    h("p", { class: "big" }, count(devices),
      silent > 0 && h("a", { class: "pill offline", ...only("status", "silent") }, `${count(silent)} silent`)),
    stack(Object.entries(statuses).map(([status, number]) => [number, `var(--${status})`, status])),
    Object.entries(statuses).map(([status, number]) =>
      line({ title: format.STATUSES[status], ...only("status", status) }, format.swatch(`var(--${status})`), status, number)),
    problems > 0 && line(only("problem", "true"), format.swatch("var(--text)"), "with a problem", problems));
}

function showStates({ states, groups }) {
  const most = Math.max(1, ...states.map((entry) => entry.count));
  show(byId("states"),
    h("h2", {}, "States now", h("small", {}, groups ? "of the groups" : "silent devices have none")),
    h("div", { class: "bars" }, states.map(({ state, count: number }) =>
      h("a", { class: number ? "tally" : "tally quiet", ...toggle("state", state, groups ? { kind: "group" } : {}) },
        format.stateTag(state), h("b", {}, count(number)),
        h("span", { class: "track" },
          h("i", { style: { width: `${(100 * number) / most}%`, background: format.stateColour(state) } }))))));
}

function showSpending({ spending, time }) {
  const { start, end, limit_bytes: limit, spent_bytes: spent, forecast_bytes: forecast, verdict } = spending;
  const lines = [{ points: spending.curve, colour: "var(--accent)", filled: true }];
  if (forecast != null) lines.push({ points: [[time, spent], [end, forecast]], colour: "var(--accent)", dashed: true });
  if (limit != null) lines.push({ points: [[start, limit], [end, limit]], colour: "var(--offline)" });
  show(byId("spending"),
    h("h2", {}, `Spending this ${spending.period}`, h("small", {}, spending.budget ? `budget ${spending.budget}` : "no budget")),
    h("p", { class: "big" }, bytes(spent), limit != null && h("small", {}, `of ${bytes(limit)}`),
      verdict && h("span", { class: `pill ${VERDICTS[verdict]}` }, verdict)),
    h("p", { class: "quiet" }, spending.outlook),
    lineChart("Spending so far, and its forecast", lines,
      { height: 132, xRange: [start, end], xText: (x) => format.tick(x, end - start), yText: bytes }));
}

function showRollout({ current, candidate, percent, waiting, models }) {
  byId("rollout").hidden = !candidate && !waiting;
  const goal = candidate ? `${candidate} to ${percent}% of the fleet` : `${current} to the whole fleet`;
  show(byId("rollout"),
    h("h2", {}, "Rollout", h("small", {}, `${goal}; ${waiting ? `${count(waiting)} still waiting` : "all have theirs"}`)),
    stack(models.map(({ model, count }, index) => [count, format.colour(index), model])),
    h("div", { class: "chips" }, models.map(({ model, count: number }, index) =>
      h("a", toggle("model", model ?? "none"), format.swatch(format.colour(index)), `${model ?? "no model"}: ${count(number)}`))));
}
