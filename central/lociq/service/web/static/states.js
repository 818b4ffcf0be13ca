// From a sample of readings to named states: each is described and drawn, edited, and rolled out.

import { action, get, post } from "./api.js";
import { rangeChart, scaleOf, scatterChart } from "./charts.js";
import { byId, fault, field, h, select, show, svg } from "./dom.js";
import * as format from "./format.js";
import { subjectLink } from "./list.js";
import { ruleEditor } from "./rules.js";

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
const undo = edit("undo");
const widen = edit("widen");
const withdraw = edit("withdraw");
const merge = action("merge", async ({ kind, state }, { into }) =>
  (await post("states/merge", { kind, states: [into.value, state] })).detail);
const rollOut = action("rollout", async ({ kind, staged }, fields) => {
  const unsaved = [...typed].filter(([key]) => JSON.parse(key)[0] === kind).map(([, name]) => name);
  if (unsaved.length && !confirm(`Typed but not saved: ${unsaved.join(", ")}. Roll out all the same?`)) return "";
  if (staged && !confirm(`Model ${staged} is staged. Replace it?`)) return "";
  const first = fields.first.value.split(/[\s,]+/).filter(Boolean);
  return (await post("states/rollout", { kind, first, replace: Boolean(staged) })).detail;
});

/** By card: a name that is typed and not saved. It outlasts refreshes, and visits to other pages. */
const typed = new Map();

export const loadStates = () => get("states");

export function showStates({ kinds }, fleet) {
  const cards = new Set(kinds.flatMap(({ kind, states, offers }) => [...states, ...offers].map((state) => cardKey(kind, state))));
  for (const key of typed.keys()) if (!cards.has(key)) typed.delete(key);
  show(byId("states-page"), kinds.length
    ? kinds.map((kind) => kindCard(kind, fleet))
    : h("p", { class: "card empty" }, "No device has told its columns yet. Start one with lociq agent."));
}

const cardKey = (kind, { id, name }) => JSON.stringify([kind, id, name]);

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
    view.undo && part("undo", h("p", {}, h("button", { class: "plain", disabled: Boolean(busy), ...undo({ kind }) }, `Undo ${view.undo}`))),
    part("news", problem && fault(problem), view.note && h("p", { class: "banner note", "data-key": "note" }, view.note), busy && h("p", { class: "banner note", role: "status" }, `Working: ${busy}…`)),
    sample && !view.has_model && part("sample", sampleProgress(sample, columns), findForm(view)),
    view.stage && stageBanner(view),
    ruleEditor({ kind }),
    !view.rolled_out && !view.stage?.is_of_these_states && states.length > 0 && rolloutForm(view),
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
    h("span", { class: "quiet" }, states.length ? "This replaces the states below." : "You need not wait for the whole sample. A state that it lacks is offered later."));

const stageBanner = ({ kind, stage, devices }) =>
  h("div", { class: "row ends publish stage", "data-key": "stage" },
    h("span", {}, `Model ${stage.model} is staged on ${stage.to}. It runs on ${count(stage.devices)} of ${counted(devices, "device")}.`),
    h("button", widen({ kind }), "Send it to all"),
    h("button", { class: "plain", ...withdraw({ kind }) }, "Withdraw it"));

const rolloutForm = ({ kind, has_model: hasModel, busy, stage }) =>
  h("form", { class: "row ends publish", ...rollOut({ kind, staged: stage?.model }) },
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
  const key = cardKey(kind, state);
  const unsaved = typed.has(key);
  const nameField = {
    name: "called", value: typed.get(key) ?? name, required: "", maxlength: 64, autocomplete: "off", "aria-label": "Name",
    "data-card": key, "data-saved": name,
  };
  return h("article", { class: offer && "offer", "data-key": offer ? `offer ${offer}` : `state ${name}`, style: { borderTopColor: colour } },
    h("form", { class: "row", ...(offer ? accept({ kind, offer }) : rename({ kind, state: name })) },
      h("input", { ...nameField, placeholder: offer && "Name this new state" }),
      h("button", { class: !offer && !unsaved && "plain" }, offer ? "Add it" : "Rename")),
    unsaved && h("p", { class: "banner note", role: "status", "data-key": "unsaved" }, "This name is not saved yet."),
    columns.map(columnLine),
    Object.entries(state.stretch).map(([column, values]) => stretchChart(column, values, state)),
    h("p", { class: "sentence" }, sentence),
    state.by_hour && byHour(state),
    state.devices.length > 0 && h("p", { class: "under" }, "seen on", state.devices.slice(0, 4).map((id) => subjectLink({ id }))),
    h("div", { class: "row actions" }, offer ? h("button", { class: "plain", ...dismiss({ kind, offer }) }, "Dismiss") : stateActions(state, view)));
}

/** A typical stretch of the state, on a scale of its own. */
function stretchChart(column, values, { colour, stretch_s: seconds }) {
  const known = values.filter((value) => value !== null);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const points = values.flatMap((value, index) => (value === null ? [] : [`${index},${1 - (value - low) / (high - low || 1)}`]));
  const caption = `${column} over ${format.span(seconds)}: ${figure(low, 3)} to ${figure(high, 3)}`;
  const frame = { viewBox: `0 -0.1 ${Math.max(values.length - 1, 1)} 1.2`, preserveAspectRatio: "none", width: "100%", height: 36 };
  return known.length > 0 && h("div", { class: "stretch", "data-key": column },
    svg("svg", { ...frame, role: "img", "aria-label": caption },
      svg("polyline", { points: points.join(" "), fill: "none", stroke: colour, "stroke-width": 1.5, "vector-effect": "non-scaling-stroke" })),
    h("small", { class: "quiet" }, caption));
}

function stateActions({ name: state, alarm, merged }, { kind, states }) {
  const others = states.map(({ name }) => [name, name]).filter(([name]) => name !== state);
  return [
    h("button", { class: alarm ? "danger" : "plain", "aria-pressed": String(alarm), ...markAlarm({ kind, state, alarm: !alarm }), "data-key": "alarm" }, "Alarm"),
    h("button", { class: "plain", ...split({ kind, state }) }, merged ? "Split into its parts" : "Split"),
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

addEventListener("input", ({ target: { dataset, value } }) => {
  if (!dataset.card) return;
  const wasUnsaved = typed.has(dataset.card);
  if (value.trim() === dataset.saved) typed.delete(dataset.card);
  else typed.set(dataset.card, value);
  if (typed.has(dataset.card) !== wasUnsaved) dispatchEvent(new Event("refresh"));
});

addEventListener("beforeunload", (event) => typed.size > 0 && event.preventDefault());

addEventListener("change", ({ target: { dataset, value } }) => {
  if (!dataset.axis) return;
  chosenAxes.get(dataset.kind)[dataset.axis] = value;
  dispatchEvent(new Event("refresh"));
});
