// The panel of one device or group. It opens and closes without asking the central.

import { action, get, orError, post, send, shownBefore, subjectPath } from "./api.js";
import { acknowledge } from "./attention.js";
import { byId, fault, field, h, select, show, table } from "./dom.js";
import * as format from "./format.js";
import { stateCell, statusCell, subjectLink, tagLinks } from "./list.js";
import { explanation, rawReading } from "./readings.js";
import { ruleEditor } from "./rules.js";
import { loadRuns, meters, runs } from "./runs.js";
import { daysInState, loadDays } from "./time.js";
import { labelForm, loadTimeline, timeline } from "./timeline.js";
import { link, view } from "./view.js";

const MUTES = [["1h", "1 hour"], ["8h", "8 hours"], ["1d", "1 day"], ["7d", "1 week"], ["30d", "30 days"]];

const panel = byId("detail");
const narrow = matchMedia("(max-width: 700px)");
let opened, opener;

export function followOpened() {
  const { open } = view();
  const wasInside = panel.contains(document.activeElement);
  byId("close").href = link({ open: null });
  panel.hidden = !open;
  document.querySelector("main").inert = Boolean(open) && narrow.matches; // the panel covers it
  if (open === opened) return;
  if (open) {
    if (!wasInside) opener = document.activeElement;
    show(byId("detail-title"), open);
    show(byId("detail-body"), h("section", { class: "quiet" }, "Loading…"));
    panel.scrollTop = 0;
    panel.focus();
  } else if (wasInside || document.activeElement === document.body) {
    const row = [...document.querySelectorAll("#subjects .id")].find((each) => each.dataset.key === opened);
    (opener?.isConnected && opener.matches("a") ? opener : row ?? byId("list")).focus();
  }
  opened = open;
}

narrow.addEventListener("change", followOpened);

export async function loadDetail(fleet) {
  const { open: id } = view();
  if (!id) return null;
  const path = subjectPath(id);
  const subject = await orError(get(`subjects/${path}`));
  if (subject.error && !subject.retired) {
    // An alert may be of a whole site, which has its place in the list and no panel.
    const isSite = fleet.sites > 0 && (await get("sites", { search: id, limit: 1 })).items[0]?.id === id;
    if (isSite) location.replace(link({ site: id }, {}));
    return { id, subject };
  }
  const isDevice = !id.startsWith("group/") && !subject.retired;
  const [past, ran, days, readings, reasons] = await Promise.all([
    loadTimeline(id, subject.retired ?? fleet.time),
    loadRuns(id),
    loadDays({ subject: id }, 7),
    isDevice ? get(`readings/${path}`).catch(() => []) : [],
    isDevice && subject.state !== null ? get(`explanations/${path}`).catch(() => null) : null,
  ]);
  return { id, subject, past, ran, days, stored: readings[0] ?? latestOf(subject), reasons };
}

const latestOf = ({ reading }) =>
  reading && { time: null, values: Object.entries(reading).map(([feature, value]) => ({ feature, value })) };

export function showDetail(detail, fleet) {
  if (!detail || detail.id !== opened) return;
  const { id, subject, past, ran, days, stored, reasons } = detail;
  show(byId("detail-title"), subject.name ?? id, subject.name && h("small", {}, id));
  const section = (name, content) => content && h("section", { id: name, "data-key": name }, content);
  if (!past) return show(byId("detail-body"), section("facts", fault(subject.error)));
  const { retired } = subject;
  show(byId("detail-body"),
    section("facts", retired ? [h("p", { class: "big" }, "Retired"), h("p", { class: "quiet" }, `Its history is kept, and ends ${format.moment(retired)}.`)] : facts(subject, fleet.time)),
    section("timeline", timeline(subject, past, retired ?? fleet.time)),
    section("runs", runs(ran, subject)),
    section("threshold", subject.fetch_bytes != null && !subject.group && ruleEditor({ kind: subject.kind ?? "", device: id })),
    section("labelling", subject.can_label && labelForm(subject, fleet.time)),
    section("why", reasons?.columns.length > 0 && explanation(reasons, fleet.time)),
    section("raw", (subject.fetch_bytes != null || stored) && rawReading(subject, stored)),
    section("days", days.days?.length > 0 && [h("h3", {}, "The last 7 days"), daysInState(days)]),
    section("meters", !retired && meters(subject)),
    section("manage", !retired && manage(subject)));
}

function facts(subject, now) {
  const { id, model, wanted_model: wanted, state } = subject;
  const pairs = [
    state !== null && ["Since", subject.since === null ? "unknown" : format.moment(subject.since)],
    state !== null && ["Confidence", format.percent(subject.confidence)],
    ["Heard", format.ago(subject.heard, now)],
    subject.kind && ["Kind", subject.kind],
    ["Model", [h("code", {}, model ?? "none"), wanted && wanted !== model && h("div", { class: "under" }, `waits for ${wanted}`)]],
    subject.site && ["Site", h("a", { class: "link", href: link({ site: subject.site }, {}) }, subject.site)],
    !subject.site && ["Data", format.bytes(subject.data_bytes)],
    !subject.site && ["Upkeep", format.bytes(subject.upkeep_bytes)],
    subject.group && [`${subject.role} of`, subjectLink({ id: `group/${subject.group}` })],
  ];
  const alertLine = ({ rule, subject: of, evidence, since, acknowledged }) =>
    h("div", { class: `item ${acknowledged ? "seen" : "severe"}`, "data-key": rule },
      h("b", {}, rule),
      h("span", { class: "quiet" }, `${evidence}, `, format.lasting(since, now)),
      acknowledged ? h("span", { class: "quiet" }, "acknowledged") : h("button", { class: "plain", ...acknowledge({ rule, subject: of }) }, "Acknowledge"));
  return [
    h("p", { class: "big" }, stateCell(subject), statusCell(subject)),
    subject.problem && fault(subject.problem),
    subject.open_alerts.map(alertLine),
    (subject.note || subject.tags.length > 0) && h("p", { class: "row", "data-key": "note" }, tagLinks(subject.tags), h("span", { class: "note-text" }, subject.note)),
    h("dl", {}, pairs.filter(Boolean).map(([name, value]) => h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value)))),
    !model && subject.columns.length > 0 && h("p", { class: "quiet", "data-key": "columns" }, `Its columns: ${subject.columns.join(", ")}`),
    subject.members.length > 0 && table(["Member", "Role", "Its own view", "Status"], subject.members.map((member) =>
      ({ key: member.id, cells: [subjectLink(member), member.role, stateCell(member), format.statusTag(member.status)] }))),
  ];
}

const tagsIn = (text) => text.split(",").map((tag) => tag.trim()).filter(Boolean);

/** Only what was typed is sent, so that it cannot undo what others have changed meanwhile. */
const register = action("register", async ({ id }, { called, note, tags }) => {
  const change = { was: {} };
  const typed = Object.entries({ name: called, note }).filter(([, input]) => shownBefore.has(input));
  for (const [key, input] of typed) [change[key], change.was[key]] = [input.value, shownBefore.get(input)];
  if (shownBefore.has(tags)) {
    const [before, after] = [shownBefore.get(tags), tags.value].map(tagsIn);
    change.add_tags = after.filter((tag) => !before.includes(tag));
    change.remove_tags = before.filter((tag) => !after.includes(tag));
  }
  const path = `subjects/${subjectPath(id)}`;
  const saved = await send("PATCH", path, change).catch(async (error) => {
    const { given_name: name, note: text } = await get(path); // the refusal has shown these
    for (const [key, input] of typed) shownBefore.set(input, key === "name" ? name : text);
    throw error;
  });
  [called.defaultValue, note.defaultValue, tags.defaultValue] = [saved.name, saved.note, saved.tags.join(", ")];
  called.form.reset();
  return "Saved.";
});

const mute = action("mute", async ({ id }, fields) => {
  const { until } = await post("mutes", { subject: id, for: fields.duration.value, reason: fields.reason.value });
  return `${id} raises no alert until ${format.moment(until)}.`;
});

const unmute = action("unmute", async ({ id }) => (await send("DELETE", `mutes/${subjectPath(id)}`)).detail);

const retire = action("retire", async ({ id }) => {
  const { detail } = await send("DELETE", `subjects/${subjectPath(id)}`);
  location.hash = link({ open: null });
  return detail;
});

/** For a device, a group or a site. */
export const muting = ({ id, muted_until: until, mute_reason: reason }) => (until === null
  ? h("form", { class: "row ends", ...mute({ id }) },
    h("label", {}, "Mute its alerts for", select({ name: "duration" }, MUTES)),
    field("Why", { name: "reason", maxlength: 200, autocomplete: "off" }),
    h("button", { class: "plain" }, "Mute"))
  : h("p", { class: "row" }, `Muted until ${format.moment(until)}${reason ? `: ${reason}` : ""}`,
    h("button", { class: "plain", ...unmute({ id }) }, "Unmute")));

function manage(subject) {
  const { id, given_name: name, name: shownName, tags, note } = subject;
  return [
    h("h3", {}, "Name and maintenance"),
    h("form", { class: "fields", ...register({ id }) },
      field("Name", { name: "called", value: name, placeholder: shownName, maxlength: 200, autocomplete: "off" }),
      field("Tags, with commas between", { name: "tags", value: tags.join(", "), autocomplete: "off" }),
      h("label", { class: "wide" }, "Note", h("textarea", { name: "note", rows: 2, maxlength: 2000 }, note)),
      h("button", {}, "Save")),
    muting(subject),
    h("details", { "data-key": id },
      h("summary", {}, "Retire it…"),
      h("p", { class: "quiet" }, "It leaves this list, the broker, Home Assistant and the budget. Its history is kept. Stop its agent first, or it will join anew."),
      h("button", { class: "danger", ...retire({ id }) }, `Retire ${id}`)),
  ];
}
