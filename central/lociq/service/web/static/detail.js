// One device or group: its facts, its timeline, its raw reading, and labels for it.

import { get, link, post, sendLabel, subjectPath, view } from "./api.js";
import { byId, h, show, table } from "./dom.js";
import * as format from "./format.js";
import { confidenceCell, stateCell, subjectLink } from "./list.js";

const RANGES = { "10 min": 600, hour: 3600, day: 86400, week: 7 * 86400, month: 31 * 86400 };
const LISTED_SPANS = 8;

const form = byId("label");
let opened, fetched;

export async function loadDetail(now) {
  const { open, range } = view();
  if (!open) return null;
  const since = now - (RANGES[range] ?? RANGES.hour);
  const failure = (error) => ({ error: error.message });
  const [subject, history, readings] = await Promise.all([
    get(`subjects/${subjectPath(open)}`).catch(failure),
    get(`history/${subjectPath(open)}`, { since }).catch(failure),
    open.startsWith("group/") ? [] : get(`readings/${subjectPath(open)}`).catch(() => []),
  ]);
  return { id: open, subject, history, since, stored: readings[0] };
}

export function showDetail(detail, fleet) {
  byId("detail").hidden = !detail;
  const isNew = detail?.id !== opened;
  if (isNew) {
    opened = detail?.id;
    fetched = undefined;
    show(byId("fetching"));
    chooseSpan(fleet.time, fleet.time);
  }
  if (!detail) return;
  const { id, subject } = detail;
  show(byId("facts"),
    h("h2", {}, id, h("a", { class: "close", href: link({ open: null }), "aria-label": "Close" }, "×")),
    subject.error ? h("p", { class: "alert" }, subject.error) : facts(subject, fleet.time));
  byId("timeline").hidden = Boolean(subject.error);
  form.hidden = Boolean(subject.error || subject.group); // a label is for the group
  byId("raw").hidden = subject.fetch_bytes == null;
  if (subject.error) return;
  show(byId("timeline"), timeline(detail, fleet.time));
  show(byId("fetch-cost"), `Costs up to ${format.bytes(subject.fetch_bytes ?? 0)} of the budget.`);
  // The store trails a fetch by a moment, and may be away.
  showReading(fetched?.time >= (detail.stored?.time ?? 0) ? fetched : detail.stored);
  show(form.elements.state, fleet.states.map(({ state }) => h("option", { value: state }, state)));
  if (isNew && subject.last_state !== null) form.elements.state.value = subject.last_state;
}

function facts(subject, now) {
  const pairs = [
    ["Confidence", confidenceCell(subject) || "none"],
    ["Heard", format.ago(subject.heard, now)],
    ["Model", h("code", {}, subject.model ?? "none")],
    ["Data", format.bytes(subject.data_bytes)],
    ["Upkeep", format.bytes(subject.upkeep_bytes)],
    subject.group && [`${subject.role} of`, subjectLink(`group/${subject.group}`)],
  ];
  return [
    h("p", { class: "big" }, stateCell(subject), format.statusTag(subject.status)),
    subject.problem && h("p", { class: "alert" }, subject.problem),
    h("dl", {}, pairs.filter(Boolean).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)))),
    subject.members.length > 0 && table(["Member", "Role", "Its own view", "Status"], subject.members.map((member) =>
      [subjectLink(member.id), member.role, stateCell(member), format.statusTag(member.status)])),
  ];
}

function timeline({ history, since }, now) {
  const chosen = view().range ?? "hour";
  const heading = h("h3", {}, "Timeline", h("span", { class: "chips" }, Object.keys(RANGES).map((range) =>
    h("a", { href: link({ range }), "aria-current": range === chosen }, range))));
  if (history.error) return [heading, h("p", { class: "alert" }, history.error)];
  const start = history.spans[0]?.start ?? since;
  const length = Math.max(now - start, 1);
  const block = (entry) => h("i", {
    class: entry.state === null && "gap",
    title: `${entry.state ?? entry.status}, from ${format.moment(entry.start)} for ${format.span(entry.end - entry.start)}`,
    "data-start": entry.start,
    "data-end": entry.end,
    style: {
      left: `${(100 * (entry.start - start)) / length}%`,
      width: `${(100 * (entry.end - entry.start)) / length}%`,
      background: entry.state === null ? "" : format.stateColour(entry.state),
    },
  });
  return [
    heading,
    h("div", { class: "ribbon" }, history.spans.map(block)),
    h("div", { class: "axis" }, [0, 0.5, 1].map((share) => h("span", {}, format.tick(start + share * length, length)))),
    !history.complete && h("p", { class: "quiet" }, "Only the latest changes are drawn; lociq export gives them all."),
    table(["From", "State", "For"], history.spans.slice(-LISTED_SPANS).reverse().map((entry) => [
      format.moment(entry.start),
      entry.state === null ? format.statusTag(entry.status) : format.stateTag(entry.state),
      format.span(entry.end - entry.start),
    ])),
  ];
}

function chooseSpan(start, end) {
  const local = (seconds) => 1000 * (Math.floor(seconds) - 60 * new Date(1000 * seconds).getTimezoneOffset());
  // Rounded inwards, so that it takes in no reading of the state before.
  form.elements.start.valueAsNumber = local(Math.min(Math.ceil(start), end));
  form.elements.end.valueAsNumber = local(end);
}

byId("timeline").addEventListener("click", ({ target: { dataset } }) => {
  if (dataset.start) chooseSpan(Number(dataset.start), Number(dataset.end));
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const { state, start, end } = form.elements;
  const seconds = (input) => new Date(input.value).getTime() / 1000;
  const given = event.submitter.name === "give" ? state.value : null;
  sendLabel({ subject: opened, state: given, start: seconds(start), end: seconds(end) });
});

byId("fetch").addEventListener("click", async ({ target: button }) => {
  const device = opened;
  button.disabled = true;
  show(byId("fetching"), h("p", { class: "quiet" }, "Asking the device…"));
  const answer = await post(`readings/${subjectPath(device)}`).catch((error) => ({ error: error.message }));
  button.disabled = false;
  if (device !== opened) return;
  show(byId("fetching"), !answer.values && h("p", { class: answer.error ? "alert" : "quiet" }, answer.error ?? answer.detail));
  if (answer.values) showReading((fetched = answer));
});

function showReading(reading) {
  show(byId("reading"), reading && [
    h("p", { class: "quiet" }, `Taken ${format.moment(reading.time)}`),
    h("dl", {}, reading.values.map(({ feature, value }) =>
      h("div", {}, h("dt", {}, feature), h("dd", {}, value === null ? "missing" : format.figure(value))))),
  ]);
}
