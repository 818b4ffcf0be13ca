// Each plug-in's overview: a headline, tables, charts, and its requests for labels.

import { action, post } from "./api.js";
import { lineChart } from "./charts.js";
import { byId, h, show, table } from "./dom.js";
import * as format from "./format.js";
import { subjectLink } from "./list.js";

const queue = byId("requests");

export function showPlugins(overviews, fleet) {
  show(byId("plugins"), Object.entries(overviews).map(([name, overview]) =>
    h("section", { class: "card" },
      h("h2", {}, name),
      h("p", {}, overview.headline),
      h("div", { class: "panels" }, overview.tables?.map(tablePanel), overview.charts?.map(chartPanel)))));
  // A queue that moved under the pointer would get the label of another request.
  if (queue.matches(":hover") && matchMedia("(hover)").matches) return;
  const asked = Object.values(overviews).flatMap((overview) => overview.label_requests ?? []);
  queue.hidden = !asked.length;
  show(queue, requests(asked, fleet));
}

const cell = (value) => (typeof value === "number" ? format.figure(value) : String(value ?? ""));

const tablePanel = ({ title, columns, rows }) =>
  h("div", { class: "scroll" }, h("h3", {}, title), table(columns, rows.map((row) => row.map(cell))));

function chartPanel({ title, x_label: across, y_label: up, series }) {
  const lines = Object.entries(series).map(([name, points], index) =>
    ({ name, points: points.filter((point) => point.every(Number.isFinite)), colour: format.colour(index) }));
  return h("div", {},
    h("h3", {}, title, h("small", {}, `${up} by ${across}`)),
    lineChart(title, lines),
    h("p", { class: "row" }, lines.map((line) => h("span", {}, format.swatch(line.colour), line.name))));
}

const answer = action("answer", async (label, _, button) => {
  await post("labels", label);
  show(button.closest("td"), "answered: ", format.stateTag(label.state));
});

function requests(asked, fleet) {
  const answers = ({ subject, time, state: guess }) => h("span", { class: "row" }, fleet.states.map(({ state }) =>
    h("button", { class: state !== guess && "plain", ...answer({ subject, state, start: time, end: time }) }, state)));
  const rows = asked.map((ask) => ({
    key: `${ask.subject} ${ask.time}`,
    cells: [subjectLink({ id: ask.subject }), h("time", {}, format.moment(ask.time)), answers(ask)],
  }));
  return [
    h("h2", {}, "Labels wanted", h("small", {}, "what was it then? The central's guess is marked")),
    h("div", { class: "scroll" }, table([], rows)),
  ];
}
