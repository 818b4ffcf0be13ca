// Line charts and stacked bars.

import { h, svg } from "./dom.js";
import { figure } from "./format.js";

const WIDTH = 480;
const MARGIN = { left: 56, right: 10, top: 8, bottom: 20 };

/** Each line has `points`, `colour`, and perhaps `dashed` or `filled`. The y axis includes 0. */
export function lineChart(title, lines, { height = 170, xText = figure, yText = figure, xRange } = {}) {
  const points = lines.flatMap((line) => line.points);
  const [left, right] = xRange ?? extent(points.map(([x]) => x));
  const [low, high] = extent([0, ...points.map(([, y]) => y)]);
  const x = (value) => MARGIN.left + ((value - left) / (right - left)) * (WIDTH - MARGIN.left - MARGIN.right);
  const y = (value) => MARGIN.top + ((high - value) / (high - low)) * (height - MARGIN.top - MARGIN.bottom);
  const path = (line) => line.points.map(([px, py]) => `${x(px).toFixed(1)},${y(py).toFixed(1)}`).join(" ");
  return svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": title },
    roundSteps(low, high).map((value) => [
      svg("line", { x1: x(left), x2: x(right), y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, yText(value)),
    ]),
    ["start", "middle", "end"].map((anchor, index) => {
      const exact = left + (index * (right - left)) / 2;
      const value = right - left > 10 ? Math.round(exact) : exact;
      return svg("text", { x: x(value), y: height - 4, "text-anchor": anchor }, xText(value));
    }),
    lines.filter((line) => line.points.length).map((line) => [
      line.filled && svg("polygon", {
        points: `${x(line.points[0][0])},${y(0)} ${path(line)} ${x(line.points.at(-1)[0])},${y(0)}`,
        style: { fill: line.colour },
      }),
      svg("polyline", { points: path(line), class: line.dashed && "dashed", style: { stroke: line.colour } }),
    ]));
}

function extent(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return high > low ? [low, high] : [values[0] ?? 0, (values[0] ?? 0) + 1];
}

function roundSteps(low, high) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 3));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= 4);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** From [count, colour, title] for each part. */
export const stack = (parts) =>
  h("div", { class: "stack" }, parts.filter(([count]) => count)
    .map(([count, background, title]) => h("i", { title, style: { flexGrow: count, background } })));
