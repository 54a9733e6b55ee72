// The flame graph. Callers are above, so that it starts where the page does.

import { barsOf, isCycle, isFunction, nameOf } from "#bars";
import { about, indices, isWarm } from "#data";
import { blank, button, byId, fill, html, notice, once, onKey, reveal, sure } from "#dom";
import { fit } from "#names";
import { isStall } from "#stall";
import { figures, finder, go, nudge, state, toFunction } from "#state";
import { BLOCKED, PREEMPTED } from "#tree";
import * as words from "#words";

/** @typedef {import("#bars").Bar} Bar */

/** In pixels. */
const HEIGHT = 19;
const CHARACTER = 6.7;
const PADDING = 7;
const MARGIN = 8;
const NARROWEST = 1.5;
/** How many callers of the zoomed bar are named above it. */
const CALLERS = 4;

const panel = byId("flame");
let grownFor = figures;
/** @type {Bar[]} Each after its parent. */
let bars = [];
/** @type {Bar[]} Those that the search finds, the widest first. */
let matches = [];
/** @type {Bar | undefined} The bar that fills the width. */
let zoomed;
/** @type {Bar | undefined} */
let scrolledFor;
/** @type {{ bar: Bar, selected: number } | undefined} It stays until another function is selected. */
let cursor;

/** @param {Bar} bar It and its callers, the outermost first. */
function pathTo(bar) {
  const path = [bar];
  for (let above = bar.parent; above; above = above.parent) path.push(above);
  return path.reverse();
}

/** @param {Bar} bar */
function isInZoom(bar) {
  while (bar.parent && bar.depth > sure(zoomed).depth) bar = bar.parent;
  return bar === zoomed;
}

/** @param {Bar} bar The change that zooms in on it. */
function toZoom(bar) {
  return {
    zoom: pathTo(bar)
      .slice(1)
      .map(({ id }) => id)
      .join("."),
  };
}

/** The bar that the address names. If it has no time in what is now chosen, that is the root. */
function chosenZoom() {
  const ids = indices(state.zoom);
  let bar = bars[0];
  for (const id of ids.filter((id) => !isFunction(id) || !figures.isHidden(id)))
    bar = bar?.children.find((child) => child.id === id);
  return bar ?? sure(bars[0]);
}

/** @param {Bar} bar */
function describe(bar) {
  return `${words.totalAndPercent(bar.cost)} in ${nameOf(bar, "short")}`;
}

/**
 * Moves the cursor, and selects the function that it lands on.
 * @param {Bar} bar
 * @param {Bar} zoom
 * @param {(changes: Partial<import("#state").State>) => unknown} change
 */
function point(bar, zoom, change) {
  cursor = { bar, selected: isFunction(bar.id) ? bar.id : state.selected };
  change({ ...toZoom(zoom), ...(isFunction(bar.id) ? toFunction(bar.id) : {}) });
  draw();
  if (!state.search) byId("pointed").textContent = describe(bar);
}

/**
 * Zooms as far as it takes to show a bar.
 * @param {Bar | null | undefined} bar
 * @param {Parameters<typeof point>[2]} change
 */
function step(bar, change = (changes) => nudge("flame", changes)) {
  if (!bar || !zoomed) return;
  const zoom = isInZoom(bar) ? zoomed : bar.depth <= zoomed.depth ? bar : sure(bars[0]);
  const isNarrow = (bar.cost / zoom.cost) * panel.clientWidth < 4 * NARROWEST;
  point(bar, isNarrow ? bar : zoom, change);
}

export function nextMatch() {
  step(matches[(matches.indexOf(sure(cursor).bar) + 1) % matches.length], go);
}

export function zoomOut() {
  go({ zoom: "" });
}

/**
 * @param {Bar} bar
 * @param {number} pixels Its width.
 * @param {string} place
 * @param {Set<Bar>} found
 */
function element(bar, pixels, place, found) {
  const [{ id }, name] = [bar, nameOf(bar, "short")];
  const kinds = { [BLOCKED]: "blocked", [PREEMPTED]: "preempted" };
  const classes = [
    isFunction(id) ? (isWarm(id) ? "own" : "other") : (kinds[id] ?? "frame"),
    state.search && (found.has(bar) ? "found" : "unfound"),
    id === state.selected && isFunction(id) && "selected",
    bar === cursor?.bar && "cursor",
  ];
  const shade = [...name].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) % 1009, 0) % 32;
  const attributes = {
    class: classes.filter(Boolean).join(" "),
    style: `${place}; --shade: ${shade}`,
    title: `${nameOf(bar, "name")}\n${words.totalAndPercent(bar.cost)}`,
    click: once(() => point(bar, bar, go)),
    // A bar that is drawn under a resting pointer must not take the place of a search's result.
    pointermove: () => fill(byId("pointed"), [describe(bar)]),
  };
  const room = (pixels - PADDING) / CHARACTER;
  const cost = room > name.length + 11 && ` ${words.briefTotal(bar.cost)}`;
  return html("div", attributes, [fit(name, room), cost && html("span", {}, [cost])]);
}

/**
 * The callers of the zoomed bar share one row, which leaves the room to what is below it.
 * @param {Set<Bar>} found
 */
function trail(found) {
  const above = pathTo(sure(zoomed)).slice(0, -1);
  const skipped = above.length > CALLERS + 2 ? above.splice(1, above.length - 1 - CALLERS) : [];
  const pixels = (panel.clientWidth - 150) / Math.max(1, above.length - 1);
  const steps = above.map((bar) => element(bar, pixels, "", found));
  for (const step of steps) step.querySelector("span")?.remove();
  const last = skipped.at(-1);
  if (last) {
    const title = skipped.map((bar) => nameOf(bar, "short")).join("\n");
    const attributes = { class: "frame", title, click: once(() => point(last, last, go)) };
    steps.splice(1, 0, html("div", attributes, [`${skipped.length} more`]));
  }
  return steps.length > 0 && html("div", { class: "trail" }, steps);
}

/** @param {Bar} top How many rows only pass nearly all the time on, and can be scrolled away. */
function trunk(top) {
  let bar = top;
  while (bar.children[0] && bar.children[0].cost > 0.97 * top.cost) bar = bar.children[0];
  return Math.max(0, bar.depth - top.depth - 2);
}

/** Why an estimate gives a function less in the bars than in the list, if it does. */
function apartFromCallers() {
  if (!bars[0]?.children.some(({ id }) => isCycle(id))) return null;
  /** @type {Map<number, number>} */
  const drawn = new Map();
  for (const { id, cost } of bars) drawn.set(id, (drawn.get(id) ?? 0) + cost);
  const lack = (/** @type {import("#figures").Row} */ row) => row.total - (drawn.get(row.id) ?? 0);
  const short = figures.functions.filter((row) => lack(row) >= 0.05 * figures.whole);
  const row =
    short.find(({ id }) => id === state.selected) ?? short.sort((a, b) => lack(b) - lack(a))[0];
  if (!row) return null;
  const [listed, here] = [row.total, drawn.get(row.id) ?? 0].map(words.briefTotal);
  return notice([
    `A cycle that several functions call stands by itself, since counts can't say which it worked for. The list shares it out by calls, so ${fit(about(row.id).short, 40)} has ${listed} there and ${here} here.`,
  ]);
}

function draw() {
  if (!zoomed?.cost) {
    const untimed = figures.metric === "wait" ? "Nothing waited" : "No sample was taken";
    const what = figures.measure ? `No ${figures.measure.noun} were counted` : untimed;
    const pointer = isStall() ? " The line under the strip says where to look." : "";
    return fill(panel, [blank(`${what} here.${pointer}`)]);
  }
  const [top, found] = [zoomed, new Set(matches)];
  const pixels = panel.clientWidth - 2 * MARGIN;
  const isSeen = (/** @type {Bar} */ bar) => bar.cost * pixels >= NARROWEST * top.cost;
  // However narrow a match is, it is drawn, and so is the way to it.
  const wanted = new Set([...matches.slice(0, 200), sure(cursor).bar].flatMap(pathTo));
  const waiting = [top];
  const drawn = [];
  for (const bar of waiting) {
    const [left, width] = [(bar.start - top.start) / top.cost, bar.cost / top.cost];
    const place = `top: ${(bar.depth - top.depth) * HEIGHT}px; left: ${100 * left}%`;
    drawn.push(element(bar, width * pixels, `${place}; width: ${100 * width}%`, found));
    for (const child of bar.children) if (isSeen(child) || wanted.has(child)) waiting.push(child);
  }
  const height = (sure(waiting.at(-1)).depth - top.depth + 1) * HEIGHT;
  const picture = html("div", { class: "bars", style: `height: ${height}px` }, drawn);
  const remark = apartFromCallers();
  fill(panel, [remark, trail(found), picture]);
  const skipped = state.zoom || remark ? 0 : trunk(top);
  if (scrolledFor !== top) panel.scrollTo(0, skipped && skipped * HEIGHT + MARGIN - 1);
  scrolledFor = top;
  if (cursor?.bar !== top) reveal(panel, panel.querySelector(".bars .cursor"), 2 * HEIGHT);
}

/** @param {boolean} isElsewhere The chosen zoom has no match. */
function searchResult(isElsewhere) {
  if (matches.length === 0) return "No bar matches the search.";
  const ids = new Set(matches.map(({ id }) => id));
  const isOuter = (/** @type {Bar} */ bar) =>
    !pathTo(bar).some((above) => above !== bar && ids.has(above.id));
  const sum = (/** @type {Bar[]} */ bars) => bars.reduce((sum, bar) => sum + bar.cost, 0);
  const cost = words.totalAndPercent(sum(matches.filter(isOuter)));
  const inside = matches.filter(isInZoom).length;
  const all = `Found ${words.quantity(ids.size, "function")} in ${words.quantity(matches.length, "bar")}, with ${cost}.`;
  if (isElsewhere) return `${all} None is in the zoom, so all is shown.`;
  return inside < matches.length ? `${all} This zoom has ${inside} of the bars.` : all;
}

/** Puts the cursor on the widest bar of the selected function, or else of a match. */
function placeCursor() {
  const isFit = (/** @type {Bar} */ bar) =>
    isInZoom(bar) && (matches.length === 0 || matches.includes(bar));
  if (cursor?.selected === state.selected && isFit(cursor.bar)) return;
  const own = bars.filter(({ id }) => id === state.selected).sort((a, b) => b.cost - a.cost);
  const bar = own.find(isFit) ?? matches.find(isInZoom) ?? sure(zoomed);
  cursor = { bar, selected: state.selected };
}

export function drawFlame() {
  if (grownFor !== figures || bars.length === 0)
    [grownFor, bars, cursor] = [figures, barsOf(figures), undefined];
  const isFound = finder();
  const ids = new Set(state.search ? bars.map(({ id }) => id).filter(isFunction) : []);
  const found = new Set([...ids].filter(isFound));
  matches = bars.filter(({ id }) => found.has(id)).sort((a, b) => b.cost - a.cost);
  zoomed = chosenZoom();
  const isElsewhere = matches.length > 0 && !matches.some(isInZoom);
  if (isElsewhere) zoomed = bars[0];
  placeCursor();
  draw();
  const usual = `Callers are above. Width is ${words.metricName(figures.metric)}. Click a bar to zoom.`;
  return {
    tools: [
      matches.length > 1 && button("Next match", nextMatch, { title: "Next match (n)" }),
      button("Zoom out", zoomOut, { disabled: !state.zoom && "", title: "Zoom out (Esc)" }),
    ],
    hint: state.search ? searchResult(isElsewhere) : usual,
  };
}

panel.addEventListener("keydown", (event) => {
  if (!cursor) return;
  const { bar } = cursor;
  const siblings = bar.parent?.children ?? [];
  onKey(event, {
    ArrowUp: () => step(bar.parent),
    ArrowDown: () => step(bar.children[0]),
    ArrowLeft: () => step(siblings[siblings.indexOf(bar) - 1]),
    ArrowRight: () => step(siblings[siblings.indexOf(bar) + 1]),
    Enter: () => point(bar, bar, go),
  });
});
