// Each site's link: whether it is up, what its machines are doing, and its bill.

import { get } from "./api.js";
import { stack } from "./charts.js";
import { muting } from "./detail.js";
import { byId, h, show, table } from "./dom.js";
import * as format from "./format.js";
import { toggle, view } from "./view.js";

const LISTED_SITES = 12;
const { bytes, count } = format;

export const loadSites = (fleet) =>
  (fleet.sites ? get("sites", { search: view().site ?? view().search ?? "", limit: LISTED_SITES }) : { items: [] });

export function showSites({ total, since, items }, fleet) {
  const { device_cap: cap } = fleet.spending;
  const day = new Date(1000 * since).toLocaleDateString([], { month: "short", day: "numeric", timeZone: "UTC" });
  byId("sites").hidden = !items.length;
  const row = (site) => ({
    key: site.id,
    cells: [
      [h("a", { class: "id", ...toggle("site", site.id) }, site.id), site.problem && h("div", { class: "under problem" }, site.problem), site.muted_until && h("div", { class: "under" }, "muted")],
      h("span", { class: `pill ${site.connected ? "live" : "offline"}` }, site.connected ? "connected" : "offline"),
      [format.counted(site.devices, "machine"), stack([
        ...Object.entries(site.states).map(([state, number]) => [number, format.stateColour(state), `${state}: ${count(number)}`]),
        [Object.values(site.states).reduce((rest, number) => rest - number, site.devices), "var(--silent)", "no state"],
      ])],
      [site.period_bytes !== null && [h("b", {}, bytes(site.period_bytes)), ` since ${day}`, cap && `, capped at ${cap}`], h("div", { class: "under" }, `in all ${bytes(site.data_bytes)} of data, ${bytes(site.upkeep_bytes)} of upkeep`)],
    ],
  });
  const rest = total - items.length;
  const chosen = items.find(({ id }) => id === view().site);
  show(byId("sites"),
    h("h2", {}, "Sites", h("small", {}, rest > 0 ? `the worst first; the search finds the other ${count(rest)}` : "each has one link, and one bill")),
    table(["Site", "Link", "Machines", "Bill"], items.map(row)),
    chosen && muting(chosen));
}
