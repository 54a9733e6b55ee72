// The call graph as a picture: what matters in the whole program, or the selected function's part.

import { about, isWarm } from "#data";
import { blank, button, byId, fill, once, onKey, reveal, sure, svg } from "#dom";
import { arrange, box } from "#layers";
import { fit } from "#names";
import { around, whole } from "#outline";
import { figures, go, nudge, state, toFunction } from "#state";
import * as words from "#words";

const LONGEST_NAME = 28;
/** A picture that would have to be smaller to fit is scrolled, so that it stays legible. */
const LEAST_SCALE = 0.92;
/** The widths of a character in a name and in a figure, and the height of a line, in pixels. */
const [NAME_WIDTH, FIGURE_WIDTH, LINE] = [7.4, 7.3, 14];

const panel = byId("graph");
let scale = 1;
/** @type {WeakMap<import("#figures").Figures, import("#outline").Outline>} */
const outlines = new WeakMap();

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
 * @param {import("#figures").Arc | undefined} loop Its calls of itself.
 */
function node(id, loop) {
  const [{ name, short }, row] = [about(id), figures.rows.get(id)];
  const lines = [fit(short, LONGEST_NAME)];
  if (row && figures.hasCosts)
    lines.push(
      `${figures.hasCost(id) ? words.percent(row.own) : "–"} of ${words.inclusive(words.percent(row.total))}`,
    );
  if (loop) lines.push(`↻ ${loop.calls === null ? "recursive" : words.grouped(loop.calls)}`);
  const widths = lines.map((line, at) => line.length * (at === 0 ? NAME_WIDTH : FIGURE_WIDTH));
  const at = box(Math.max(...widths) + 20, lines.length * LINE + 14);
  const select = () => go(toFunction(id));
  const draw = () => {
    const { width, height } = at;
    const attributes = {
      class: `node ${isWarm(id) ? "own" : "other"} ${id === state.selected ? "selected" : ""}`,
      style: words.meter(0.8 * Math.sqrt(words.heat(row?.own ?? 0))),
      role: "button",
      tabindex: 0,
      click: once(select),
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
  return { line, head: `M${x - 5.5} ${y}h11l-5.5 ${6 * down}z` };
}

/**
 * The lines of an edge's label that are about its calls.
 * @param {number | null} calls
 * @param {string} kind
 */
function count(calls, kind) {
  if (kind === "tail")
    return calls ? [`${words.grouped(calls)}×`, "and by tail call"] : ["by tail call"];
  // As when the call was made before the window, the attach or the fork.
  if (calls === 0) return ["no new call"];
  return calls === null ? [] : [`${words.grouped(calls)}×`];
}

/** @param {import("#outline").Outline} outline */
function picture({ functions, arcs, detours }) {
  const loop = (/** @type {number} */ id) =>
    arcs.find((arc) => arc.caller === id && arc.callee === id);
  const nodes = new Map(functions.map((id) => [id, node(id, loop(id))]));
  const link = (/** @type {import("#figures").Arc} */ arc) => {
    const { caller, callee, cost, calls } = arc;
    const figure = cost > 0 ? [words.briefTotal(cost)] : [];
    const kind = detours.includes(arc) ? "detour" : figures.passesTailCall(arc) ? "tail" : "";
    return { ends: [caller, callee], cost, lines: [...figure, ...count(calls, kind)], kind };
  };
  const links = [...detours, ...arcs].map(link).filter(({ ends }) => ends[0] !== ends[1]);
  const edges = links
    .sort((a, b) => b.cost - a.cost)
    .map((link) => {
      const [from, to] = link.ends.map((id) => sure(nodes.get(id)).at);
      const width = Math.max(0, ...link.lines.map((line) => line.length * FIGURE_WIDTH));
      const [label, weight] = [
        box(width, link.lines.length * LINE),
        1 + 3 * words.share(link.cost),
      ];
      return { ...link, from: sure(from), to: sure(to), label, weight };
    });
  const { width, height, paths } = arrange(
    [...nodes.values()].map(({ at }) => at),
    edges,
    panel.clientWidth / LEAST_SCALE,
  );
  const drawn = edges.map(({ ends, cost, lines, kind, label }, at) => {
    const { line, head } = arrow(sure(paths[at]));
    // An estimate may give a detour no cost, though all of its callee's came that way.
    const carried =
      cost ||
      (kind === "detour" && figures.hasEstimates && figures.rows.get(ends[1] ?? -1)?.total) ||
      0;
    const strength = Math.sqrt(Math.min(1, words.share(carried)));
    const classes = `edge ${kind} ${ends.includes(state.selected) ? "selected" : ""}`;
    return svg("g", { class: classes, style: words.meter(strength) }, [
      kind === "tail" && svg("title", {}, [words.TAIL_ARC]),
      svg("path", { class: "line", d: line, "stroke-width": 1.2 + 4 * strength }),
      svg("path", { class: "head", d: head }),
      lines.length > 0 &&
        svg("rect", {
          x: label.x - label.width / 2,
          y: label.y - label.height / 2,
          width: label.width,
          height: label.height,
        }),
      ...caption(label, lines),
    ]);
  });
  scale = state.scale || Math.max(LEAST_SCALE, Math.min(1.1, (panel.clientWidth - 20) / width));
  const size = { viewBox: `0 0 ${width} ${height}`, width: width * scale, height: height * scale };
  return svg("svg", size, [...drawn, ...[...nodes.values()].map(({ draw }) => draw())]);
}

export function drawGraph() {
  const isWhole = state.graph === "whole" || state.selected < 0;
  if (isWhole && !outlines.has(figures)) outlines.set(figures, whole(figures));
  const outline = isWhole ? sure(outlines.get(figures)) : around(figures, state.selected);
  const hadFocus = panel.contains(document.activeElement) && document.activeElement !== panel;
  const { scrollLeft, scrollTop } = panel;
  fill(panel, [outline.functions.length > 0 ? picture(outline) : blank("No function ran here.")]);
  panel.scrollTo(scrollLeft, scrollTop);
  const selected = panel.querySelector(".node.selected");
  reveal(panel, selected, isWhole ? 120 : Infinity);
  if (hadFocus && selected instanceof SVGElement) selected.focus({ preventScroll: true });

  const choice = (/** @type {string} */ label, /** @type {string} */ graph) =>
    button(label, () => go({ graph, scale: 0 }), {
      "aria-pressed": String(state.graph === graph),
      title: graph === "whole" ? "The costliest functions" : "Those around the selected one",
    });
  const magnify = (/** @type {number} */ factor) => () =>
    nudge("scale", { scale: Number(Math.max(0.1, Math.min(4, scale * factor)).toFixed(2)) });
  return {
    tools: [
      choice("Whole", "whole"),
      choice("Around", "around"),
      button("−", magnify(0.8), { "aria-label": "Smaller" }),
      button("+", magnify(1.25), { "aria-label": "Larger" }),
    ],
    hint: "The costliest functions, with self of total. A dashed arrow passes through others.",
  };
}
