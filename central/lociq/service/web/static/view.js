// What the page shows lives in its address, so that it can be bookmarked.

import { toast } from "./dom.js";
import { STATUSES } from "./format.js";

export const RANGES = { "10 min": 600, hour: 3600, day: 86400, week: 7 * 86400, month: 31 * 86400 };
export const DAYS = ["7", "31", "92", "366"];
const CONCERNS = ["alert", "alarm", "offline", "stale", "unknown", "throttled", "problem"];
const SORTS = ["attention", "id", "status", "state", "since", "confidence", "heard", "model", "bytes", "today", "month"];
const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const oneOf = (...values) => (value) => values.includes(value);
const text = (value) => value.length <= 200;
const VALID = new Map(Object.entries({
  page: oneOf("timeline", "states", "time"),
  open: text, range: oneOf(...Object.keys(RANGES)),
  search: text, state: text, model: text, tag: text, of_kind: text, rule: text, site: text, hours_in: text,
  status: oneOf(...Object.keys(STATUSES), "silent"),
  concern: oneOf(...CONCERNS),
  kind: oneOf("device", "group"),
  problem: oneOf("true", "false"),
  waiting: oneOf("true", "false"),
  sort: (value) => SORTS.includes(value.replace(/^-/, "")),
  offset: (value) => /^\d{1,9}$/.test(value),
  days: oneOf(...DAYS), zone: text,
}));

const entries = () => [...new URLSearchParams(location.hash.slice(1))];
const isValid = ([name, value]) => VALID.get(name)?.(value);

export const view = () => Object.fromEntries(entries().filter(isValid));

export const zone = () => view().zone ?? OWN_ZONE;

export function dropWhatIsInvalid() {
  const invalid = entries().filter((entry) => !isValid(entry));
  if (!invalid.length) return;
  toast(`Left out of the address, as the page has no such view: ${invalid.map((entry) => entry.join("=").slice(0, 40)).join(", ")}`);
  history.replaceState(null, "", link({}));
}

/** A link to the present view, or to `base`, with these changes, of which null removes. */
export function link(changes, base = view()) {
  const kept = Object.entries({ ...base, ...changes }).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(kept)}&`; // a bare # would scroll to the top
}

/** The attributes of a link that turns a filter on or off, and with it any in `more`. */
export function toggle(name, value, more = {}) {
  const on = view()[name] === value;
  const changes = Object.entries({ [name]: value, ...more }).map(([key, wanted]) => [key, on ? null : wanted]);
  return { href: link({ ...Object.fromEntries(changes), offset: null }), "aria-current": on, "data-key": `${name} ${value}` };
}
