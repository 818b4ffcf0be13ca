// How figures, times, statuses and states look.

import { h } from "./dom.js";

export const STATUSES = {
  live: "Connected, and its silence means that nothing has changed",
  asleep: "Disconnected on purpose; its heartbeat is not overdue",
  throttled: "Out of credit, so its state may be out of date",
  stale: "Connected, but its sensor is silent",
  offline: "Not connected",
};
const COLOURS = ["#3b82f6", "#a855f7", "#06b6d4", "#ec4899", "#84a80d", "#b7791f", "#6366f1", "#0f766e"];

let classes = [];
export const setClasses = (names) => (classes = names);

export const colour = (index) => COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 55% ${45 + (index % 3) * 8}%)`;
export const stateColour = (name) => (classes.includes(name) ? colour(classes.indexOf(name)) : "#94a3b8");
export const swatch = (background) => h("i", { class: "swatch", style: { background } });
export const stateTag = (name) => h("span", { class: "state" }, swatch(stateColour(name)), h("bdi", {}, name));
export const statusTag = (status) => h("span", { class: `pill ${status}`, title: STATUSES[status] }, status);

export const count = (number) => number.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const figure = (number) =>
  Number.isInteger(number) ? count(number) : number.toLocaleString("en", { maximumSignificantDigits: 5 });

/** As the command line writes them. */
export function bytes(number) {
  const [size, unit] = [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"]].find(([size]) => number >= size) ?? [1, "B"];
  return `${Number((number / size).toPrecision(4))}${unit}`;
}

export function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)} ${unit}`;
}

export const moment = (seconds) =>
  new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** A label for an axis that covers `length` seconds. */
export const tick = (seconds, length) =>
  new Date(1000 * seconds).toLocaleString([], length > 2 * 86400
    ? { month: "short", day: "numeric" }
    : { timeStyle: length > 1200 ? "short" : "medium" });

/** `now` is the central's, as the browser's clock may differ. */
export const ago = (seconds, now) =>
  seconds == null ? "never" : h("time", { title: moment(seconds) }, `${span(now - seconds)} ago`);
