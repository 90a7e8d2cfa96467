// Draws an answer of /api/timeline: a band of the commonest label, a lane with each label's share, and novelty.

import { duration } from "./clock.js";

const BAND = 48;
const LANE = 38;
const BAR = 14;
const NOVELTY = 64;
const AXIS = 24;
const TICK_SPACING = 76;
const COLOURS = 10; // as in rendering.py
const RESERVED = { 1: "Unfamiliar", 2: "Normal for it" };

export const nameOf = ({ id, label }) => RESERVED[id] ?? label;
const colourOf = ({ id }) => (id in RESERVED ? `reserved-${id}` : `colour-${id % COLOURS}`);

function element(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

// A column that was mostly silent stays empty.
function band(labels, width) {
  const step = width / labels[0].shares.length;
  const outlines = new Map(labels.map((label) => [label, ""]));
  labels[0].shares.forEach((_, column) => {
    const most = labels.reduce((a, b) => (b.shares[column] > a.shares[column] ? b : a));
    const observed = labels.reduce((sum, label) => sum + label.shares[column], 0);
    if (observed >= 0.5) outlines.set(most, `${outlines.get(most)}M${column * step} 20h${step}V${BAND - 4}h${-step}Z`);
  });
  const paths = [...outlines].map(([label, d]) => element("path", { class: `band ${colourOf(label)}`, d }));
  return [element("text", { y: 15 }, "Mostly"), element("rect", { class: "silence", y: 20, width, height: BAND - 24 }), ...paths];
}

function lane(label, top, width, seconds) {
  const step = width / label.shares.length;
  const base = top + LANE - 4;
  const height = (share) => (share ? Math.max(share * BAR, 1.5) : 0);
  const outline = label.shares.map((share, column) => `V${base - height(share)}H${(column + 1) * step}`).join("");
  const total = (label.shares.reduce((sum, share) => sum + share) * seconds) / label.shares.length;
  const caption = element("text", { y: top + 15 }, nameOf(label));
  caption.append(element("tspan", { dx: 8, class: "faint" }, duration(total)));
  const group = element("g", { class: `lane ${colourOf(label)}` });
  group.append(element("rect", { y: base - BAR, width, height: BAR, rx: 3 }), element("path", { d: `M0 ${base}${outline}V${base}Z` }), caption);
  return group;
}

// The line bridges columns that lie between two windows, and breaks where nothing was observed.
function novelty(data, top, width) {
  const step = width / data.novelty.length;
  const highest = Math.max(1.3, ...data.novelty);
  const y = (value) => top + 22 + (NOVELTY - 4) * (1 - value / highest);
  let line = "";
  let isDrawing = false;
  data.novelty.forEach((value, column) => {
    if (value !== null) line += `${isDrawing ? "L" : "M"}${(column + 0.5) * step} ${y(value)}h0`;
    isDrawing = value !== null || (isDrawing && data.labels.some((label) => label.shares[column]));
  });
  const caption = element("text", { y: top + 15 }, "Novelty");
  caption.append(element("tspan", { dx: 8, class: "faint" }, "above the dashes is unfamiliar"));
  return [caption, element("path", { class: "threshold", d: `M0 ${y(1)}H${width}` }), element("path", { class: "novelty", d: line })];
}

export function draw(svg, data, { clock, simulatedUntil, message }) {
  const width = svg.clientWidth;
  const x = (time) => ((time - data.start) / (data.end - data.start)) * width;
  const labels = data.labels.toSorted((a, b) => (a.id in RESERVED) - (b.id in RESERVED));
  const hasNovelty = data.novelty.some((value) => value !== null);
  const bottom = labels.length ? BAND + labels.length * LANE + (hasNovelty ? NOVELTY + 22 : 0) : 4 * LANE;
  const nodes = [];
  for (const [time, text] of clock.ticks(data.start, data.end, width / TICK_SPACING)) {
    nodes.push(element("path", { class: "grid", d: `M${x(time)} 0V${bottom + 4}` }));
    if (x(time) > 20 && x(time) < width - 20) nodes.push(element("text", { class: "faint centred", x: x(time), y: bottom + 18 }, text));
  }
  if (labels.length) {
    nodes.push(...band(labels, width), ...labels.map((label, number) => lane(label, BAND + number * LANE, width, data.end - data.start)));
    if (hasNovelty) nodes.push(...novelty(data, BAND + labels.length * LANE, width));
  } else {
    nodes.push(element("text", { class: "faint centred", x: width / 2, y: bottom / 2 }, message ?? "Nothing was observed in this time."));
  }
  if (x(simulatedUntil) > TICK_SPACING) {
    nodes.push(element("text", { class: "faint ended", x: Math.min(x(simulatedUntil), width) - 4, y: 15 }, "← simulated"));
  }
  nodes.push(element("rect", { class: "chosen", height: bottom }));
  svg.setAttribute("height", bottom + AXIS);
  svg.replaceChildren(...nodes);
}
