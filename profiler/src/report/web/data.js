// What arcprof has put into the page.

import { byId, sure } from "#dom";

/**
 * A track is a thread, or several that the menu does not tell apart. A scope is an entry of that
 * menu. Functions, files, locations, frames, tracks and slices are known by their indices.
 *
 * @typedef {number[]} Series Pairs: how far a key is past the one before, and its amount.
 * @typedef {[id: number, file: number, number: number]} Line
 * @typedef {[id: number, lines: Line[]]} Location Its lines run from the innermost outwards.
 * @typedef {"cpu" | "overhead" | "blocked" | "preempted"} Kind
 * @typedef {[
 *   track: number, frame: number, kind: Kind, isTruncated: boolean, nanoseconds: Series,
 *   samples: Series, inherited: number, isSystem: boolean,
 * ]} Stack `inherited` picks a list of the functions on it that a parent process had called.
 * @typedef {[track: number, site: number, entry: number, calls: Series, region: number]} Calls
 *   `region` is the innermost one that was open, or -1.
 * @typedef {{ track: number, id: number, slice: number, durations: Series }} Timing It has calls by
 *   their nanoseconds.
 * @typedef {{
 *   track: number, id: number, thread: string, tid: number, start: number, seconds: number,
 *   slice: number,
 * }} SlowCall `slice` is the one in which it returned.
 * @typedef {{
 *   start: number, end: number, id: number | null, rate: number, rateElsewhere: number,
 * }} Stretch A spike or a lull, of one function or of the program. Rates are shares of one CPU.
 * @typedef {{
 *   name: string, detail: string, threads: number, scope: number, hasCalls: boolean,
 *   isEstimated: boolean,
 * }} Track `scope` is the narrowest that has it.
 * @typedef {{
 *   name: string, noun: string, unit: string, unitWord: string, isCounted: boolean,
 * }} Measure
 * @typedef {{ isExact: boolean, uncounted: number }} Coverage `uncounted` picks a list of the
 *   functions that have no amount.
 * @typedef {{
 *   group: string, name: string, label: string, tracks: number[], countedModules: number[],
 *   countedOnly: number[] | null, isExact: boolean, missesCalls: boolean, isEstimated: boolean,
 *   coverages: (Coverage | null)[], facts: [string, string][], warnings: string[],
 * }} Scope It has a coverage for each measure that it has counted.
 * @typedef {{ path: string, number: number, text: string, inlined: string | null }} Place
 * @typedef {{
 *   start: string, places: Place[], warnings: string[],
 *   rows: [length: number, text: string, isBranch: boolean, place: number | null, locations: number[]][],
 * }} Listing A function's instructions. `start` is its address in hexadecimal.
 */

/**
 * @type {{
 *   names: [
 *     name: string, short: string, symbol: string, qualifier: string, module: number, flags: number,
 *     aliases: string[],
 *   ][],
 *   modules: { path: string, build: string, own: boolean, isProgram: boolean }[],
 *   files: { path: string, warning: string | null, lines: Record<number, string> }[],
 *   runs: {
 *     command: string, host: string, started: number, wall: number, status: number | null,
 *     signal: string | null,
 *   }[],
 *   moreRuns: number, moreScopes: number, truncated: string, metric: string, hasWaits: boolean,
 *   inlines: boolean, isFiltered: boolean, started: number, slices: [start: number, end: number][],
 *   nodes: number, context: number, hiddenCode: number, isFocused: boolean, isWindow: boolean,
 *   hasSampler: boolean, stretches: Stretch[], measures: Measure[], moreRegions: number,
 *   regions: { name: string, members: number[], openers: number[] }[],
 *   coldParts: [whole: number, part: number][],
 *   tailCalls: {
 *     arcs: [caller: number, callee: number][], functions: number[], uncounted: number[],
 *   },
 * }}
 */
export const profile = JSON.parse(byId("profile").textContent);

/** @param {string} text JSON, compressed with gzip and then written in base 64. */
function unpack(text) {
  const packed = atob(text);
  const bytes = new Uint8Array(packed.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).json();
}

/**
 * The key of a series is a slice, or 0 without a timeline. `cpu` has the nanoseconds that the kernel
 * accounted to each track, and `otherCpu` those that no thread is known to have used. A block is a
 * list of locations, each of which has the block's amount.
 * @type {{
 *   locations: Location[], frames: [location: number, caller: number][], tracks: Track[],
 *   scopes: Scope[], stacks: Stack[], arcs: Calls[], timings: Timing[], slowCalls: SlowCall[],
 *   inherited: number[][], cpu: Series[], otherCpu: Series, blocks: number[][],
 *   amounts: { track: number, region: number, measure: number, blocks: Series }[],
 *   uncounted: number[][], listings: Record<number, Listing>,
 * }}
 */
export const measured = await unpack(byId("measured").textContent);

/**
 * @param {Series} series
 * @param {(key: number, amount: number) => void} visit
 */
export function each(series, visit) {
  for (let at = 0, key = 0; at < series.length; at += 2) {
    key += series[at] ?? 0;
    visit(key, series[at + 1] ?? 0);
  }
}

/** @param {number} id */
export function about(id) {
  const [name, short, symbol, qualifier, module, flags, aliases] = sure(profile.names[id]);
  return {
    name,
    short: short || name,
    symbol: symbol || name,
    /** The other names and symbols at its address. */
    aliases,
    qualifier,
    module,
    isInstrumented: (flags & 1) !== 0,
    /** No filter of the command line has left it out. */
    isListed: (flags & 2) !== 0,
    isMine: (flags & 4) !== 0,
    /** It is one that `--focus` chose. */
    isFocus: (flags & 8) !== 0,
    isInlined: (flags & 16) !== 0,
  };
}

/** @param {number} id Whether its program or library had its calls counted. */
export function isWarm(id) {
  return id !== profile.hiddenCode && sure(profile.modules[about(id).module]).own;
}

/** @param {number} module */
export function moduleName(module) {
  return sure(sure(profile.modules[module]).path.split("/").at(-1));
}

/** @param {string} dotted A list of indices, as the address has it. */
export function indices(dotted) {
  return dotted.split(".").filter(Boolean).map(Number);
}

/** @param {{ file: number, number: number }} line */
export function place({ file, number }) {
  const name = sure(profile.files[file]).path.split("/").at(-1);
  return number === 0 ? `${name}` : `${name}:${number}`;
}

/** @param {{ file: number, number: number }} line */
export function textOf({ file, number }) {
  return number === 0 ? "[code with no line]" : (profile.files[file]?.lines[number] ?? "");
}
