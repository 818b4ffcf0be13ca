// Talking to the central, and the view, which lives in the address so that it can be bookmarked.

import { toast } from "./dom.js";

const PATIENCE_MS = 30000;

async function request(path, options) {
  // Built from its parts, since fetch refuses an address that holds a password.
  const address = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

export const get = (path, query = {}) => request(`${path}?${new URLSearchParams(query)}`);

export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const subjectPath = (id) => id.split("/").map(encodeURIComponent).join("/");

/** Resolves to whether the central took the label. */
export async function sendLabel(label) {
  try {
    await post("labels", label);
    toast(label.state === null ? `Withdrew the labels of ${label.subject}.` : `Labelled ${label.subject} as ${label.state}.`);
    return true;
  } catch (error) {
    toast(error.message, true);
    return false;
  }
}

export const view = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** A link to the present view with these changes, of which null removes. */
export function link(changes) {
  const kept = Object.entries({ ...view(), ...changes }).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(kept)}&`; // a bare # would scroll to the top
}

/** The attributes of a link that turns a filter on or off, and with it any in `more`. */
export function toggle(name, value, more = {}) {
  const on = view()[name] === value;
  const changes = Object.entries({ [name]: value, ...more }).map(([key, wanted]) => [key, on ? null : wanted]);
  return { href: link({ ...Object.fromEntries(changes), offset: null }), "aria-current": on };
}
