// What the reader has chosen. It is kept in the address, so that links and the back button work.

import { profile, Scope } from "#data";

/**
 * @typedef {{
 *   scope: number, selected: number, file: number, line: number, list: string, view: string,
 *   search: string,
 * }} State -1 stands for no function, file or line.
 */

/** @returns {State} */
function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const index = (/** @type {string} */ name, /** @type {number} */ end) => {
    const value = Number.parseInt(given.get(name) ?? "", 10);
    return value >= 0 && value < end ? value : -1;
  };
  const word = (/** @type {string} */ name, /** @type {string[]} */ words) =>
    words.find((word) => word === given.get(name)) ?? `${words[0]}`;
  return {
    scope: Math.max(0, index("scope", profile.scopes.length)),
    selected: index("selected", profile.names.length),
    file: index("file", profile.files.length),
    line: index("line", Infinity),
    list: word("list", ["functions", "lines"]),
    view: word("view", ["flame", "graph", "source", "run"]),
    search: given.get("search") ?? "",
  };
}

export const state = fromAddress();
export let scope = new Scope(state.scope);
if (state.selected < 0) state.selected = scope.figures.functions[0]?.[0] ?? -1;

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
  Object.assign(state, changes);
  if (state.scope !== before.scope) scope = new Scope(state.scope);
  if (state.selected < 0) state.selected = scope.figures.functions[0]?.[0] ?? -1;
  for (const { keys, react } of watchers)
    if (keys.some((key) => state[key] !== before[key])) react();
}

function address() {
  const chosen = Object.entries(state).filter(([, value]) => value !== -1 && value !== "");
  return `#${new URLSearchParams(chosen.map(([name, value]) => [name, String(value)]))}`;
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
  history.replaceState(null, "", address());
  apply(changes);
  if (address() !== location.hash) history.pushState(null, "", address());
}

/** @param {number} id The changes that select a function. */
export function toFunction(id) {
  return { selected: id, file: -1, line: -1 };
}

/** @param {import("#data").HotLine} line The changes that show a line. */
export function toLine({ holder, file, number }) {
  return { selected: holder, file, line: number, view: "source" };
}

/** @param {string} text Whether it has every word of the search. */
export function isFound(text) {
  const lower = text.toLowerCase();
  const words = state.search.toLowerCase().split(" ");
  return words.every((word) => lower.includes(word));
}

addEventListener("popstate", () => {
  clearTimeout(pendingAddress);
  apply(fromAddress());
});
