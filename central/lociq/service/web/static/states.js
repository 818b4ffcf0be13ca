// From a sample of readings to named states: each is described and drawn, edited, and rolled out.

import { action, get, post } from "./api.js";
import { rangeChart, scaleOf, scatterChart } from "./charts.js";
import { byId, fault, field, h, select, show } from "./dom.js";
import * as format from "./format.js";
import { subjectLink } from "./list.js";

const { count, counted, figure } = format;
const DRAWN_COLUMNS = 6;
const OFFER_COLOUR = "#d97706";

/** By kind: the two columns that the operator has chosen to draw. */
const chosenAxes = new Map();

const edit = (name, more = () => ({})) =>
  action(name, async (request, fields) => (await post(`states/${name}`, { ...request, ...more(fields) })).detail);

const find = edit("find", (fields) => ({ count: fields.count.valueAsNumber || null }));
const rename = edit("rename", (fields) => ({ name: fields.called.value.trim() }));
const split = edit("split");
const markAlarm = edit("alarm");
const accept = edit("accept", (fields) => ({ name: fields.called.value.trim() }));
const dismiss = edit("dismiss");
const merge = action("merge", async ({ kind, state }, { into }) =>
  (await post("states/merge", { kind, states: [into.value, state] })).detail);
const rollOut = edit("rollout", (fields) => {
  const first = fields.first.value.split(/[\s,]+/).filter(Boolean);
  return { first, percent: first.length ? 0 : 100 };
});

export const loadStates = () => get("states");

export function showStates({ kinds }, fleet) {
  show(byId("states-page"), kinds.length
    ? kinds.map((kind) => kindCard(kind, fleet))
    : h("p", { class: "card empty" }, "No device has told its columns yet. Start one with lociq agent."));
}

function kindCard(view, fleet) {
  const { kind, columns, sample, states, offers, busy, problem } = view;
  const known = new Set(fleet.states.map(({ state }) => state));
  const allKnown = states.every(({ name }) => known.has(name));
  const colourOf = (state, index) => (allKnown ? format.stateColour(state.name) : (state.alarm ? format.alarmColour : format.colour)(index));
  const drawn = [
    ...offers.map((offer) => ({ ...offer, colour: OFFER_COLOUR })),
    ...states.map((state, index) => ({ ...state, colour: colourOf(state, index) })),
  ];
  const scales = new Map(columns.map((column) => [column, scaleOf(drawn.flatMap(({ typical }) => typical[column] ?? []))]));
  const part = (key, ...content) => h("div", { "data-key": key }, content);
  return h("section", { class: "card kind", "data-key": kind, tabindex: -1 },
    h("h2", {}, kind || "The fleet's states", h("small", {}, `${counted(view.devices, "device")}, ${counted(columns.length, "column")}`)),
    part("news", problem && fault(problem), busy && h("p", { class: "banner note", role: "status" }, `Working: ${busy}…`)),
    sample && !view.has_model && part("sample", sampleProgress(sample, columns), findForm(view)),
    !view.rolled_out && states.length > 0 && rolloutForm(view),
    h("div", { class: "found", "data-key": "states" }, drawn.map((state) => stateCard(state, view, scales))),
    columns.length > 1 && drawn.some(({ rows }) => rows.length) && part("scatter", scatter(view, drawn)),
    sample && view.has_model && h("details", {}, h("summary", {}, "The sample, and finding states afresh…"), sampleProgress(sample, columns), findForm(view)));
}

const sampleProgress = ({ readings, wanted, devices, hours_covered: hours, bytes }, columns) => [
  h("p", { class: "quiet" }, `Columns: ${columns.slice(0, 40).join(", ")}${columns.length > 40 ? ", …" : ""}`),
  h("p", { class: "progress" }, h("b", {}, `${count(readings)} of ${count(wanted)} readings`),
    ` gathered from ${counted(devices, "device")}, in ${hours} of the day's 24 hours, for ${format.bytes(bytes)}.`),
  h("span", { class: "track tall" }, h("i", { style: { width: format.percent(Math.min(readings / wanted, 1)) } })),
];

const findForm = ({ kind, states, busy }) =>
  h("form", { class: "row ends", ...find({ kind }) },
    field("How many states", { name: "count", class: "short", type: "number", min: 1, placeholder: "choose" }),
    h("button", { class: states.length > 0 && "plain", disabled: Boolean(busy) }, states.length ? "Find them afresh" : "Find the states"),
    h("span", { class: "quiet" }, states.length ? "This drops the edits below." : "You need not wait for the whole sample. A state that it lacks is offered later."));

const rolloutForm = ({ kind, has_model: hasModel, busy }) =>
  h("form", { class: "row ends publish", ...rollOut({ kind }) },
    h("button", { disabled: Boolean(busy) }, "Roll out"),
    hasModel ? field("Only to these ids, at first", { name: "first", placeholder: "all devices" }) : h("input", { name: "first", type: "hidden" }),
    h("span", {}, hasModel ? "The devices do not run these states yet." : "Name the states, and then send them to the devices. Renaming later is free."));

function stateCard(state, view, scales) {
  const { kind } = view;
  const { id: offer, name, colour, typical } = state;
  const sentence = offer ? `On offer: ${counted(state.readings, "reading")} that fit no known state.` : state.sentence;
  const columnLine = (column) => {
    const [low, median, high] = typical[column];
    const dots = state.rows.slice(0, 60).map((row) => row[view.columns.indexOf(column)]);
    return h("div", { class: "column", title: `usually ${figure(low, 3)} to ${figure(high, 3)}` },
      h(state.distinctive.includes(column) ? "b" : "span", {}, column),
      rangeChart(scales.get(column), { bands: [{ low, high, colour }], dots, mark: median, colour }),
      h("small", {}, figure(median, 3)));
  };
  // Few columns stand in one order on every card, so that the states can be compared.
  const columns = (view.columns.length > DRAWN_COLUMNS ? [...new Set([...state.distinctive, ...view.columns])] : view.columns)
    .filter((column) => Object.hasOwn(typical, column)).slice(0, DRAWN_COLUMNS);
  const nameField = { name: "called", value: name, required: "", maxlength: 64, autocomplete: "off", "aria-label": "Name" };
  return h("article", { class: offer && "offer", "data-key": offer ? `offer ${offer}` : `state ${name}`, style: { borderTopColor: colour } },
    h("form", { class: "row", ...(offer ? accept({ kind, offer }) : rename({ kind, state: name })) },
      h("input", { ...nameField, placeholder: offer && "Name this new state" }),
      h("button", { class: !offer && "plain" }, offer ? "Add it" : "Rename")),
    columns.map(columnLine),
    h("p", { class: "sentence" }, sentence),
    state.by_hour && byHour(state),
    state.devices.length > 0 && h("p", { class: "under" }, "seen on", state.devices.slice(0, 4).map((id) => subjectLink({ id }))),
    h("div", { class: "row actions" }, offer ? h("button", { class: "plain", ...dismiss({ kind, offer }) }, "Dismiss") : stateActions(state, view)));
}

function stateActions({ name: state, alarm }, { kind, states }) {
  const others = states.map(({ name }) => [name, name]).filter(([name]) => name !== state);
  return [
    h("button", { class: alarm ? "danger" : "plain", "aria-pressed": String(alarm), ...markAlarm({ kind, state, alarm: !alarm }), "data-key": "alarm" }, "Alarm"),
    h("button", { class: "plain", ...split({ kind, state }) }, "Split"),
    others.length > 0 && h("form", { class: "row", ...merge({ kind, state }) },
      h("button", { class: "plain" }, "Merge into"),
      select({ name: "into", required: "", "aria-label": "Merge into" }, [["", "…"], ...others])),
  ];
}

function byHour({ by_hour: shares, colour }) {
  const offset = Math.round(new Date().getTimezoneOffset() / 60);
  const local = shares.map((_, hour) => shares[(hour + offset + 24) % 24] ?? 0);
  const most = Math.max(...local) || 1;
  return [
    h("div", { class: "days hours", role: "img", "aria-label": "When it occurs, by the hour of the day" },
      local.map((share) => h("div", {}, h("i", { style: { height: format.percent(share / most), background: colour } })))),
    h("div", { class: "axis" }, ["0:00", "12:00", "24:00"].map((text) => h("span", {}, text))),
  ];
}

function scatter({ kind, columns }, drawn) {
  const axes = chosenAxes.get(kind) ?? [...new Set([...drawn.flatMap(({ distinctive }) => distinctive.slice(0, 1)), ...columns])].slice(0, 2);
  chosenAxes.set(kind, axes.every((column) => columns.includes(column)) ? axes : undefined);
  const places = axes.map((column) => columns.indexOf(column));
  const axis = (index) => select(
    { "data-axis": index, "data-kind": kind, "data-key": index, "aria-label": index ? "Upwards" : "Across" },
    columns.map((column) => [column, column]), axes[index]);
  return [
    h("h3", {}, "The readings behind them", h("span", { class: "row" }, axis(1), h("small", {}, "against"), axis(0))),
    scatterChart(`${axes[1]} against ${axes[0]}`, drawn.map(({ rows, colour }) => ({ colour, points: rows.map((row) => places.map((place) => row[place])) }))),
    h("p", { class: "row legend" }, drawn.map(({ name, colour }) => h("span", {}, format.swatch(colour), name || "on offer"))),
  ];
}

addEventListener("change", ({ target: { dataset, value } }) => {
  if (!dataset.axis) return;
  chosenAxes.get(dataset.kind)[dataset.axis] = value;
  dispatchEvent(new Event("refresh"));
});
