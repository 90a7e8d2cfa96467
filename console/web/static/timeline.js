// A device's timeline: the range that it shows, and the stretch that is chosen in it.

import { DAY, clock as clockIn } from "./clock.js";
import { callApi } from "./forms.js";
import { draw, nameOf } from "./plot.js";

const MIN_LENGTH = 60;
const MAX_LENGTH = 100 * DAY;
const COLUMN_PIXELS = 2;
const DRAG_PIXELS = 6;
const FOLLOW_MS = 5000;

function start(section) {
  const { device, model, zone, simulatedUntil } = section.dataset;
  const [plot, svg, tooltip, details, form] = [".plot", ".plot svg", ".tooltip", "details", "form"].map((selector) =>
    section.querySelector(selector),
  );
  const edges = [...form.querySelectorAll("[data-edge]")];
  const clock = clockIn(zone);
  const skew = section.dataset.now - Date.now() / 1000;
  const now = () => Date.now() / 1000 + skew;
  const query = new URLSearchParams(location.search);

  let view = { end: null, length: DAY }; // with no end, it follows the present
  let data = null;
  let chosen = null;
  let dragStart = null;
  let loading = null;

  const range = () => [(view.end ?? now()) - view.length, view.end ?? now()];
  const shareAt = (event) => Math.min(Math.max((event.clientX - svg.getBoundingClientRect().left) / svg.clientWidth, 0), 1);
  const timeAt = (share) => data.start + share * (data.end - data.start);

  async function load() {
    const [from, to] = range();
    const columns = Math.min(Math.ceil(svg.clientWidth / COLUMN_PIXELS), 2000);
    loading?.abort();
    const { signal } = (loading = new AbortController());
    const parameters = new URLSearchParams({ device, model, start: from, end: to, columns });
    const answer = await callApi(`/api/timeline?${parameters}`, { signal }).catch((error) => ({ message: error.message }));
    if (signal.aborted) return;
    loading = null;
    data = { start: from, end: to, labels: [], novelty: [], ...answer };
    draw(svg, data, { clock, simulatedUntil, message: answer.message });
    section.querySelector(".range").textContent = `${clock.describe(from)} to ${view.end ? clock.describe(to) : "now"}`;
    for (const button of section.querySelectorAll("[data-last]")) {
      button.ariaPressed = !view.end && view.length === Number(button.dataset.last);
    }
    markChosen();
  }

  function show(from, to) {
    const length = Math.round(Math.min(Math.max(to - from, MIN_LENGTH), MAX_LENGTH));
    const end = Math.max((from + to + length) / 2, length);
    view = { end: end < now() - 1 ? end : null, length };
    load();
  }

  // A view that follows the present keeps to it, unless a point is given to zoom around.
  function zoom(factor, share = view.end ? 0.5 : 1) {
    const [from] = range();
    const pivot = from + share * view.length;
    show(pivot - share * factor * view.length, pivot + (1 - share) * factor * view.length);
  }

  const pan = (share) => show(...range().map((time) => time + share * view.length));
  const keys = { ArrowLeft: () => pan(-0.5), ArrowRight: () => pan(0.5), "-": () => zoom(2), "+": () => zoom(0.5), "=": () => zoom(0.5) };

  function markChosen() {
    if (!data) return;
    const [left, right] = (chosen ?? [0, 0]).map((time) => ((time - data.start) / (data.end - data.start)) * svg.clientWidth);
    const mark = svg.querySelector(".chosen");
    mark.setAttribute("x", left);
    mark.setAttribute("width", Math.max(right - left, 0));
  }

  function choose(stretch, fillsFields = true) {
    chosen = stretch;
    details.open = Boolean(stretch);
    if (stretch) form.elements.stretches.value = JSON.stringify([{ device, model, start: stretch[0], end: stretch[1] }]);
    if (stretch && fillsFields) edges.forEach((field, index) => (field.value = clock.toField(stretch[index])));
    markChosen();
  }

  function describeColumn(share) {
    const at = (values) => values[Math.min(Math.floor(share * values.length), values.length - 1)];
    const present = data.labels.filter((label) => at(label.shares)).sort((a, b) => at(b.shares) - at(a.shares));
    const lines = present.slice(0, 4).map((label) => `${nameOf(label)} ${Math.round(100 * at(label.shares))}%`);
    const novelty = at(data.novelty) ? [`Novelty ${at(data.novelty).toFixed(2)}`] : [];
    return [clock.describe(timeAt(share), view.length < DAY / 4), ...(lines.length ? lines : ["Not observed"]), ...novelty].join("\n");
  }

  section.addEventListener("click", ({ target }) => {
    const { last, key, zoom: zoomsToChosen } = target.closest("button")?.dataset ?? {};
    if (last) show(now() - last, now());
    if (key) keys[key]();
    if (zoomsToChosen !== undefined) show(...chosen);
  });
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Escape") choose(null);
    if (!(event.key in keys) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  plot.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return; // a pinch on a trackpad arrives in this form too
    event.preventDefault();
    zoom(Math.exp(Math.max(Math.min(event.deltaY, 50), -50) / 100), shareAt(event));
  }, { passive: false });
  plot.addEventListener("pointerdown", (event) => {
    dragStart = data && shareAt(event);
    plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => {
    if (!data) return;
    const share = shareAt(event);
    tooltip.hidden = false;
    tooltip.textContent = describeColumn(share);
    tooltip.style.left = `${share * svg.clientWidth}px`;
    tooltip.classList.toggle("flipped", share > 0.5);
    if (dragStart !== null && Math.abs(share - dragStart) * svg.clientWidth > DRAG_PIXELS) {
      choose([Math.min(share, dragStart), Math.max(share, dragStart)].map(timeAt));
    }
  });
  plot.addEventListener("lostpointercapture", () => (dragStart = null));
  plot.addEventListener("pointerleave", () => (tooltip.hidden = true));
  // The event "toggle" comes a moment later, and could overwrite what has been typed by then.
  details.querySelector("summary").addEventListener("click", (event) => {
    event.preventDefault();
    choose(chosen ? null : range());
  });
  form.addEventListener("input", ({ target }) => {
    if (edges.includes(target) && edges.every((field) => field.value)) choose(edges.map((field) => clock.fromField(field.value)), false);
  });
  form.addEventListener("reset", () => choose(null));

  if (Number(query.get("start")) < Number(query.get("end"))) show(Number(query.get("start")), Number(query.get("end")));
  let width = 0;
  new ResizeObserver(() => width !== (width = svg.clientWidth) && load()).observe(plot);
  setInterval(() => (!view.end || data?.message) && !(document.hidden || loading) && dragStart === null && load(), FOLLOW_MS);
}

// A device that has no results yet gets its timeline at a later refresh.
const waiting = setInterval(begin, 1000);
function begin() {
  const section = document.getElementById("timeline");
  if (!section) return;
  clearInterval(waiting);
  start(section);
}
begin();
