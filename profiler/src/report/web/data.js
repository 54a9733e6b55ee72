// What arcprof has put into the page.

import { byId, sure } from "#dom";

/**
 * @typedef {number | string | null} Count A string if it is huge, and null if it is not known.
 * @typedef {[id: number, own: number, total: number, calls: Count, error: number]} Row
 * @typedef {[caller: number, callee: number, seconds: number, calls: Count]} Arc
 * @typedef {[id: number | null, depth: number, seconds: number]} Branch
 * @typedef {[callee: number, through: number | null, seconds: number, calls: Count]} Site
 * @typedef {[number: number, own: number, total: number, sites: Site[]]} Line
 * @typedef {{
 *   id: number, file: number, warning: string | null, spans: [number, number][], lines: Line[],
 * }} Passage
 * @typedef {{
 *   name: string, process: string, pid: number, tid: number, cpu: number, calls: Count,
 * }} Thread
 * @typedef {{
 *   cpu: number, overhead: number, unsampled: number, hidden: number, samples: number,
 *   calls: Count, isExact: boolean, missesCalls: boolean, isEstimated: boolean,
 *   facts: [string, string][], warnings: string[], threads: Thread[], moreThreads: number,
 * }} Summary
 * @typedef {{ functions: number[], arcs: Arc[], detours: [number, number][] }} Outline
 * @typedef {{
 *   summary: Summary, functions: Row[], arcs: Arc[], flame: [number, Branch[]], graph: Outline,
 *   listings: Record<number, { passages: Passage[], moreLines: number }>,
 * }} Figures
 * @typedef {{ holder: number, file: number, number: number, seconds: number }} HotLine
 */

/**
 * @type {{
 *   names: [name: string, short: string, symbol: string, qualifier: string, module: number][],
 *   modules: { path: string, build: string, own: boolean }[],
 *   files: { path: string, lines: Record<number, string> }[],
 *   runs: {
 *     command: string, host: string, started: number, wall: number, status: number | null,
 *   }[],
 *   moreRuns: number, scopes: { group: string, label: string }[], moreScopes: number,
 *   truncated: string,
 * }}
 */
export const profile = JSON.parse(byId("profile").textContent);

/** @param {number} id */
export function about(id) {
  const [name, short, symbol, qualifier, module] = sure(profile.names[id]);
  return { name, short: short || name, symbol, qualifier, module: sure(profile.modules[module]) };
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

/** The figures of one choice of processes or threads. Lists have the costliest first. */
export class Scope {
  /** @param {number} index */
  constructor(index) {
    /** @type {Figures} */
    this.figures = JSON.parse(byId(`scope-${index}`).textContent);
    this.summary = this.figures.summary;
    this.rows = new Map(this.figures.functions.map((row) => [row[0], row]));
    this.hotLines = this.#sumLines();
  }

  /** @param {number} id */
  callers(id) {
    return this.figures.arcs.filter((arc) => arc[1] === id);
  }

  /** @param {number} id */
  callees(id) {
    return this.figures.arcs.filter((arc) => arc[0] === id);
  }

  /** @param {number} id The lines of one function that have time of their own. */
  linesOf(id) {
    /** @type {HotLine[]} */
    const lines = (this.figures.listings[id]?.passages ?? []).flatMap(({ file, lines }) =>
      lines.map(([number, seconds]) => ({ holder: id, file, number, seconds })),
    );
    return lines.filter((line) => line.seconds > 0).sort((a, b) => b.seconds - a.seconds);
  }

  /** A line that was inlined is summed over its copies, and is shown in the costliest. */
  #sumLines() {
    const ids = Object.keys(this.figures.listings).map(Number);
    const holders = ids.filter((id) => about(id).qualifier !== "inlined");
    const copies = holders.flatMap((id) => this.linesOf(id)).sort((a, b) => b.seconds - a.seconds);
    /** @type {Map<string, HotLine>} */
    const sums = new Map();
    for (const copy of copies) {
      const key = `${copy.file}:${copy.number || -copy.holder}`;
      const sum = sums.get(key);
      if (sum) sum.seconds += copy.seconds;
      else sums.set(key, copy);
    }
    return [...sums.values()].sort((a, b) => b.seconds - a.seconds);
  }
}
