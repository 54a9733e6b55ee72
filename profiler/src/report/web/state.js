// All that the reader has chosen. It is kept in the address, so that links and the back button work.

import { about, measured, profile } from "#data";
import { Figures, METRICS } from "#figures";
import { hotLines } from "#lines";
import { matcher } from "#names";

/** What an address need not say. -1 stands for none. */
const DEFAULTS = {
  scope: 0,
  metric: profile.metric,
  /** The window, in seconds from the start. */
  from: -1,
  to: -1,
  focus: -1,
  /** Functions, with dots between them, here and in `zoom`. */
  hide: "",
  mine: false,
  selected: -1,
  file: -1,
  line: -1,
  /** One of the slowest calls. */
  call: -1,
  list: "functions",
  view: "flame",
  search: "",
  zoom: "",
  graph: "whole",
  scale: 0,
  /** The column that each table is sorted by. A leading minus turns the order round. */
  functions: "self",
  lines: "self",
  arcs: "time",
  expanded: false,
  theme: "",
};

/** @typedef {typeof DEFAULTS} State */

/** @type {(keyof State)[]} The choices that decide the figures. */
export const FIGURES = ["scope", "metric", "from", "to", "focus", "hide", "mine"];

/** @returns {State} */
function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  /** @param {keyof State} name */
  const number = (name, end = Infinity) => {
    const value = Number.parseFloat(given.get(name) ?? "");
    return value >= 0 && value < end ? value : Number(DEFAULTS[name]);
  };
  const index = (/** @type {keyof State} */ name, end = Infinity) => Math.floor(number(name, end));
  const text = (/** @type {keyof State} */ name) => given.get(name) ?? `${DEFAULTS[name]}`;
  const word = (/** @type {keyof State} */ name, /** @type {string[]} */ words) =>
    words.includes(text(name)) ? text(name) : `${DEFAULTS[name]}`;
  const isFunction = (/** @type {string} */ id) => /^\d+$/.test(id) && id in profile.names;
  const timed = measured.timings.length > 0 ? ["latency"] : [];
  return {
    scope: index("scope", measured.scopes.length),
    metric: word("metric", profile.hasWaits ? Object.keys(METRICS) : []),
    from: number("from"),
    to: number("to"),
    focus: index("focus", profile.names.length),
    hide: text("hide").split(".").filter(isFunction).join("."),
    mine: text("mine") === "true",
    selected: index("selected", profile.names.length),
    file: index("file", profile.files.length),
    line: index("line"),
    call: index("call", measured.slowCalls.length),
    list: word("list", ["lines"]),
    view: word("view", ["graph", "source", "run", ...timed]),
    search: text("search"),
    zoom: text("zoom"),
    graph: word("graph", ["around"]),
    scale: number("scale", 5),
    functions: text("functions"),
    lines: text("lines"),
    arcs: word("arcs", ["calls"]),
    expanded: text("expanded") === "true",
    theme: word("theme", ["light", "dark"]),
  };
}

export const state = fromAddress();
export let figures = new Figures(state);
/** The lines that have time of their own. */
export let lines = hotLines(figures);
/** Until the reader selects a function, the selection is whichever is the hottest. */
let isSelected = state.selected >= 0;
if (!isSelected) state.selected = figures.functions[0]?.id ?? -1;

/** @type {{ keys: (keyof State)[], react: () => void }[]} */
const watchers = [];

/**
 * Calls `react` now, and whenever one of these has changed.
 * @param {(keyof State)[]} keys
 * @param {() => void} react
 */
export function watch(keys, react) {
  watchers.push({ keys, react });
  react();
}

/** @param {Partial<State>} changes */
function apply(changes) {
  const before = { ...state };
  const hasChanged = (/** @type {keyof State} */ key) => state[key] !== before[key];
  Object.assign(state, changes);
  if (FIGURES.some(hasChanged)) {
    figures = new Figures(state);
    lines = hotLines(figures);
  }
  if (changes.selected !== undefined) isSelected = changes.selected >= 0;
  if (isSelected && !figures.rows.has(state.selected) && figures.isHidden(state.selected))
    isSelected = false;
  if (!isSelected) Object.assign(state, toFunction(figures.functions[0]?.id ?? -1));
  for (const { keys, react } of watchers) if (keys.some(hasChanged)) react();
}

function address() {
  const all = Object.entries({ ...state, selected: isSelected ? state.selected : -1 });
  const chosen = all.filter(([key, value]) => value !== DEFAULTS[/** @type {keyof State} */ (key)]);
  return `#${new URLSearchParams(chosen.map(([key, value]) => [key, String(value)]))}`;
}

let pendingAddress = 0;

/** @param {Partial<State>} changes A small step, which the back button passes over. */
export function adjust(changes) {
  apply(changes);
  // Browsers refuse to change the address as fast as a key repeats.
  clearTimeout(pendingAddress);
  pendingAddress = setTimeout(() => history.replaceState(null, "", address()), 200);
}

/** @param {Partial<State>} changes */
export function go(changes) {
  clearTimeout(pendingAddress);
  const before = address();
  history.replaceState(null, "", before);
  apply(changes);
  if (address() !== before) history.pushState(null, "", address());
}

/** @param {number} id The changes that select a function. */
export function toFunction(id) {
  return { selected: id, file: -1, line: -1 };
}

/** @param {import("#lines").HotLine} line The changes that show a line. */
export function toLine({ holder, file, number }) {
  return { selected: holder, file, line: number, view: "source" };
}

/** @param {[first: number, last: number] | null} slices The changes that set the window. */
export function toWindow(slices) {
  const seconds = (/** @type {number | undefined} */ time) => Number((time ?? -1).toFixed(6));
  const [first, last] = (slices ?? []).map((slice) => profile.slices[slice]);
  return { from: seconds(first?.[0]), to: seconds(last?.[1]), call: -1 };
}

/** @param {number} scope Keeps the selection, unless that function never ran there. */
export function chooseScope(scope) {
  go({ scope, selected: state.selected, call: -1 });
  if (!figures.rows.has(state.selected)) adjust(toFunction(-1));
}

/** A test of whether the search finds a function. */
export function finder() {
  const isMatch = matcher(state.search);
  return (/** @type {number} */ id) => {
    const { name, short, symbol, qualifier, aliases } = about(id);
    return isMatch(name, short, symbol, qualifier, ...aliases);
  };
}

addEventListener("popstate", () => {
  clearTimeout(pendingAddress);
  // Going back to before the theme was chosen does not undo that.
  const given = fromAddress();
  adjust({ ...given, theme: given.theme || state.theme });
});
