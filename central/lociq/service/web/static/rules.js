// Thresholds, dragged over a device's recent readings, with the states and hours that they give.
//
// The central works out each preview with the code that the devices run.

import { action, get, orError, post, send, subjectPath } from "./api.js";
import { bandChart } from "./charts.js";
import { fault, field, h, select, show, svg, table } from "./dom.js";
import * as format from "./format.js";

const RANGES = [[3600, "hour"], [6 * 3600, "6 hours"], [86400, "day"], [7 * 86400, "week"]];
const RELOAD_MS = 1500;

/** By key: one for each kind's card, and one for each device's panel that has been opened. */
const editors = new Map();

/** With a `device` it draws that one, and otherwise offers the kind's. */
export function ruleEditor({ kind, device }) {
  const key = JSON.stringify([kind, device]);
  if (!editors.has(key)) editors.set(key, { key, kind, device, isFixed: Boolean(device), delays: { delay_on_s: 0, delay_off_s: 0 }, loadedAt: -Infinity });
  const editor = editors.get(key);
  if (performance.now() > editor.loadedAt + RELOAD_MS) load(editor);
  return h("div", { class: "rules", "data-key": `rules ${key}`, "data-editor": key }, content(editor));
}

const editorOf = (element) => editors.get(element.closest?.("[data-editor]")?.dataset.editor);

function redraw(editor) {
  for (const element of [...document.querySelectorAll("[data-editor]")].filter((each) => editorOf(each) === editor)) {
    show(element, content(editor));
    // A field that has been typed in no longer follows its attribute.
    for (const input of element.querySelectorAll('[name="threshold"]:not(:focus)')) input.value = input.defaultValue;
  }
}

async function load(editor) {
  editor.loadedAt = Infinity;
  if (!editor.isFixed) {
    const { items = [] } = await orError(get("subjects", { of_kind: editor.kind, kind: "device", sort: "-heard" }));
    editor.devices = items.filter(({ group, status, id }) => !group && (status !== "offline" || id === editor.device)).sort((a, b) => a.id.localeCompare(b.id));
    editor.device ??= editor.devices[0]?.id;
  }
  const { device } = editor;
  const recent = device && (await orError(loadRecent(subjectPath(device))));
  editor.loadedAt = performance.now();
  if (!recent || device !== editor.device || JSON.stringify(recent) === JSON.stringify(editor.recent)) return redraw(editor);
  const isNew = JSON.stringify(recent.thresholds) !== JSON.stringify(editor.recent?.thresholds) || !recent.thresholds?.length;
  editor.recent = recent;
  if (!recent.error) {
    editor.isOpen ??= !recent.has_model && !editor.isFixed;
    if (isNew) editor.thresholds = recent.thresholds.length ? structuredClone(recent.thresholds) : suggested(recent, editor.column);
  }
  changed(editor);
}

const keyOf = ({ state, column, side }) => `${state}.${column}.${side}`;

/** With the device's own thresholds in place of its kind's. */
async function loadRecent(path) {
  const recent = await get(`recent/${path}`);
  const { thresholds: own = {} } = recent.thresholds.length ? await orError(get(`thresholds/${path}`)) : {};
  const thresholds = recent.thresholds.map((each) => ({ ...each, value: own[keyOf(each)] ?? each.value }));
  return { ...recent, thresholds, has_own: Object.keys(own).length > 0 };
}

const valuesOf = ({ columns, rows }, column) => rows.map((row) => row[columns.indexOf(column)]);

/** A power's standby and its full load lie decades apart, so such a column is drawn by its logarithm. */
function scaleFor(values) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const knee = low >= 0 && high > 30 * low ? high / 1000 : null;
  const [warp, unwarp] = knee ? [(value) => Math.asinh(value / knee), (warped) => knee * Math.sinh(warped)] : [Number, Number];
  const [bottom, height] = high > low ? [warp(low), warp(high) - warp(low)] : [low - 1, 2];
  return {
    share: (value) => 0.05 + (0.9 * (warp(value) - bottom)) / height,
    value: (share) => unwarp(bottom + (height * (share - 0.05)) / 0.9),
    /** To a hundredth of the chart's height, and no finer. */
    rounded(share) {
      const digits = -Math.floor(Math.log10(this.value(share + 0.01) - this.value(share)));
      return Number(this.value(share).toFixed(Math.min(Math.max(digits, 0), 20)));
    },
  };
}

/** In the widest gap between the values of `column`, or else of the column whose gap is widest. */
function suggested(recent, column) {
  const gaps = (recent.columns.includes(column) ? [column] : recent.columns).flatMap((name) => {
    const values = valuesOf(recent, name).filter(Number.isFinite);
    const scale = scaleFor(values);
    const shares = values.map(scale.share).sort((a, b) => a - b);
    // A gap with few readings on one side is more likely a spike's.
    return shares.map((share, index) => {
      const below = shares[index - 1] ?? share;
      return { name, score: (share - below) * Math.min(index / shares.length, 1 - index / shares.length, 0.05), value: scale.rounded((share + below) / 2) };
    });
  });
  const best = gaps.reduce((a, b) => (b.score > a.score ? b : a), gaps[0]);
  return best ? [{ state: "running", column: best.name, side: "above", value: best.value }] : [];
}

/** One preview is asked for at a time, and always one of the last change. */
async function changed(editor) {
  redraw(editor);
  editor.isStale = true;
  if (editor.isAsking) return;
  editor.isAsking = true;
  while (editor.isStale) {
    editor.isStale = false;
    editor.preview = editor.recent?.times?.length > 1 && editor.thresholds.length > 0 && (await orError(preview(editor)));
    redraw(editor);
  }
  editor.isAsking = false;
}

const preview = ({ device, thresholds, delays }) => post(`previews/${subjectPath(device)}`, { thresholds, ...delays });

const fetchRecent = action("fetch recent", async ({ key }, { seconds }) => {
  const editor = editors.get(key);
  await post(`recent/${subjectPath(editor.device)}`, { seconds: Number(seconds.value) });
  await load(editor);
});

const rollOut = action("roll rules out", async ({ key }) => {
  const editor = editors.get(key);
  return (await post("states/rules", { kind: editor.kind, rules: (await preview(editor)).rules })).detail;
});

const setOwn = action("own thresholds", async ({ key, method }) => {
  const { device, thresholds } = editors.get(key);
  const byName = Object.fromEntries(thresholds.map((each) => [keyOf(each), each.value]));
  return (await send(method, `thresholds/${subjectPath(device)}`, { thresholds: byName })).detail;
});

function content(editor) {
  const { key, recent, device, devices, thresholds, isOpen } = editor;
  if (!recent || (recent.error && !isOpen)) return null;
  const hasRules = recent.thresholds?.length > 0;
  const title = hasRules ? "Change a threshold…" : recent.has_model ? "Use a threshold in place of the learned model…" : "Set a threshold now, with no sample and no training";
  const isDrawn = recent.times?.length > 1 && thresholds.length > 0;
  return h("details", { open: isOpen && "" },
    h("summary", {}, title),
    isOpen && [
      h("form", { class: "row ends", ...fetchRecent({ key }) },
        devices && h("label", {}, "Device", select({ name: "device" }, devices.map(({ id, name }) => [id, name ?? id]), device)),
        h("label", {}, "Its last", select({ name: "seconds" }, RANGES, 86400)),
        h("button", { class: isDrawn && "plain" }, "Fetch its readings"),
        recent.fetch_bytes && h("span", { class: "quiet" }, `Costs up to ${format.bytes(recent.fetch_bytes)}.`)),
      h("div", { "data-key": "news", role: "status" }, recent.error ? fault(recent.error) : h("p", { class: "quiet footnote" }, whatWasFetched(recent))),
      isDrawn && drawing(editor, hasRules),
    ]);
}

function whatWasFetched({ waiting, times, columns }) {
  if (waiting) return "Asking the device. One that sleeps answers when it next wakes.";
  if (!times.length) return "";
  if (!columns.length) return "Its model keeps only statistics of windows, on which no threshold can be set.";
  const length = times.at(-1) - times[0];
  const step = length / Math.max(times.length - 1, 1);
  return `${format.counted(times.length, "reading")} over ${format.span(length)}.${step >= 10 ? ` A run of under ${format.span(step)} may not be among them.` : ""}`;
}

function drawing(editor, hasRules) {
  const { key, kind, device, recent, thresholds, delays, preview: found } = editor;
  const [start, end] = [recent.times[0], recent.times.at(-1)];
  const number = (label, name, value, more) => field(label, { name, value, type: "number", step: "any", class: "short", ...more });
  return h("div", { "data-key": "drawing" },
    [...new Set(thresholds.map(({ column }) => column))].map((column) => chart(editor, column)),
    h("div", { class: "preview", "data-key": "band" }, bandChart(found?.spans ?? [], start, end, colourOf)),
    h("div", { class: "axis" }, [0, 0.5, 1].map((share) => h("span", {}, format.tick(start + share * (end - start), end - start)))),
    h("div", { class: "row ends", "data-key": "numbers" },
      !hasRules && recent.columns.length > 1 && h("label", { "data-key": "column" }, "Column", select({ name: "column" }, recent.columns.map((name) => [name, name]), thresholds[0].column)),
      thresholds.map(({ state, column, side, value }, index) => number(`${state} while ${column} is ${side}`, "threshold", value, { "data-index": index })),
      !hasRules && [number("Starts after, in s", "delay_on_s", delays.delay_on_s, { min: 0 }), number("Lasts through pauses of, in s", "delay_off_s", delays.delay_off_s, { min: 0 })]),
    h("div", { class: "outcome totals", "data-key": "outcome" }, found?.error ? fault(found.error) : found && table(["It would have been", "For", "Starts"],
      Object.entries(found.totals).map(([state, { seconds, starts }]) =>
        [h("span", { class: "state" }, format.swatch(colourOf(state)), h("bdi", {}, state)), format.span(seconds), format.count(starts)]))),
    h("p", { class: "row footnote", "data-key": "buttons" },
      h("button", rollOut({ key }), kind ? `Roll it out to all of ${kind}` : "Roll it out to every device"),
      hasRules && h("button", { class: "plain", ...setOwn({ key, method: "PUT" }) }, `Only for ${editor.isFixed ? "this device" : editor.devices.find(({ id }) => id === device)?.name ?? device}`),
      recent.has_own && h("button", { class: "plain", ...setOwn({ key, method: "DELETE" }) }, "Back to its kind's")),
    found?.rules && h("details", { "data-key": "file" }, h("summary", {}, "As a rules file"), h("pre", {}, found.rules)));
}

/** States that the fleet does not have yet take the colours that they will have. */
const colourOf = (state) => format.stateColour(state, state === "off" ? "var(--line-strong)" : format.colour(0));

function chart({ recent, thresholds }, column) {
  const values = valuesOf(recent, column);
  const scale = chartScale(recent, column);
  const [start, end] = [recent.times[0], recent.times.at(-1)];
  const steps = values.map((value, index) => {
    const [x, y] = [((1000 * (recent.times[index] - start)) / (end - start)).toFixed(1), (100 - 100 * scale.share(value)).toFixed(1)];
    return value === null ? "" : values[index - 1] == null ? `M${x} ${y}` : `H${x}V${y}`;
  });
  const top = (share) => `${100 - 100 * Math.min(Math.max(share, 0), 1)}%`;
  return h("div", { class: "plot", "data-key": `plot ${column}`, "data-column": column },
    svg("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": column }, svg("path", { d: steps.join("") })),
    [0.05, 0.5, 0.95].map((share) => h("small", { style: { top: top(share) } }, format.figure(scale.rounded(share)))),
    thresholds.map((each, index) => each.column === column &&
      h("div", { class: "handle", "data-key": index, "data-index": index, style: { top: top(scale.share(each.value)) } },
        h("span", {}, `${column} ${each.side} ${format.figure(each.value)}`))));
}

/** It takes in the thresholds in force, but not one that is being dragged, or it would move away. */
const chartScale = (recent, column) =>
  scaleFor([...valuesOf(recent, column), ...recent.thresholds.filter((each) => each.column === column).map(({ value }) => value)]);

addEventListener("pointerdown", ({ target, pointerId }) => target.closest(".handle")?.setPointerCapture(pointerId));
addEventListener("pointermove", ({ target, pointerId, clientY }) => {
  if (!target.matches?.(".handle") || !target.hasPointerCapture(pointerId)) return;
  const [editor, plot] = [editorOf(target), target.parentElement];
  const { bottom, height } = plot.getBoundingClientRect();
  const value = chartScale(editor.recent, plot.dataset.column).rounded(Math.min(Math.max((bottom - clientY) / height, 0), 1));
  editor.thresholds[target.dataset.index].value = value;
  changed(editor);
});

addEventListener("input", ({ target }) => {
  const [editor, { name, value, valueAsNumber: number }] = [editorOf(target), target];
  if (!editor || name === "seconds" || (target.type === "number" && Number.isNaN(number))) return;
  if (name === "device") return load(Object.assign(editor, { device: value }));
  if (name === "threshold") editor.thresholds[target.dataset.index].value = number;
  else if (name === "column") {
    const found = suggested(editor.recent, (editor.column = value));
    if (found.length) editor.thresholds = found;
  } else editor.delays[name] = number;
  changed(editor);
});

addEventListener("toggle", ({ target }) => {
  if (target.parentElement?.dataset.editor) redraw(Object.assign(editorOf(target), { isOpen: target.open }));
}, true);
