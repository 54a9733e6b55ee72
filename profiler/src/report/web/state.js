// All that the reader has chosen. It is kept in the address, so that links and the back button work.

import { about, indices, measured, profile } from "#data";
import { Figures } from "#figures";
import { hotLines } from "#lines";
import { METRICS, measureOf } from "#metrics";
import { matcher } from "#names";

/** What an address need not say. -1 stands for none. */
const DEFAULTS = {
  scope: 0,
  region: -1,
  metric: profile.metric,
  /** The reader's own metric, while the page has put another in its place for a window or a focus. */
  usualMetric: "",
  /** The window, in seconds from the start. */
  from: -1,
  to: -1,
  focus: -1,
  /** Functions, with dots between them, here and in `zoom`. */
  hide: "",
  /** The modules that are hidden, with dots between them. */
  libraries: "",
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
  /** Whether the threads that hardly ran have lanes of their own. */
  lanes: false,
  theme: "",
};

/** @typedef {typeof DEFAULTS} State */

/** @type {(keyof State)[]} The choices that decide the figures. */
export const FIGURES = [
  "scope",
  "region",
  "metric",
  "from",
  "to",
  "focus",
  "hide",
  "libraries",
  "mine",
];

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
  const list = (/** @type {keyof State} */ name, /** @type {unknown[]} */ table) =>
    indices(text(name))
      .filter((index) => index in table)
      .join(".");
  const timed = measured.timings.length > 0 ? ["latency"] : [];
  return {
    scope: index("scope", measured.scopes.length),
    region: index("region", profile.regions.length),
    metric: word("metric", METRICS),
    usualMetric: word("usualMetric", METRICS),
    from: number("from"),
    to: number("to"),
    focus: index("focus", profile.names.length),
    hide: list("hide", profile.names),
    libraries: list("libraries", profile.modules),
    mine: text("mine") === "true",
    selected: index("selected", profile.names.length),
    file: index("file", profile.files.length),
    line: index("line"),
    call: index("call", measured.slowCalls.length),
    list: word("list", ["lines"]),
    view: word("view", ["graph", "source", "assembly", "run", ...timed]),
    search: text("search"),
    zoom: text("zoom"),
    graph: word("graph", ["around"]),
    scale: number("scale", 5),
    functions: text("functions"),
    lines: text("lines"),
    arcs: word("arcs", ["calls"]),
    expanded: text("expanded") === "true",
    lanes: text("lanes") === "true",
    theme: word("theme", ["light", "dark"]),
  };
}

export const state = fromAddress();

/** A measure has neither times nor stacks, so CPU time stands in while there is a window or a focus. */
function settleMetric() {
  const isPart = state.from >= 0 || state.to >= 0 || state.focus >= 0;
  if (isPart && measureOf(state.metric)) Object.assign(state, toBorrowedMetric("cpu"));
  if (!isPart && state.usualMetric) Object.assign(state, toMetric(state.usualMetric));
}

settleMetric();
export let figures = new Figures(state);
/** The lines that have a cost of their own. */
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
  settleMetric();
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

/** The timer that will bring the address up to date, or 0. */
let pendingAddress = 0;
/** The kind of small step that the newest entry of the history is made of, if any. */
let series = "";

function writeAddress() {
  clearTimeout(pendingAddress);
  pendingAddress = 0;
  history.replaceState(null, "", address());
}

/** @param {Partial<State>} changes They belong to the last step, and are undone with it. */
export function amend(changes) {
  apply(changes);
  // Browsers refuse to change the address as fast as a key repeats.
  clearTimeout(pendingAddress);
  pendingAddress = setTimeout(writeAddress, 200);
}

/**
 * Takes a step that the back button undoes. Returns whether it has changed anything.
 * @param {Partial<State>} changes
 */
export function go(changes) {
  if (pendingAddress) writeAddress();
  const before = address();
  series = "";
  apply(changes);
  const hasMoved = address() !== before;
  if (hasMoved) history.pushState(null, "", address());
  return hasMoved;
}

/**
 * Takes a small step, such as one letter of a search. The back button undoes a series as one.
 * @param {string} kind
 * @param {Partial<State>} changes
 */
export function nudge(kind, changes) {
  if (series === kind) amend(changes);
  else if (go(changes)) series = kind;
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

/** @param {string} metric The changes by which the reader chooses it. */
export function toMetric(metric) {
  return { metric, usualMetric: "", ...(measureOf(metric) && { ...toWindow(null), focus: -1 }) };
}

/** @param {string} metric The changes that show it for as long as there is a window or a focus. */
export function toBorrowedMetric(metric) {
  return { metric, usualMetric: state.usualMetric || state.metric };
}

/**
 * The change that adds something to a list of what is hidden, or takes it off.
 * @param {"hide" | "libraries"} list
 * @param {number} index
 * @param {boolean} isHidden
 */
export function toHidden(list, index, isHidden) {
  const others = indices(state[list]).filter((other) => other !== index);
  return { [list]: (isHidden ? [...others, index] : others).join(".") };
}

/**
 * Keeps the selection, unless that function never ran there.
 * @param {{ scope: number } | { region: number }} part
 */
export function choosePart(part) {
  go({ ...part, selected: state.selected, call: -1 });
  const row = figures.rows.get(state.selected);
  // The callers of a region are on its stacks, and have nothing in it.
  const isOutside = figures.region && !row?.own && !row?.calls;
  if (!row || isOutside) amend(toFunction(-1));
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
  series = "";
  // Going back to before the theme was chosen does not undo that.
  const given = fromAddress();
  amend({ ...given, theme: given.theme || state.theme });
});
