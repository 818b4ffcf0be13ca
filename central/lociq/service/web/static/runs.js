// A machine's runs, and its hour meters with their service counter.

import { action, get, orError, post, subjectPath } from "./api.js";
import { field, h, select, table } from "./dom.js";
import * as format from "./format.js";

const FIRST_RUNS = 6;
const ASKED_RUNS = 300;

let listed = {};

export function loadRuns(id) {
  if (listed.id !== id) listed = { id, count: FIRST_RUNS, state: null };
  return orError(get(`runs/${subjectPath(id)}`, { limit: ASKED_RUNS }));
}

const showMore = action("more runs", () => void (listed.count += 50));
const chooseState = action("runs of", ({ state }) => void (listed.state = listed.state === state ? null : state));

function figuresOf(column, { mean, peak, integral, kwh }) {
  const total = kwh === null ? `integral ${format.figure(integral, 3)} × h` : `${format.figure(kwh, 3)} kWh`;
  return h("div", { class: "under" }, `${column}: mean ${format.figure(mean, 3)}, peak ${format.figure(peak, 3)}, ${total}`);
}

/** Those of the states in which it works, until the operator chooses another. */
export function runs({ runs: all = [] }, { hours_in: atWork }) {
  const isShown = (state) => (listed.state === null ? atWork?.includes(state) ?? true : state === listed.state);
  const shown = all.filter(({ state }) => isShown(state)).reverse();
  const states = [...new Set(all.map(({ state }) => state))].sort();
  return all.length > 0 && [
    h("h3", {}, "Runs", h("span", { class: "chips" }, states.map((state) =>
      h("button", { "aria-pressed": String(isShown(state)), ...chooseState({ state }) }, state)))),
    shown.length ? table(["Start", "End", "State", "Length"], shown.slice(0, listed.count).map(({ state, start, end, seconds, figures }) => ({
      key: start,
      cells: [
        [h("span", { title: format.moment(start) }, format.dayAndTime(start)), Object.entries(figures).map((entry) => figuresOf(...entry))],
        end === null ? h("span", { class: "quiet" }, "goes on") : h("span", { title: format.moment(end) }, seconds > 86400 ? format.dayAndTime(end) : format.tick(end, 86400)),
        format.stateTag(state),
        format.span(seconds),
      ],
    }))) : h("p", { class: "quiet" }, "None lately."),
    shown.length > listed.count && h("button", { class: "link", ...showMore() }, `Show earlier runs (${format.count(shown.length - listed.count)} more)`),
  ];
}

const setMeter = action("set meter", async ({ id }, { state, hours }) => {
  const { detail } = await post(`meters/${subjectPath(id)}`, { hours: { [state.value]: hours.valueAsNumber } });
  hours.form.reset();
  return detail;
});

const service = action("service", async ({ id }) => (await post(`meters/${subjectPath(id)}`, { serviced: true })).detail);

export function meters({ id, states, totals, since_service: since, hours_in: atWork }) {
  const cells = ([state, { seconds, starts }]) =>
    [format.stateTag(state), format.hours(seconds), format.count(starts), format.hours(since[state]?.seconds ?? 0)];
  return states.length > 0 && [
    h("h3", {}, "Hour meters"),
    table(["State", "In all", "Starts", "Since service"], Object.entries(totals).map(cells)),
    h("details", { "data-key": id },
      h("summary", {}, "Set a meter, or record a service…"),
      h("form", { class: "row ends", ...setMeter({ id }) },
        h("label", {}, "The machine's own meter for", select({ name: "state" }, states.map((state) => [state, state]), atWork[0])),
        field("Reads, in hours", { name: "hours", type: "number", min: 0, step: "any", required: "", class: "short" }),
        h("button", { class: "plain" }, "Set the meter")),
      h("p", { class: "row footnote" }, h("button", { class: "plain", ...service({ id }) }, "It has been serviced"),
        h("span", { class: "quiet" }, "The hours since service start again from 0."))),
  ];
}
