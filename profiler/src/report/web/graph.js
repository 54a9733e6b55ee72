// The call graph as a picture: what matters in the whole program, or the selected function's part.

import { about } from "#data";
import { blank, button, byId, fill, onKey, sure, svg } from "#dom";
import { arrange, box } from "#layers";
import { go, scope, state, toFunction } from "#state";
import * as words from "#words";

/** How many callers and callees are drawn, at the first step from a function and at the second. */
const BREADTH = [4, 2];
const LONGEST_NAME = 26;
/** A picture that would have to be smaller to fit is scrolled. */
const LEAST_SCALE = 0.75;
/** The widths of a character in a name and in a figure, and the height of a line, in pixels. */
const [NAME_WIDTH, FIGURE_WIDTH, LINE] = [7.4, 6.1, 13];

const panel = byId("graph");
let isWhole = true;
/** The scale that the reader chose, if any. */
let magnified = 0;
let scale = 1;

/** @param {number} id @returns {import("#data").Outline} */
function around(id) {
  /** @type {Set<import("#data").Arc>} */
  const arcs = new Set();
  for (const end of /** @type {const} */ ([0, 1])) {
    let ids = [id];
    for (const breadth of BREADTH) {
      const next = (/** @type {number} */ id) => (end ? scope.callees(id) : scope.callers(id));
      const found = ids.flatMap((id) => next(id).slice(0, breadth));
      for (const arc of found) arcs.add(arc);
      ids = found.map((arc) => arc[end]);
    }
  }
  const functions = [...new Set([id, ...[...arcs].flatMap((arc) => [arc[0], arc[1]])])];
  return { functions, arcs: [...arcs].sort((a, b) => b[2] - a[2]), detours: [] };
}

/**
 * @param {import("#layers").Box} at
 * @param {string[]} lines
 */
function caption({ x, y }, lines) {
  const top = y - ((lines.length - 1) * LINE) / 2;
  return lines.map((line, at) => svg("text", { x, y: top + at * LINE }, [line]));
}

/**
 * @param {number} id
 * @param {import("#data").Arc | undefined} loop Its calls of itself.
 */
function node(id, loop) {
  const [{ name, short, module }, row] = [about(id), scope.rows.get(id)];
  const inner = words.unscoped(short, LONGEST_NAME);
  const title = inner.length > LONGEST_NAME ? `${inner.slice(0, LONGEST_NAME - 1)}…` : inner;
  const lines = [title];
  if (row) lines.push(`${words.percent(row[1])} of ${words.inclusive(words.percent(row[2]))}`);
  if (loop) lines.push(`↻ ${loop[3] === null ? "recursive" : words.grouped(loop[3])}`);
  const widths = lines.map((line, at) => line.length * (at === 0 ? NAME_WIDTH : FIGURE_WIDTH));
  const at = box(Math.max(...widths) + 20, lines.length * LINE + 14);
  const select = () => go(toFunction(id));
  const draw = () => {
    const { width, height } = at;
    const attributes = {
      class: `node ${module.own ? "own" : "other"} ${id === state.selected ? "selected" : ""}`,
      style: words.meter(0.8 * Math.sqrt(words.heat(row?.[1] ?? 0))),
      role: "button",
      tabindex: 0,
      click: select,
      keydown: (/** @type {KeyboardEvent} */ event) => onKey(event, { Enter: select, " ": select }),
    };
    const shape = svg("rect", { x: at.x - width / 2, y: at.y - height / 2, width, height, rx: 7 });
    return svg("g", attributes, [svg("title", {}, [name]), shape, ...caption(at, lines)]);
  };
  return { at, draw };
}

/** @param {import("#layers").Box[]} path An edge's line, and the head of its arrow. */
function arrow(path) {
  const [first, last] = [sure(path[0]), sure(path.at(-1))];
  const down = Math.sign(last.y - first.y);
  // Edges that share a node are spread along its side.
  const port = (/** @type {typeof first} */ node, /** @type {number} */ toward) =>
    node.x + 0.4 * node.width * Math.tanh((toward - node.x) / node.width);
  let [x, y] = [port(first, sure(path[1]).x), first.y + (down * first.height) / 2];
  let line = `M${x} ${y}`;
  for (const next of path.slice(1)) {
    const toX = next === last ? port(last, x) : next.x;
    const toY = next.y - down * (next.height / 2 + (next === last ? 6 : 0));
    line += `C${x} ${(y + toY) / 2} ${toX} ${(y + toY) / 2} ${toX} ${toY}`;
    [x, y] = [toX, next === last ? toY : toY + down * next.height];
    line += `V${y}`;
  }
  return { line, head: `M${x - 4.5} ${y}h9l-4.5 ${6 * down}z` };
}

/** @param {import("#data").Outline} outline */
function picture({ functions, arcs, detours }) {
  const loop = (/** @type {number} */ id) => arcs.find(([from, to]) => from === id && to === id);
  const nodes = new Map(functions.map((id) => [id, node(id, loop(id))]));
  const direct = arcs.map(([from, to, seconds, calls]) => {
    const time = seconds > 0 ? [`${words.inclusive(words.seconds(seconds))} s`] : [];
    const lines = calls === null ? time : [...time, `${words.grouped(calls)}×`];
    return { ends: [from, to], seconds, lines, kind: "" };
  });
  const indirect = detours.map((ends) => {
    return { ends, seconds: scope.rows.get(ends[1])?.[2] ?? 0, lines: [], kind: "detour" };
  });
  const links = [...indirect, ...direct].filter(({ ends }) => ends[0] !== ends[1]);
  const edges = links
    .sort((a, b) => b.seconds - a.seconds)
    .map((link) => {
      const [from, to] = link.ends.map((id) => sure(nodes.get(id)).at);
      const width = Math.max(0, ...link.lines.map((line) => line.length * FIGURE_WIDTH));
      const [label, weight] = [
        box(width, link.lines.length * LINE),
        1 + 3 * words.share(link.seconds),
      ];
      return { ...link, from: sure(from), to: sure(to), label, weight };
    });
  const { width, height, paths } = arrange(
    [...nodes.values()].map(({ at }) => at),
    edges,
    panel.clientWidth / LEAST_SCALE,
  );
  const drawn = edges.map(({ ends, seconds, lines, kind, label }, at) => {
    const { line, head } = arrow(sure(paths[at]));
    const part = Math.min(1, seconds / (scope.figures.flame[0] || 1));
    const thickness = kind ? 1.2 : 1 + 4 * Math.sqrt(part);
    return svg("g", { class: `edge ${kind} ${ends.includes(state.selected) ? "selected" : ""}` }, [
      svg("path", { class: "line", d: line, "stroke-width": thickness }),
      svg("path", { class: "head", d: head }),
      ...caption(label, lines),
    ]);
  });
  scale = magnified || Math.max(LEAST_SCALE, Math.min(1.1, (panel.clientWidth - 20) / width));
  const size = { viewBox: `0 0 ${width} ${height}`, width: width * scale, height: height * scale };
  return svg("svg", size, [...drawn, ...[...nodes.values()].map(({ draw }) => draw())]);
}

function draw() {
  const outline = isWhole || state.selected < 0 ? scope.figures.graph : around(state.selected);
  const hadFocus = panel.contains(document.activeElement) && document.activeElement !== panel;
  const { scrollLeft, scrollTop } = panel;
  fill(panel, [outline.functions.length > 0 ? picture(outline) : blank("No function ran here.")]);
  panel.scrollTo(scrollLeft, scrollTop);
  const selected = panel.querySelector(".node.selected");
  selected?.scrollIntoView({ block: isWhole ? "nearest" : "center", inline: "nearest" });
  if (hadFocus && selected instanceof SVGElement) selected.focus();
  whole.ariaPressed = String(isWhole);
  part.ariaPressed = String(!isWhole);
}

/** @param {boolean} toWhole */
function choose(toWhole) {
  [isWhole, magnified] = [toWhole, 0];
  draw();
}

/** @param {number} factor */
function magnify(factor) {
  magnified = Math.max(0.1, Math.min(4, scale * factor));
  draw();
}

const whole = button("Whole", () => choose(true));
const part = button("Around the selection", () => choose(false));
const smaller = button("−", () => magnify(0.8), { "aria-label": "Smaller" });
const larger = button("+", () => magnify(1.25), { "aria-label": "Larger" });

export function drawGraph() {
  draw();
  return {
    tools: [whole, part, smaller, larger],
    hint: "The costliest functions, with self of total time. A dashed arrow passes through others.",
  };
}
