// A threshold, dragged over a device's recent readings.

import { h } from "./dom.js";

export const ruleEditor = ({ kind }) => h("div", { "data-key": `rules ${kind}` });
