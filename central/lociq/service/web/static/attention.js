// The top of the page: what needs somebody, the worst first. The header takes its colour from it.

import { action, post } from "./api.js";
import { byId, fault, h, show, table } from "./dom.js";
import * as format from "./format.js";
import { subjectLink } from "./list.js";
import { link } from "./view.js";

const { counted } = format;
const CONCERNS = {
  offline: "Offline",
  stale: "No sound reading",
  unknown: "State unknown",
  throttled: "Short of bytes",
  problem: "With a problem",
};
const TONES = ["severe", "warning", "note", "seen"];

export const acknowledge = action("acknowledge", async (which) =>
  `Acknowledged ${counted((await post("alerts/acknowledge", which)).count, "alert")}.`);

export function showAttention(fleet, alerts, overviews) {
  const warnings = Object.values(overviews).flatMap((each) => each.warnings ?? []);
  const banners = [...fleet.health.problems, ...fleet.warnings, ...alerts.warnings, ...warnings];
  const items = [
    ...alerts.rules.filter((rule) => rule.open).map((rule) => alertItem(rule, fleet)),
    ...fleet.attention.map((concern) => concernItem(concern, fleet)),
    ...budgetItems(fleet.spending),
    ...fleet.next_steps.map((text) =>
      ({ key: text, tone: "note", title: "States", text, control: h("a", { class: "button", href: link({ page: "states" }, {}) }, "Open") })),
  ].sort((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone));
  const standby = fleet.health.status === "standby";
  const worst = fleet.health.problems.length ? "severe" : [items[0]?.tone, banners.length && "warning"].find(isUrgent);
  const [tone, word] = worst ? [worst, "needs attention"] : standby ? ["asleep", "on standby"] : ["fine", "running"];
  show(byId("health"), h("span", { class: `pill ${tone}` }, word));
  show(byId("alerts"), banners.map(fault), standby && h("p", { class: "banner note" }, "Another central serves this fleet now; its page shows the devices."));
  byId("attention").hidden = !items.length && (banners.length > 0 || !fleet.devices);
  show(byId("attention"), items.length
    ? [h("h2", {}, "Needs attention"), items.map(line)]
    : h("p", { class: "calm" }, h("b", {}, "Nothing needs attention."), fleet.muted > 0 && ` ${counted(fleet.muted, "device")} muted.`));
  showRules(alerts, fleet);
}

const isUrgent = (tone) => tone === "severe" || tone === "warning";

const line = ({ key, tone, title, text, control }) =>
  h("div", { class: `item ${tone}`, "data-key": key }, h("b", {}, title), h("div", {}, text), control);

function examples(subjects, count, filter) {
  const rest = count - subjects.length;
  return h("span", { class: "row" }, subjects.map(subjectLink),
    rest > 0 && h("a", { class: "link", href: link(filter, {}), "data-key": "more" }, `and ${format.count(rest)} more`));
}

function alertItem({ name, open, unacknowledged, examples: first }, fleet) {
  const [{ subject, evidence, since, late }] = first;
  const isBudget = subject === "the budget";
  const subjects = first.map((alert) => ({ id: alert.subject, name: alert.name }));
  return {
    key: `rule ${name}`,
    tone: unacknowledged ? "severe" : "seen",
    title: name,
    text: [
      !isBudget && examples(subjects, open, { rule: name }),
      open === 1 && h("span", { class: "quiet" }, `${evidence}, `, format.lasting(since, fleet.time), late && ", reported late"),
    ],
    control: unacknowledged
      ? h("button", { class: "plain", ...acknowledge({ rule: name }) }, "Acknowledge")
      : h("span", { class: "quiet" }, "acknowledged"),
  };
}

function concernItem({ concern, state, count, examples: first }, fleet) {
  const [{ problem, since }] = first;
  const isShared = count === first.length && first.every((each) => each.problem === problem);
  return {
    key: `${concern} ${state}`,
    tone: concern === "alarm" ? "severe" : "warning",
    title: state ?? CONCERNS[concern],
    text: [
      examples(first, count, { concern, state }),
      count === 1 && concern === "alarm" && h("span", { class: "quiet" }, format.lasting(since, fleet.time)),
      isShared && problem && h("span", { class: "quiet" }, problem),
    ],
  };
}

function budgetItems({ verdict, outlook }) {
  const tone = { over: "severe", tight: "warning" }[verdict];
  return tone ? [{ key: "budget", tone, title: `Budget ${verdict}`, text: outlook }] : [];
}

function showRules({ rules, receivers, ended }, fleet) {
  byId("rules").hidden = !rules.length;
  const delivery = ({ fault, waiting }) => (fault ? `${counted(waiting, "message")} waiting: ${fault}` : "no failure");
  show(byId("rules"),
    h("summary", {}, "Alerts", h("small", {}, `${counted(rules.length, "rule")}, ${format.count(ended.length)} lately over`)),
    h("div", { class: "panels" },
      table(["Rule", "Open"], rules.map(({ name, open }) => [name, format.count(open)])),
      receivers.length > 0 && table(["Receiver", "Delivery"], receivers.map((each) => [each.name, delivery(each)]))),
    ended.length > 0 && h("div", { class: "scroll" }, table(["Over", "Rule", "Of", "Lasted", "Evidence"], ended.map((alert) => ({
      key: `${alert.rule} ${alert.subject} ${alert.since}`,
      cells: [
        format.ago(alert.ended, fleet.time),
        alert.rule,
        alert.subject === "the budget" ? alert.subject : subjectLink({ id: alert.subject, name: alert.name }),
        format.span(alert.ended - alert.since),
        alert.evidence + (alert.late ? ", reported late" : ""),
      ],
    })))));
}
