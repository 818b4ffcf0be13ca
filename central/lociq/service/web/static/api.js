// Talking to the central, and the buttons and forms that do.

import { toast } from "./dom.js";

const TIMEOUT_MS = 30000;

export async function request(path, options) {
  // Built from its parts, since fetch refuses an address that holds a password.
  const address = new URL(`api/v1/${path}`, location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options })
    .catch(() => Promise.reject(new Error("the central cannot be reached")));
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.detail), { answer });
  return answer;
}

export const get = (path, query = {}, options = {}) => request(`${path}?${new URLSearchParams(query)}`, options);

export const send = (method, path, body = {}) =>
  request(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

export const post = (path, body) => send("POST", path, body);

/** For a part of the page that may fail alone. */
export const orError = (answer) => answer.catch((error) => ({ ...error.answer, error: error.message }));

const KEPT_MS = 10000;
const SLOW_TIMEOUT_MS = 600000;
const kept = new Map();

/**
 * What changes slowly is not asked for at every refresh, and the less often the longer it takes.
 * `key` says what counts as the same request.
 */
export function getSeldom(path, query, key = JSON.stringify([path, query])) {
  if (!kept.has(key)) {
    const start = performance.now();
    const forget = () => setTimeout(() => kept.delete(key), Math.max(KEPT_MS, 10 * (performance.now() - start)));
    kept.set(key, orError(get(path, query, { signal: AbortSignal.timeout(SLOW_TIMEOUT_MS) })).finally(forget));
  }
  return kept.get(key);
}

export const subjectPath = (id) => id.split("/").map(encodeURIComponent).join("/");

const handlers = new Map();
const underWay = new Set();

/**
 * Define what a button or a form does, and get the function that gives such an element its
 * attributes. The handler takes that function's argument, the form's fields and the button, and
 * may return a text to confirm with.
 */
export function action(name, handler) {
  handlers.set(name, handler);
  return (argument = {}) => {
    const json = JSON.stringify(argument);
    return { "data-action": name, "data-argument": json, "data-key": `${name} ${json}` };
  };
}

async function run(element, button) {
  const { action: name, argument, key } = element.dataset;
  if (underWay.has(key)) return;
  underWay.add(key);
  try {
    const confirmation = await handlers.get(name)(JSON.parse(argument), element.elements, button);
    if (confirmation) toast(confirmation);
  } catch (error) {
    toast(error.message, true);
  }
  underWay.delete(key);
  dispatchEvent(new Event("refresh"));
}

/** By field that has been typed in: what it showed before that. */
export const shownBefore = new WeakMap();

addEventListener("input", ({ target }) => shownBefore.has(target) || shownBefore.set(target, target.defaultValue));
addEventListener("reset", ({ target }) => [...target.elements].forEach((each) => shownBefore.delete(each)));
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  // The second click of a double click would act again, or on what has moved under the pointer.
  if (button && event.detail > 1) event.preventDefault();
  else if (button?.dataset.action) run(button, button);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  run(event.target, event.submitter);
});
