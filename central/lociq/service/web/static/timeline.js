// A subject's states over time, with its labels and its values, and the form that labels a stretch.

import { action, get, orError, post, send, subjectPath } from "./api.js";
import { stepChart } from "./charts.js";
import { byId, fault, field, h, select, table } from "./dom.js";
import * as format from "./format.js";
import { link, RANGES, view } from "./view.js";

const FIRST_STRETCHES = 6;
const MORE_STRETCHES = 50;
const NEW_STATE = "";

let listed = { id: null, count: FIRST_STRETCHES };
/** What the form starts with. It must not change under the operator's hands. */
let preset;
/** A label whose name is no state, until the operator says what was meant. */
let doubt;

export async function loadTimeline(id, now) {
  const since = now - RANGES[view().range ?? "hour"];
  const [history, values, labels] = await Promise.all([
    orError(get(`history/${subjectPath(id)}`, { since })),
    get(`values/${subjectPath(id)}`, { since }).catch(() => ({ series: [] })),
    get(`labels/${subjectPath(id)}`, { since }).catch(() => []),
  ]);
  if (listed.id !== id) [listed, preset] = [{ id, count: FIRST_STRETCHES }, null];
  return { since, history, series: values.series, labels };
}

const showMore = action("more stretches", () => void (listed.count += MORE_STRETCHES));

const choose = action("choose", (_, __, { dataset }) => {
  const form = byId("label");
  if (!form) return;
  // Rounded inwards, so that it takes in no reading of the state before.
  form.elements.start.value = localTime(Math.min(Math.ceil(dataset.start), dataset.end));
  form.elements.end.value = localTime(dataset.end);
  form.elements.state.focus();
});

const chooser = ({ start, end }) => ({ ...choose({ start }), "data-start": start, "data-end": end });

const localTime = (seconds) =>
  new Date(1000 * (Math.floor(seconds) - 60 * new Date(1000 * seconds).getTimezoneOffset())).toISOString().slice(0, 19);

const whatItWas = ({ state, status, watched }) => state ?? (watched ? status : "central was down");

export function timeline(subject, { since, history, series, labels }, now) {
  const chosen = view().range ?? "hour";
  const heading = h("h3", {}, "Timeline", h("span", { class: "chips" }, Object.keys(RANGES).map((range) =>
    h("a", { href: link({ range }), "aria-current": range === chosen }, range))));
  if (history.error) return [heading, fault(history.error)];
  const { spans, complete } = history;
  const start = Math.max(since, spans[0]?.start ?? since);
  const length = Math.max(now - start, 1);
  const place = (from, to) => {
    const left = Math.max(from - start, 0);
    return { left: `${(100 * left) / length}%`, width: `${(100 * (to - start - left)) / length}%` };
  };
  // The table below gives the keyboard the same choices, without a thousand stops.
  const block = (span) => h("button", {
    class: span.state === null && (span.watched ? "gap" : "gap unwatched"),
    title: `${whatItWas(span)}, from ${format.moment(span.start)} for ${format.span(span.end - span.start)}`,
    tabindex: -1,
    ...chooser(span),
    style: { ...place(span.start, span.end), background: span.state === null ? "" : format.stateColour(span.state) },
  });
  const labelMark = (label) => h("button", {
    title: `labelled ${label.state}, from ${format.moment(label.start)} to ${format.moment(label.end)}`,
    ...chooser({ start: Math.floor(label.start), end: Math.ceil(label.end) }),
    style: { ...place(label.start, label.end), background: format.stateColour(label.state) },
  });
  const unlisted = spans.length - listed.count;
  return [
    heading,
    h("div", { class: "ribbon", "data-key": "ribbon" }, spans.map(block)),
    labels.length > 0 && h("div", { class: "ribbon labels", "data-key": "labels", role: "group", "aria-label": "Labels" }, labels.map(labelMark)),
    h("div", { class: "axis", "data-key": "axis" }, [0, 0.5, 1].map((share) => h("span", {}, format.tick(start + share * length, length)))),
    series.filter(({ points }) => points.length).map((each) => valueChart(each, subject, start, now)),
    table(["From", "State", "For"], spans.slice(-listed.count).reverse().map((span) => ({
      key: span.start,
      cells: [
        subject.can_label
          ? h("button", { class: "link", title: "Choose this stretch for a label", ...chooser(span) }, format.moment(span.start))
          : format.moment(span.start),
        [stretchTag(span), span.late && h("small", {}, "told late")],
        format.span(span.end - span.start),
      ],
    }))),
    unlisted > 0 && h("button", { class: "link", ...showMore() }, `Show earlier stretches (${format.count(unlisted)} more)`),
    !complete && h("p", { class: "quiet" }, "Only the latest changes are drawn; lociq export gives them all."),
  ];
}

function stretchTag(span) {
  if (span.state !== null) return format.stateTag(span.state);
  return span.watched ? format.statusTag(span.status) : h("span", { class: "quiet" }, whatItWas(span));
}

function valueChart({ column, points }, subject, start, now) {
  const values = points.map(([, value]) => value);
  return h("div", { class: "value", "data-key": `value ${column}` },
    h("p", { class: "row" }, h("span", {}, column),
      column in (subject.values ?? {}) && [h("b", {}, format.figure(subject.values[column])), h("small", {}, format.ago(subject.value_times[column], now))],
      h("small", { class: "last" }, `${format.figure(Math.min(...values), 4)} to ${format.figure(Math.max(...values), 4)}`)),
    stepChart(column, points, start, now));
}

const giveLabel = action("label", async ({ id }, { state, fresh, start, end }, button) => {
  const seconds = (input) => new Date(input.value).getTime() / 1000;
  const given = button.name === "withdraw" ? null : state.value === NEW_STATE ? fresh.value.trim() : state.value;
  if (given === "") throw new Error("Type the name of the new state.");
  const label = { subject: id, state: given, start: seconds(start), end: seconds(end) };
  doubt = null;
  try {
    await post("labels", label);
  } catch (error) {
    if (error.answer?.nearest === undefined) throw error;
    doubt = { label, nearest: error.answer.nearest };
    return null;
  }
  return given === null ? `Withdrew the labels of ${id} in that time.` : `Labelled ${id} as ${given}.`;
});

const settle = action("settle", async (label) => {
  doubt = null;
  await post("labels", label);
  return `Labelled ${label.subject} as ${label.state}.`;
});

const askWhichState = ({ label, nearest }) =>
  h("p", { class: "row banner note", "data-key": "doubt" }, `There is no state “${label.state}” yet.`,
    nearest && h("button", { type: "button", ...settle({ ...label, state: nearest }) }, `I meant ${nearest}`),
    h("button", { type: "button", class: "plain", ...settle({ ...label, new: true }) }, "Make it a new state"));

const calibrate = action("calibrate", async ({ id, method }) => (await send(method, `calibrations/${subjectPath(id)}`)).detail);

export function labelForm({ id, states, model, calibration, last_state: last }, now) {
  preset ??= { time: now, state: last };
  const time = { type: "datetime-local", step: 1, required: "", value: localTime(preset.time) };
  return [
    h("form", { id: "label", ...giveLabel({ id }) },
      h("h3", {}, "What it really was"),
      h("p", { class: "row" }, field("From", { name: "start", ...time }), field("To", { name: "end", ...time })),
      h("p", { class: "row" },
        select({ name: "state", "aria-label": "State" }, [...states.map((state) => [state, state]), [NEW_STATE, "a new state…"]], preset.state),
        h("input", { name: "fresh", class: "fresh", maxlength: 64, placeholder: "Its name", "aria-label": "The new state's name" }),
        h("button", { name: "give" }, "Give label"),
        h("button", { name: "withdraw", class: "plain" }, "Withdraw labels")),
      doubt?.label.subject === id && askWhichState(doubt)),
    model && !id.startsWith("group/") && h("details", { "data-key": id },
      h("summary", {}, calibration ?? "It reads differently from the others…"),
      h("p", { class: "quiet" }, "Label some of its stretches. A calibration then corrects this device alone, for a few bytes."),
      h("p", { class: "row" },
        h("button", { class: "plain", ...calibrate({ id, method: "POST" }) }, "Calibrate from its labels"),
        calibration && h("button", { class: "plain", ...calibrate({ id, method: "DELETE" }) }, "Remove its calibration"))),
  ];
}
