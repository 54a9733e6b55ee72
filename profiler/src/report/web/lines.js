// Adds up costs and calls by source line, as `analysis::lines` does for `arcprof annotate`.

import { measured, profile } from "#data";
import { sure } from "#dom";

/**
 * @typedef {import("#figures").Figures} Figures
 * @typedef {{ cost: number, calls: number, last: number }} Tally `last` is the last stack or arc
 *   that was added, so that recursion adds each only once.
 * @typedef {Tally & { callee: number, through: number | null }} Site The calls of one function from
 *   one line, or from the code of a function that is inlined there.
 * @typedef {{
 *   id: number, file: number, number: number, own: number, total: Tally, sites: Map<string, Site>,
 *   amount: number, executions: number,
 * }} LineSums `amount` is that of the measure beside time, and `executions` says how often the
 *   line's most frequent instruction ran.
 * @typedef {{ holder: number, file: number, number: number, cost: number, copies: number }} HotLine
 *   `copies` says how many functions it was inlined into, or is 1.
 */

/**
 * The places that a stack passes, from its leaf outwards. Hidden code has none.
 * @param {Figures} figures
 * @param {number} leaf
 */
export function* walk(figures, leaf) {
  for (let frame = measured.frames[leaf]; frame; frame = measured.frames[frame[1]]) {
    const place = shown(figures, frame[0]);
    if (place) yield place;
  }
}

/**
 * @param {Figures} figures
 * @param {number} location
 */
function shown(figures, location) {
  if (location < 0) return null;
  const [id, all] = sure(measured.locations[location]);
  const lines = figures.hides ? all.filter(([id]) => !figures.isHidden(id)) : all;
  const holder = !figures.isHidden(id) ? id : profile.inlines ? lines.at(-1)?.[0] : undefined;
  return holder === undefined ? null : { location, holder, lines };
}

/**
 * The costs of the metric, each with the innermost place that is shown.
 * @param {Figures} figures
 */
function* ownCosts(figures) {
  for (const { site, cost } of figures.costs?.places ?? [])
    yield { place: shown(figures, site), cost };
  for (const [stack, cost] of figures.measure ? [] : figures.weights.entries()) {
    if (cost === 0) continue;
    const [place] = walk(figures, sure(measured.stacks[stack])[1]);
    yield { place, cost };
  }
}

/**
 * Every line with a cost of its own, the costliest first. A line that was inlined is summed over its
 * copies, and is shown in the costliest.
 * @param {Figures} figures
 */
export function hotLines(figures) {
  /** @type {Map<string, HotLine>} */
  const copies = new Map();
  for (const { place, cost } of ownCosts(figures)) {
    if (!place?.lines[0]) continue;
    const [id, file, number] = place.lines[0];
    const holder = figures.rows.has(place.holder) ? place.holder : id;
    if (figures.rows.has(holder))
      add(copies, `${holder} ${file} ${number}`, { holder, file, number, cost, copies: 1 });
  }
  /** @type {Map<string, HotLine>} */
  const sums = new Map();
  for (const copy of costliestFirst(copies)) {
    const sum = add(sums, `${copy.file} ${copy.number || `in ${copy.holder}`}`, copy);
    if (sum !== copy) sum.copies++;
  }
  return costliestFirst(sums);
}

/**
 * @param {Map<string, HotLine>} sums
 * @param {string} key
 * @param {HotLine} line
 */
function add(sums, key, line) {
  const sum = sums.get(key);
  if (sum) sum.cost += line.cost;
  else sums.set(key, line);
  return sum ?? line;
}

/** @param {Map<string, HotLine>} sums */
function costliestFirst(sums) {
  return [...sums.values()].sort((a, b) => b.cost - a.cost);
}

/**
 * The lines of a function, and those of the code that was inlined into it.
 * @param {Figures} figures
 * @param {number} wanted
 */
export function linesOf(figures, wanted) {
  /** @type {Map<string, LineSums>} */
  const sums = new Map();
  const nothing = () => ({ cost: 0, calls: 0, last: -1 });

  /** @param {ReturnType<typeof shown>} place Its lines in the function, each with what it inlines. */
  function* linesAt(place) {
    if (!place) return;
    const { holder, lines } = place;
    const end = holder === wanted ? lines.length : lines.findLastIndex(([id]) => id === wanted) + 1;
    for (const [at, [id, file, number]] of lines.slice(0, end).entries()) {
      const key = `${id} ${file} ${number}`;
      const line = sums.get(key) ?? {
        id,
        file,
        number,
        own: 0,
        amount: 0,
        executions: 0,
        total: nothing(),
        sites: new Map(),
      };
      sums.set(key, line);
      yield { line, inlined: lines[at - 1]?.[0] ?? null };
    }
  }

  /**
   * @param {ReturnType<typeof shown>} place
   * @param {number | null} callee Null where a stack ends.
   * @param {Tally} amount
   */
  function charge(place, callee, { cost, calls, last }) {
    const add = (/** @type {Tally} */ to) => {
      if (to.last !== last)
        Object.assign(to, { cost: to.cost + cost, calls: to.calls + calls, last });
    };
    for (const { line, inlined } of linesAt(place)) {
      const addSite = (/** @type {number} */ callee, /** @type {number | null} */ through) => {
        const site = line.sites.get(`${callee} ${through}`) ?? { callee, through, ...nothing() };
        line.sites.set(`${callee} ${through}`, site);
        add(site);
      };
      add(line.total);
      if (inlined !== null) addSite(inlined, null);
      if (callee !== null) addSite(callee, inlined);
      else if (inlined === null) line.own += cost;
    }
  }

  const passes = figures.tree.below((id) => id === wanted);
  for (const [stack, cost] of figures.measure ? [] : figures.weights.entries()) {
    if (cost === 0 || !passes[sure(figures.tree.leaves[stack]).index]) continue;
    let callee = null;
    for (const place of walk(figures, sure(measured.stacks[stack])[1])) {
      charge(place, callee, { cost, calls: 0, last: stack });
      callee = place.holder;
    }
  }
  let last = measured.stacks.length;
  for (const amounts of figures.amounts.filter((amounts) => amounts.covers(wanted)))
    for (const { location, site, path, cost } of amounts.places) {
      if (!path.includes(wanted)) continue;
      const place = shown(figures, site);
      if (amounts === figures.costs) charge(place, null, { cost, calls: 0, last: last++ });
      for (const { line, inlined } of linesAt(place)) {
        if (inlined !== null) continue;
        if (amounts === figures.beside) line.amount += cost;
        // No instruction of the line has run for the hidden code that it is charged with.
        if (amounts.measure.name === "instructions" && site === location)
          line.executions = Math.max(line.executions, cost);
      }
    }
  for (const counted of figures.counted) {
    const { origin, callee, entry, calls } = counted;
    const cost = figures.estimate(counted);
    charge(shown(figures, origin.site), callee, { cost, calls, last: last++ });
    // So that a function that no sample saw still shows where it begins.
    if (callee === wanted) Array.from(linesAt(shown(figures, entry)));
  }
  return [...sums.values()];
}
