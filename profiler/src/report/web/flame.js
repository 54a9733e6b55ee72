// The flame graph. Callers are above, so that it starts where the page does.

import { about, profile } from "#data";
import { blank, button, byId, fill, html, onKey, sure } from "#dom";
import { isFunctionFound } from "#lists";
import { adjust, scope, state, toFunction } from "#state";
import * as words from "#words";

/**
 * @typedef {{
 *   id: number | null, depth: number, start: number, seconds: number, parent: Bar | null,
 *   children: Bar[],
 * }} Bar
 */

/** In pixels. */
const HEIGHT = 19;
const CHARACTER = 7;
const NARROWEST = 1.5;
const NARROWEST_NAMED = 26;

const panel = byId("flame");
const reset = button("Zoom out", () => zoomTo(root));
let grownFor = scope;
let root = grow();
let zoomed = root;
let cursor = root;

function grow() {
  const [seconds, branches] = scope.figures.flame;
  /** @type {Bar[]} */
  const path = [{ id: null, depth: 0, start: 0, seconds, parent: null, children: [] }];
  for (const [id, above, seconds] of branches) {
    const parent = sure(path[above]);
    const before = parent.children.at(-1);
    const start = before ? before.start + before.seconds : parent.start;
    const bar = { id, depth: above + 1, start, seconds, parent, children: [] };
    parent.children.push(bar);
    path[bar.depth] = bar;
  }
  return sure(path[0]);
}

/** @param {Bar} bar */
function nameOf({ id, parent }) {
  return id !== null ? about(id).short : parent ? profile.truncated : "all functions";
}

/** @param {Bar} bar */
function describe(bar) {
  const name = bar.id === null ? nameOf(bar) : about(bar.id).name;
  return `${words.inclusive(words.secondsAndPercent(bar.seconds))} in ${name}`;
}

/** @param {Bar} bar */
function point(bar) {
  cursor = bar;
  if (bar.id !== null) adjust(toFunction(bar.id));
  draw();
  byId("pointed").textContent = describe(bar);
  panel.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
}

/** @param {Bar} bar */
function zoomTo(bar) {
  zoomed = bar;
  point(bar);
}

/** @param {Bar | null | undefined} bar Zooms as far as it takes to show it. */
function step(bar) {
  if (!bar) return;
  const isNarrow = (bar.seconds / zoomed.seconds) * panel.clientWidth < 4 * NARROWEST;
  if (isNarrow || bar.depth <= zoomed.depth) zoomed = bar;
  point(bar);
}

/**
 * @param {Bar} bar
 * @param {number} left From 0 to 1, as `width` is.
 * @param {number} width
 * @param {number} pixels The width of the panel.
 */
function element(bar, left, width, pixels) {
  const { id } = bar;
  const name = nameOf(bar);
  const classes = [
    id === null ? "frame" : about(id).module.own ? "own" : "other",
    bar.depth < zoomed.depth && "outer",
    state.search && (id === null || !isFunctionFound(id)) && "unfound",
    id === state.selected && "selected",
    bar === cursor && "cursor",
  ];
  const shade = [...name].reduce((sum, it) => (sum * 31 + it.charCodeAt(0)) % 1009, 0) % 32;
  const place = `top: ${bar.depth * HEIGHT}px; left: ${100 * left}%; width: ${100 * width}%`;
  const attributes = {
    class: classes.filter(Boolean).join(" "),
    style: `${place}; --shade: ${shade}`,
    title: describe(bar),
    click: () => zoomTo(bar),
    pointerenter: () => fill(byId("pointed"), [describe(bar)]),
  };
  const time =
    width * pixels > CHARACTER * name.length + 80 &&
    ` ${words.inclusive(words.seconds(bar.seconds))} s`;
  const label =
    width * pixels >= NARROWEST_NAMED
      ? [words.unscoped(name, (width * pixels) / CHARACTER), time && html("span", {}, [time])]
      : [];
  return html("div", attributes, label);
}

function draw() {
  reset.disabled = zoomed === root;
  if (root.seconds === 0) return fill(panel, [blank("No sample was taken here.")]);
  const pixels = panel.clientWidth;
  const drawn = [];
  for (let bar = zoomed.parent; bar; bar = bar.parent) drawn.unshift(element(bar, 0, 1, pixels));
  const waiting = [zoomed];
  for (const bar of waiting) {
    const left = (bar.start - zoomed.start) / zoomed.seconds;
    drawn.push(element(bar, left, bar.seconds / zoomed.seconds, pixels));
    waiting.push(...bar.children.filter((it) => it.seconds * pixels >= NARROWEST * zoomed.seconds));
  }
  const height = (sure(waiting.at(-1)).depth + 1) * HEIGHT;
  fill(panel, [html("div", { class: "bars", style: `height: ${height}px` }, drawn)]);
}

export function drawFlame() {
  if (grownFor !== scope) {
    grownFor = scope;
    root = zoomed = cursor = grow();
  }
  draw();
  return { tools: [reset], hint: "Callers are above. Width is CPU time. Click a bar to zoom." };
}

panel.addEventListener("keydown", (event) => {
  const siblings = cursor.parent?.children ?? [];
  onKey(event, {
    ArrowUp: () => step(cursor.parent),
    ArrowDown: () => step(cursor.children[0]),
    ArrowLeft: () => step(siblings[siblings.indexOf(cursor) - 1]),
    ArrowRight: () => step(siblings[siblings.indexOf(cursor) + 1]),
    Enter: () => zoomTo(cursor),
    Escape: () => zoomTo(root),
  });
});
addEventListener("resize", () => panel.hidden || draw());
