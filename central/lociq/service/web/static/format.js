// How figures, times, statuses and states look.

import { h } from "./dom.js";

export const STATUSES = {
  live: "Connected, and its silence means that nothing has changed",
  asleep: "Disconnected on purpose; its heartbeat is not overdue",
  throttled: "Short of bytes, so its state may be out of date",
  waiting: "Connected, and waiting for its first model",
  unknown: "Its readings look sound, but are unlike every known state",
  stale: "Connected, but it has no sound reading to decide on",
  offline: "Not connected",
};
// Red and orange are kept for the states that are alarms, and grey for those at rest.
const COLOURS = ["#3b82f6", "#14a3a3", "#8b5cf6", "#65a30d", "#c084fc", "#0e7490", "#4338ca"];
const ALARM_COLOURS = ["#e11d48", "#f97316", "#be185d", "#b45309"];
const REST_COLOURS = ["#c3ccd8", "#8494a9", "#a8a29e", "#566476"];
const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

let states = new Map();

/** From `{ state, alarm, at_rest }` for each of the fleet's states. */
export function setStates(all) {
  let [alarms, resting, others] = [0, 0, 0];
  const next = ({ alarm, at_rest: atRest }) => (alarm ? alarmColour(alarms++) : (atRest && REST_COLOURS[resting++]) || colour(others++));
  states = new Map(all.map((each) => [each.state, { alarm: each.alarm, colour: next(each) }]));
}

export const colour = (index) => COLOURS[index] ?? `hsl(${90 + ((index * 137.5) % 210)} 55% ${45 + (index % 3) * 8}%)`;
export const alarmColour = (index) => ALARM_COLOURS[index % ALARM_COLOURS.length];
export const stateColour = (name, otherwise = "#94a3b8") => states.get(name)?.colour ?? otherwise;
export const swatch = (background) => h("i", { class: "swatch", style: { background } });
/** Give `alarm` where the kind is known, since a name may be an alarm in only one of the kinds. */
export const stateTag = (name, alarm = states.get(name)?.alarm) =>
  h("span", { class: alarm ? "state alarm" : "state", title: name }, swatch(stateColour(name)), h("bdi", {}, name));
export const statusTag = (status) => h("span", { class: `pill ${status}`, title: STATUSES[status] }, status);

export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const figure = (number, digits = 5) =>
  number == null ? "missing" : number.toLocaleString("en", Math.abs(number) >= 10 ** digits || Number.isInteger(number)
    ? { maximumFractionDigits: 0 }
    : { maximumSignificantDigits: digits });

/** As the command line writes them. */
export function bytes(number) {
  const [size, unit] = [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"]].find(([size]) => number >= size) ?? [1, "B"];
  return `${Number((number / size).toPrecision(4))}${unit}`;
}

/** In two units, such as "2 d 23 h". Seconds matter only in the first minutes. */
export function span(seconds) {
  const first = TIME_UNITS.findIndex(([size]) => seconds >= size);
  if (first < 0) return "0 s";
  const [[size, unit], [lesserSize, lesser] = [Infinity]] = TIME_UNITS.slice(first);
  const rest = lesser === "s" && seconds >= 300 ? 0 : Math.floor((seconds % size) / lesserSize);
  return `${Math.floor(seconds / size)} ${unit}${rest ? ` ${rest} ${lesser}` : ""}`;
}

export const hours = (seconds) => (seconds < 3600 ? span(seconds) : `${figure(Math.round(seconds / 360) / 10, 9)} h`);

export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const dayAndTime = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

/** A label for an axis that covers `length` seconds. */
export const tick = (seconds, length) =>
  new Date(1000 * seconds).toLocaleString([], length > 2 * 86400
    ? { month: "short", day: "numeric" }
    : { timeStyle: length > 1200 ? "short" : "medium" });

/** `now` is the central's, as the browser's clock may differ. */
export const ago = (seconds, now) =>
  seconds == null ? "never" : h("time", { title: moment(seconds) }, `${span(now - seconds)} ago`);

export const lasting = (since, now) =>
  since != null && h("time", { title: `since ${moment(since)}` }, `for ${span(now - since)}`);
