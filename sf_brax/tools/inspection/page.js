// Draws the charts in the page's data element. Names only ever become text nodes.
"use strict";

const charts = JSON.parse(document.getElementById("data").textContent);
const [curves, filter, smoothing, legend, tooltip] =
  ["curves", "filter", "smoothing", "legend", "tooltip"].map((id) => document.getElementById(id));
const WIDTH = 380, HEIGHT = 220, LEFT = 54, RIGHT = 366, TOP = 10, BOTTOM = 184;
const PALETTE = ["#2b7bd6", "#e8772e", "#1fa37a", "#d1478c", "#8a63d2", "#b8960c", "#22aec7", "#8b6d5c"];
const names = [...new Set(charts.flatMap((chart) => chart.lines.map((line) => line.name)))];
const turnedOff = new Set();

function colour(name) {
  const index = names.indexOf(name);
  return PALETTE[index] ?? `hsl(${(index * 137.5) % 360} 55% 52%)`;
}

function add(parent, name, attributes = {}, text = "") {
  const drawn = name === "svg" || parent instanceof SVGElement;
  const element = drawn
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function addName(parent, name, text = name) {
  add(parent, "span", { class: "swatch", style: `background: ${colour(name)}` });
  parent.append(text);
}

function short(value, digits = 4) {
  const size = Math.abs(value), trimmed = (x) => Number(x.toPrecision(digits));
  if (size >= 1e12 || (size > 0 && size < 1e-3)) return trimmed(value).toExponential();
  const [scale, suffix] = [[1e9, "G"], [1e6, "M"], [1e4, "k"]].find(([s]) => size >= s) ?? [1, ""];
  return trimmed(value / (suffix === "k" ? 1e3 : scale)) + suffix;
}

// A scale from values to pixels, with round ticks. Halves keep huge ranges from overflowing.
function axis(values, from, to, margin) {
  let low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const flat = high - low <= Math.abs(high) * 1e-6;
  const pad = flat ? Math.abs(high) / 10 || 1 : (high / 2 - low / 2) * 2 * margin;
  [low, high] = [low - pad, high + pad];
  const half = high / 2 - low / 2, power = 10 ** Math.floor(Math.log10(half / 3));
  const step = [1, 2, 5, 10].map((m) => m * power).find((s) => s >= half / 3);
  const first = Math.ceil(low / step), count = Math.floor(high / step) - first + 1;
  return {
    ticks: Array.from({ length: count }, (_, i) => (first + i) * step),
    pixel: (value) => from + ((value / 2 - low / 2) / half) * (to - from),
    value: (pixel) => low + ((pixel - from) / (to - from)) * 2 * half,
  };
}

// An exponential moving average, corrected for its start.
function smoothed(values, weight) {
  let sum = 0, total = 0;
  return values.map((value) => {
    if (value === null) return null;
    [sum, total] = [sum * weight + value, total * weight + 1];
    return sum / total;
  });
}

// The runs of indices between the gaps.
function stretches(values) {
  const found = [[]];
  values.forEach((value, i) => (value === null ? found.push([]) : found.at(-1).push(i)));
  return found.filter((indices) => indices.length);
}

function drawAxes(svg, x, y, unit) {
  for (const tick of y.ticks) {
    const at = y.pixel(tick);
    add(svg, "line", { class: "grid", x1: LEFT, x2: RIGHT, y1: at, y2: at });
    add(svg, "text", { x: LEFT - 6, y: at + 4, "text-anchor": "end" }, short(tick, 7));
  }
  for (const tick of x.ticks) {
    const at = x.pixel(tick);
    add(svg, "line", { class: "grid", x1: at, x2: at, y1: TOP, y2: BOTTOM + 3 });
    add(svg, "text", { x: at, y: BOTTOM + 16, "text-anchor": "middle" }, short(tick, 7));
  }
  add(svg, "text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 5, "text-anchor": "middle" }, `${unit}s`);
}

function drawLine(svg, line, x, y) {
  const paint = colour(line.name), weight = Number(smoothing.value);
  const clamp = (pixel) => Math.min(Math.max(pixel, TOP), BOTTOM).toFixed(1);
  const trace = (indices, values) =>
    indices.map((i) => `${x.pixel(line.x[i]).toFixed(1)},${clamp(y.pixel(values[i]))}`).join("L");
  const path = (values) => stretches(values).map((indices) => `M${trace(indices, values)}`).join("");
  if (line.low) {
    const [low, high] = [smoothed(line.low, weight), smoothed(line.high, weight)];
    const outline = (indices) => `M${trace(indices, low)}L${trace([...indices].reverse(), high)}Z`;
    add(svg, "path", { class: "band", fill: paint, d: stretches(low).map(outline).join("") });
  }
  if (weight) add(svg, "path", { class: "raw", stroke: paint, d: path(line.y) });
  add(svg, "path", { class: "curve", stroke: paint, d: path(smoothed(line.y, weight)) });
  for (const [i] of stretches(line.y).filter((indices) => indices.length === 1)) {
    add(svg, "circle", { cx: x.pixel(line.x[i]), cy: y.pixel(line.y[i]), r: 2.5, fill: paint });
  }
  const gaps = line.x.filter((_, i) => line.y[i] === null);
  const marks = gaps.map((step) => `M${x.pixel(step)},${BOTTOM}v-6`).join("");
  if (marks) add(svg, "path", { class: "gap", d: marks });
}

function describe(event, chart, lines, step) {
  const nearest = (line) =>
    line.x.reduce((best, at, i) => (Math.abs(at - step) < Math.abs(line.x[best] - step) ? i : best), 0);
  const points = lines.map((line) => ({ line, i: nearest(line) }));
  const away = ({ line, i }) => Math.abs(line.x[i] - step);
  const closest = points.reduce((a, b) => (away(b) < away(a) ? b : a));
  const at = closest.line.x[closest.i];
  const reaches = ({ line }) => line.x[0] <= at && at <= line.x.at(-1);
  tooltip.replaceChildren();
  add(tooltip, "b", {}, `${chart.unit} ${at.toLocaleString("en")}`);
  for (const { line, i } of points.filter(reaches).sort((a, b) => b.line.y[b.i] - a.line.y[a.i])) {
    const band = line.low?.[i] < line.high?.[i] ? ` [${short(line.low[i])} to ${short(line.high[i])}]` : "";
    const value = line.y[i] === null ? "not finite" : short(line.y[i]) + band;
    addName(add(tooltip, "div"), line.name, names.length > 1 ? `${value} ${line.name}` : value);
  }
  tooltip.hidden = false;
  const fit = (wanted, size, room) => `${Math.max(0, Math.min(wanted + 14, room - size - 20))}px`;
  tooltip.style.left = fit(event.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = fit(event.clientY, tooltip.offsetHeight, innerHeight);
  return at;
}

function draw(chart) {
  const { svg } = chart, lines = chart.lines.filter((line) => !turnedOff.has(line.name));
  const present = (key) => lines.flatMap((line) => line[key] ?? []).filter((value) => value !== null);
  svg.replaceChildren();
  svg.onpointermove = null;
  if (!present("y").length) {
    const text = lines.length ? "No finite values" : "Every line is turned off";
    add(svg, "text", { x: WIDTH / 2, y: HEIGHT / 2, "text-anchor": "middle" }, text);
    return;
  }
  // An interval over two seeds can dwarf the curves, so it may only widen the axis so far.
  const widest = axis(present("y"), -1, 1, 0.25);
  const fits = (value) => chart.wholeBands || Math.abs(widest.pixel(value)) <= 1;
  const extent = [...present("y"), ...[...present("low"), ...present("high")].filter(fits)];
  const x = axis(present("x"), LEFT, RIGHT, 0), y = axis(extent, BOTTOM, TOP, 0.04);
  drawAxes(svg, x, y, chart.unit);
  for (const line of [...lines].reverse()) drawLine(svg, line, x, y);
  const cursor = add(svg, "path", { class: "cursor" });
  svg.onpointermove = (event) => {
    const box = svg.getBoundingClientRect();
    const step = x.value(((event.clientX - box.left) / box.width) * WIDTH);
    cursor.setAttribute("d", `M${x.pixel(describe(event, chart, lines, step))},${TOP}V${BOTTOM}`);
  };
  svg.onpointerleave = () => {
    cursor.removeAttribute("d");
    tooltip.hidden = true;
  };
}

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const { svg, tag } of charts) svg.parentNode.hidden = !tag.toLowerCase().includes(wanted);
  for (const section of curves.querySelectorAll("section")) {
    section.hidden = !section.querySelector("figure:not([hidden])");
  }
  unmatched.textContent = curves.querySelector("figure:not([hidden])") ? "" : `No tag contains "${filter.value.trim()}".`;
}

const unmatched = add(curves, "p", { id: "unmatched", role: "status" });
const grids = new Map();
for (const chart of charts) {
  if (!grids.has(chart.section)) {
    const section = add(curves, "section");
    if (chart.section) add(section, "h3", {}, chart.section);
    grids.set(chart.section, add(section, "div", { class: "charts" }));
  }
  const figure = add(grids.get(chart.section), "figure");
  add(figure, "figcaption", {}, chart.tag);
  chart.svg = add(figure, "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": chart.tag });
}
for (const name of names.length > 1 ? names : []) {
  const button = add(legend, "button", { "aria-pressed": true });
  addName(button, name);
  button.onclick = () => {
    if (!turnedOff.delete(name)) turnedOff.add(name);
    button.setAttribute("aria-pressed", !turnedOff.has(name));
    charts.forEach(draw);
  };
}
filter.oninput = applyFilter;
smoothing.oninput = () => charts.forEach(draw);
curves.hidden = !charts.length;
charts.forEach(draw);
// After Back, the browser fills in the controls again, late and with no input event.
addEventListener("pageshow", () => setTimeout(() => {
  applyFilter();
  if (Number(smoothing.value)) charts.forEach(draw);
}));
