// The page asks the central every two seconds while it is visible, and whenever the view changes.

import { get, link, view } from "./api.js";
import { loadDetail, showDetail } from "./detail.js";
import { byId } from "./dom.js";
import { setClasses } from "./format.js";
import { loadList, showList } from "./list.js";
import { showPlugins } from "./plugins.js";
import { showHealth, showSummary } from "./summary.js";

const REFRESH_MS = 2000;
const TYPING_MS = 150;

const search = byId("search");
let timer, typing;
let latest = 0;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  try {
    const fleet = await get("fleet");
    const [list, detail, plugins] = await Promise.all([loadList(), loadDetail(fleet.time), get("plugins")]);
    if (turn !== latest) return;
    setClasses(fleet.states.map(({ state }) => state));
    showSummary(fleet, plugins);
    showList(list, fleet);
    showDetail(detail, fleet);
    showPlugins(plugins, fleet);
    document.body.classList.remove("outdated");
  } catch (error) {
    if (turn !== latest) return;
    showHealth("not updating", "offline", [`What you see is out of date, as the central gave no usable answer: ${error.message}`]);
    document.body.classList.add("outdated");
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function follow() {
  if (document.activeElement !== search) search.value = view().search ?? "";
  refresh();
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => location.replace(link({ search: search.value, offset: null })), TYPING_MS);
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && view().open) location.hash = link({ open: null });
});
addEventListener("hashchange", follow);
document.addEventListener("visibilitychange", refresh);
follow();
