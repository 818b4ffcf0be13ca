// What is behind a device's state: the columns that speak for it, and its raw reading.

import { action, orError, post, subjectPath } from "./api.js";
import { rangeChart, scaleOf } from "./charts.js";
import { fault, h } from "./dom.js";
import * as format from "./format.js";

const { figure } = format;

/** The last fetch. What it had to say is dropped once the device's status has changed. */
let fetched = {};

const fetchReading = action("fetch", async ({ id }, _, button) => {
  const asked = (fetched = { id, status: button.dataset.status, answer: { detail: "Asking the device…" } });
  dispatchEvent(new Event("refresh"));
  asked.answer = await orError(post(`readings/${subjectPath(id)}`));
  asked.at = Date.now() / 1000;
});

export function rawReading({ id, status, heard, fetch_bytes: cost }, stored) {
  if (fetched.at) fetched.heard ??= heard;
  const isOver = fetched.status !== status || (fetched.at && fetched.heard !== heard);
  if (fetched.id !== id || (isOver && !fetched.answer.values)) fetched = { answer: {} };
  const { error, detail, time } = fetched.answer;
  // The store trails a fetch by a moment, and may be away.
  const reading = time >= (stored?.time ?? 0) ? fetched.answer : stored;
  return [
    h("h3", {}, "Raw reading"),
    cost != null && h("p", { class: "row" },
      h("button", { class: "plain", ...fetchReading({ id }), "data-status": status }, "Fetch it now"),
      h("span", { class: "quiet" }, `Costs up to ${format.bytes(cost)} of the budget.`)),
    h("div", { id: "fetching", role: "status" }, error ? fault(error) : detail && h("p", { class: "quiet" }, detail)),
    h("div", { id: "reading" }, reading && [
      h("p", { class: "quiet" }, reading.time === null ? "The latest that it has sent" : `Taken ${format.moment(reading.time)}`),
      h("dl", {}, reading.values.map(({ feature, value }) => h("div", {}, h("dt", {}, feature), h("dd", {}, figure(value))))),
    ]),
  ];
}

export function explanation({ state, time, columns }, now) {
  const colour = format.stateColour(state);
  const basis = time === null ? "in general; fetch a reading to see this device" : ["from its reading ", format.ago(time, now)];
  const line = ({ column, value, usual, otherwise }) => {
    const bands = [{ ...otherwise, colour: "var(--quiet)" }, { ...usual, colour }].filter((band) => "low" in band);
    const scale = scaleOf([value, ...bands.flatMap(({ low, high }) => [low, high])]);
    return h("div", { class: "column" },
      h("span", {}, column, value !== null && h("b", {}, ` ${figure(value, 4)}`)),
      rangeChart(scale, { bands, mark: value }),
      usual && h("small", {}, `${figure(usual.low, 3)} to ${figure(usual.high, 3)}`));
  };
  return [
    h("h3", {}, h("span", {}, "Why ", h("bdi", {}, state)), h("small", {}, basis)),
    columns.map(line),
    h("p", { class: "row legend" },
      h("span", {}, format.swatch(colour), "usual in this state"), h("span", {}, format.swatch("var(--line-strong)"), "in the others")),
  ];
}
