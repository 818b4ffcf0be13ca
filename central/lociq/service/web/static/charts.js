// Line charts, stacked bars, and a column's range of values.

import { h, svg } from "./dom.js";
import { figure, moment, span, stateColour } from "./format.js";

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

/** From a value to its share of the way along an axis that holds all of `values`, with a margin. */
export function scaleOf(values) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const share = (value) => (high > low ? 0.03 + (0.94 * (value - low)) / (high - low) : 0.5);
  return Object.assign(share, { low, high });
}

const along = (share) => `${(100 * share).toFixed(2)}%`;

/** One column on `scale`: `bands` of `{ low, high, colour }`, faint `dots`, and a `mark`. */
export const rangeChart = (scale, { bands, dots = [], mark, colour }) =>
  svg("svg", { class: "range", "aria-hidden": true },
    bands.map(({ low, high, colour: fill }) =>
      svg("rect", { x: along(scale(low)), width: along(Math.max(scale(high) - scale(low), 0.008)), y: 2, height: 14, rx: 3, style: { fill } })),
    dots.filter(Number.isFinite).map((value, index) =>
      svg("circle", { cx: along(scale(value)), cy: 4 + ((index * 7) % 11), r: 1.4, style: { fill: colour } })),
    mark != null && svg("line", { x1: along(scale(mark)), x2: along(scale(mark)), y1: 0, y2: 18 }));

/** A value holds until the next one, so the line goes in steps. It is dotted after the last. */
export function stepChart(title, points, start, end) {
  const scale = scaleOf(points.map(([, value]) => value));
  const x = (time) => Math.max((1000 * (time - start)) / (end - start), 0).toFixed(1);
  const y = (value) => (100 - 100 * scale(value)).toFixed(1);
  const move = ([time, value]) => `M${x(time)} ${y(value)}`;
  const steps = points.map(([time, value]) => `H${x(time)}V${y(value)}`);
  return svg("svg", { class: "steps", viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": title },
    svg("path", { d: move(points[0]) + steps.join("") }), svg("path", { class: "held", d: `${move(points.at(-1))}H1000` }));
}

const TITLED_SPANS = 200;

/** From [start, end, state] for each stretch. Few have a title each; many are one path for each state. */
export function bandChart(spans, start, end, colourOf = stateColour) {
  const x = (time) => Math.max((1000 * (time - start)) / (end - start), 0).toFixed(2);
  const box = ([from, to]) => `M${x(from)} 0H${x(to)}V1H${x(from)}Z`;
  const known = spans.filter(([, , state]) => state !== null);
  const states = [...new Set(known.map(([, , state]) => state))];
  const shapes = known.length > TITLED_SPANS
    ? states.map((state) => [state, known.filter((each) => each[2] === state).map(box).join(""), state])
    : known.map(([from, to, state]) => [state, box([from, to]), `${state}, from ${moment(from)} for ${span(to - from)}`]);
  return svg("svg", { class: "band", viewBox: "0 0 1000 1", preserveAspectRatio: "none", "shape-rendering": known.length <= TITLED_SPANS && "crispEdges", role: "img", "aria-label": states.join(", ") || "no state" },
    shapes.map(([state, d, title]) => svg("path", { d, style: { fill: colourOf(state) } }, svg("title", {}, title))));
}

/** Each of `clouds` has `points` and a `colour`. */
export function scatterChart(title, clouds) {
  const [x, y] = [0, 1].map((axis) => scaleOf(clouds.flatMap(({ points }) => points.map((point) => point[axis]))));
  const ends = (scale) => [scale.low, scale.high].map((value) => h("span", {}, figure(value, 3)));
  return h("div", { class: "scatter" },
    h("div", { class: "axis upright" }, ends(y).reverse()),
    svg("svg", { role: "img", "aria-label": title }, clouds.map(({ points, colour }) =>
      svg("g", { style: { fill: colour } }, points.filter((point) => point.every(Number.isFinite))
        .map(([across, up]) => svg("circle", { cx: along(x(across)), cy: along(1 - y(up)), r: 2.6 }))))),
    h("div", { class: "axis" }, ends(x)));
}
