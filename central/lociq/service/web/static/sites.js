// Each site's link: whether it is up, what its machines are doing, and its bill.

import { get, orError } from "./api.js";
import { stack } from "./charts.js";
import { byId, h, show, table } from "./dom.js";
import * as format from "./format.js";
import { toggle, view } from "./view.js";

const LISTED_SITES = 12;
const { bytes, count } = format;

export const loadSites = (fleet) => (fleet.sites ? orError(get("sites", { search: view().search ?? "", first: view().site ?? "", limit: LISTED_SITES })) : { items: [] });

/** The period is the budget's, or else the cap's. */
export const bill = (site, period) =>
  `${bytes(site.period_bytes)}${site.limit_bytes === null ? "" : ` of ${bytes(site.limit_bytes)}`} this ${period}`;

export function showSites({ items = [] }, fleet) {
  byId("sites").hidden = !items.length;
  const row = (site) => ({
    key: site.id,
    cells: [
      [h("a", { class: "id", ...toggle("site", site.id) }, site.id), site.problem && h("div", { class: "under problem" }, site.problem)],
      h("span", { class: `pill ${site.connected ? "live" : "offline"}` }, site.connected ? "connected" : "offline"),
      [format.counted(site.devices, "machine"), stack([
        ...Object.entries(site.states).map(([state, number]) => [number, format.stateColour(state), `${state}: ${count(number)}`]),
        [Object.values(site.states).reduce((rest, number) => rest - number, site.devices), "var(--silent)", "no state"],
      ])],
      [bill(site, fleet.spending.period), h("div", { class: "under" }, `in all ${bytes(site.data_bytes)} of data, ${bytes(site.upkeep_bytes)} of upkeep`)],
    ],
  });
  const rest = fleet.sites - items.length;
  show(byId("sites"),
    h("h2", {}, "Sites", h("small", {}, rest > 0 ? `the worst first; the search finds the other ${count(rest)}` : "each has one link, and one bill")),
    table(["Site", "Link", "Machines", "Bill"], items.map(row)));
}
