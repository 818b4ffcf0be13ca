// Time in state, by day: for the fleet or a tag on a page of its own, and for a device in its panel.

import { getSeldom } from "./api.js";
import { byId, fault, h, show, table, viewSelect } from "./dom.js";
import * as format from "./format.js";
import { DAYS, link, view, zone } from "./view.js";

const { hours } = format;
const PATIENCE_MS = 1000;
const ZONES = ["UTC", ...Intl.supportedValuesOf("timeZone")];
const SILENCES = [["silent_s", "silent", "var(--silent)"], ["unwatched_s", "central was down", "var(--line)"]];

export const loadDays = (scope, days) => getSeldom("time-in-state", { ...scope, days, zone: zone() });

let counted = {};

/** A year of a large tag takes many seconds. Meanwhile the page goes on, with the last answer if it fits. */
export function loadTime() {
  const { tag, days = DAYS[0] } = view();
  const key = JSON.stringify([tag, days, zone()]);
  const fresh = loadDays(tag ? { tag } : {}, days).then((answer) => (counted = { key, answer }).answer);
  const meanwhile = counted.key === key ? counted.answer : { isCounting: true };
  return Promise.race([fresh, new Promise((giveUp) => setTimeout(giveUp, PATIENCE_MS, meanwhile))]);
}

export function showTime(answer, fleet) {
  const { tag = "", days = DAYS[0] } = view();
  const zones = [...new Set([...ZONES, zone()])];
  const tags = [...new Set([...fleet.tags, tag].filter(Boolean))];
  show(byId("time-page"), h("section", { class: "card" },
    h("div", { class: "toolbar" },
      viewSelect("tag", "Devices", [["", "The whole fleet"], ...tags.map((each) => [each, `Tagged ${each}`])], tag),
      viewSelect("zone", "Time zone", zones.map((each) => [each, each]), zone()),
      h("span", { class: "chips" }, DAYS.map((count) => h("a", { href: link({ days: count }), "aria-current": count === days }, `${count} days`)))),
    answer.isCounting ? h("p", { class: "empty" }, "Counting…") : answer.error ? fault(answer.error) : [daysInState(answer), byDay(answer)]));
}

const availability = (share) => (share === null ? "" : `${Math.floor(1000 * share) / 10}%`);
const covered = (day) => Object.values(day.seconds).reduce((a, b) => a + b, day.silent_s + day.unwatched_s);
const dayName = (day) => new Date(`${day}T12:00`).toLocaleDateString([], { month: "short", day: "numeric" });

export function daysInState({ days, total }) {
  const states = Object.keys(total.seconds).sort((a, b) => total.seconds[b] - total.seconds[a]);
  if (!covered(total)) return h("p", { class: "empty" }, "Nothing was recorded in these days.");
  const most = Math.max(...days.map(covered));
  const column = (day) => h("div", {}, [
    ...states.map((state) => [day.seconds[state], state, format.stateColour(state)]),
    ...SILENCES.map(([key, ...rest]) => [day[key], ...rest]),
  ].filter(([seconds]) => seconds).map(([seconds, name, background]) =>
    h("i", { title: `${dayName(day.day)}: ${name}, ${hours(seconds)}`, style: { height: `${(100 * seconds) / most}%`, background } })));
  const share = (seconds) => format.percent(seconds / covered(total));
  return [
    h("div", { class: days.length > 40 ? "days dense" : "days", role: "img", "aria-label": "Time in each state, by day" }, days.map(column)),
    h("div", { class: "axis" }, [days[0], days.at(-1)].map(({ day }) => h("span", {}, dayName(day)))),
    h("div", { class: "totals" }, table(["State", "Time", "Share", "Starts"], [
      ...states.map((state) => [format.stateTag(state), hours(total.seconds[state]), share(total.seconds[state]), format.count(total.starts[state] ?? 0)]),
      ...SILENCES.filter(([key]) => total[key]).map(([key, name, colour]) =>
        [h("span", { class: "quiet" }, format.swatch(colour), name), hours(total[key]), share(total[key]), ""]),
    ])),
    total.availability !== null && h("p", { class: "footnote quiet" }, `A state was known for ${availability(total.availability)} of the time that the central watched.`),
  ];
}

function byDay({ days, total }) {
  const states = Object.keys(total.seconds);
  const cell = (day, state) => day.seconds[state] > 0 && [hours(day.seconds[state]), h("small", {}, format.counted(day.starts[state] ?? 0, "start"))];
  return states.length > 0 && h("div", { class: "scroll by-day" }, table(["Day", ...states.map((state) => format.stateTag(state)), "Silent", "Availability"],
    days.filter(covered).reverse().map((day) =>
      [day.day, ...states.map((state) => cell(day, state)), hours(day.silent_s), availability(day.availability)])));
}
