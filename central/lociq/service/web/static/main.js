// The page asks the central every two seconds while it is visible, and whenever the view changes.

import { get } from "./api.js";
import { showAttention } from "./attention.js";
import { followOpened, loadDetail, showDetail } from "./detail.js";
import { byId, h, pointerAtRest, show } from "./dom.js";
import * as format from "./format.js";
import { loadList, loadTimelines, showList, showTimelines } from "./list.js";
import { showPlugins } from "./plugins.js";
import { loadStates, showStates } from "./states.js";
import { loadSites, showSites } from "./sites.js";
import { showSummary } from "./summary.js";
import { loadTime, showTime } from "./time.js";
import { dropWhatIsInvalid, link, view } from "./view.js";

const REFRESH_MS = 2000;
const OVERDUE_MS = 3000;
const TYPING_MS = 150;
const PAGES = {
  fleet: { title: "Fleet", load: loadList, show: showList },
  timeline: { title: "Timeline", load: loadTimelines, show: showTimelines },
  states: { title: "States", load: loadStates, show: showStates },
  time: { title: "Hours", load: loadTime, show: showTime },
};

const search = byId("search");
let timer, overdue, typing, updatedAt;
let latest = 0;

async function refresh({ isRoutine = false } = {}) {
  clearTimeout(timer);
  // A central that hangs refuses nothing, so the page does not wait for its requests to fail.
  overdue ??= setTimeout(showOutage, OVERDUE_MS, "the central does not answer");
  const turn = ++latest;
  const page = PAGES[view().page ?? "fleet"];
  try {
    const fleet = await get("fleet");
    const [content, detail, plugins, sites, alerts] = await Promise.all([
      page.load(fleet), loadDetail(fleet), get("plugins"), loadSites(fleet), get("alerts", { limit: 0 }),
    ]);
    if (turn === latest) overdue = clearTimeout(overdue);
    await pointerAtRest(isRoutine);
    if (turn !== latest) return;
    format.setStates(fleet.states);
    showAttention(fleet, alerts, plugins);
    showSummary(fleet);
    showSites(sites, fleet);
    showPlugins(plugins, fleet);
    page.show(content, fleet);
    showDetail(detail, fleet);
    // After a choice in a list, the browser no longer follows the attribute.
    for (const option of document.querySelectorAll("[data-view] [selected]")) option.selected ||= true;
    showOutage("");
  } catch (error) {
    if (turn !== latest) return;
    if (error instanceof TypeError) console.error(error); // a fault of the page's own
    showOutage(error.message);
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS, { isRoutine: true });
}

function showOutage(cause) {
  overdue = clearTimeout(overdue);
  document.body.classList.toggle("outdated", Boolean(cause));
  byId("outage").hidden = !cause;
  if (!cause) {
    updatedAt = new Date();
    return;
  }
  const age = updatedAt ? `What you see is out of date, from ${updatedAt.toLocaleTimeString()}.` : "";
  show(byId("outage"), `Not updating: ${cause}. ${age}`);
  show(byId("health"), h("span", { class: "pill severe" }, "not updating"));
}

/** The fleet and the timeline list the same devices, so their search and filters carry over. */
const keptOn = (page) => ([page, view().page ?? "fleet"].sort().join() === "fleet,timeline" ? view() : {});

/** All that needs no answer from the central happens at once. */
function follow() {
  dropWhatIsInvalid();
  const shown = view().page ?? "fleet";
  document.body.dataset.page = shown;
  show(byId("pages"), Object.entries(PAGES).map(([name, { title }]) =>
    h("a", { href: link({ page: name === "fleet" ? null : name }, keptOn(name)), "aria-current": name === shown && "page" }, title)));
  if (document.activeElement !== search) search.value = view().search ?? "";
  followOpened();
  refresh();
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => location.replace(link({ search: search.value, offset: null })), TYPING_MS);
});
addEventListener("change", ({ target }) => {
  if (target.dataset.view) location.hash = link({ [target.dataset.view]: target.value, offset: null });
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && view().open) location.hash = link({ open: null });
});
addEventListener("hashchange", follow);
addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", refresh);
follow();
