// The bars of the flame graph, for the figures that are chosen.

import { about, profile } from "#data";
import { sure } from "#dom";
import { BLOCKED, PREEMPTED, ROOT } from "#tree";

/**
 * @typedef {{
 *   id: number, depth: number, start: number, cost: number, parent: Bar | null, children: Bar[],
 * }} Bar
 * @typedef {import("#figures").Figures} Figures
 */

/** Even a zoom would hardly bring a narrower bar into view. */
const LEAST_SHARE = 0.00002;

/** The bars that are no function, by their ids from -1 down. The cycles of an estimate follow. */
const NAMES = ["all", profile.truncated, "[blocked]", "[preempted]"];

/** @param {number} id */
export function isCycle(id) {
  return id < PREEMPTED;
}

/** @param {number} id */
export function isFunction(id) {
  return id >= 0;
}

/**
 * @param {Bar} bar
 * @param {"name" | "short"} length
 */
export function nameOf({ id }, length) {
  return isFunction(id) ? about(id)[length] : sure(NAMES[-1 - id]);
}

/** @param {import("#shares").Step} step */
function idOf(step) {
  if (typeof step === "number") return step;
  const name = `[cycle of ${step.members}, with ${about(step.costliest).short}]`;
  if (!NAMES.includes(name)) NAMES.push(name);
  return -1 - NAMES.indexOf(name);
}

/** Builds bars from the root down. */
class Builder {
  /** @type {Bar} */
  root = { id: ROOT, depth: 0, start: 0, cost: 0, parent: null, children: [] };
  /** @type {Map<Bar, Map<number, Bar>>} */
  #children = new Map();

  /**
   * @param {Bar} parent
   * @param {number} id
   * @param {number} cost
   */
  add(parent, id, cost) {
    const known = this.#children.get(parent) ?? new Map();
    this.#children.set(parent, known);
    /** @type {Bar} */
    const fresh = { id, depth: parent.depth + 1, start: 0, cost: 0, parent, children: [] };
    if (!known.has(id)) parent.children.push(fresh);
    /** @type {Bar} */
    const bar = known.get(id) ?? fresh;
    known.set(id, bar);
    bar.cost += cost;
    if (parent === this.root) parent.cost += cost;
    return bar;
  }

  /** Every bar in its place, each after its parent. The costliest are on the left. */
  finish() {
    const all = [this.root];
    for (const { children, start } of all) {
      let edge = start;
      for (const child of children.sort((a, b) => b.cost - a.cost)) {
        [child.start, edge] = [edge, edge + child.cost];
        all.push(child);
      }
    }
    return all;
  }
}

/**
 * By node, the seconds of each kind in it and below it that pass through a listed function.
 * @param {Figures} figures
 */
function drawnTimes({ tree, byNode, kinds }) {
  const passes = profile.isFiltered ? tree.below((id) => about(id).isListed) : null;
  return kinds.map((kind) => {
    const [own, total] = [byNode[kind].slice(), new Float64Array(tree.nodes.length)];
    for (const { index, parent } of tree.nodes)
      if (parent) own[parent.index] = sure(own[parent.index]) - sure(byNode[kind][index]);
    for (const { index, parent } of tree.nodes.toReversed()) {
      if (passes && !passes[index]) own[index] = 0;
      total[index] = sure(total[index]) + sure(own[index]);
      if (parent) total[parent.index] = sure(total[parent.index]) + sure(total[index]);
    }
    return { kind, own, total };
  });
}

/**
 * @param {Builder} builder
 * @param {import("#shares").Shares} shares
 */
function addEstimates(builder, shares) {
  const isListed = (/** @type {import("#shares").Step} */ step) =>
    typeof step === "number" && about(step).isListed;
  for (const { path, cost } of shares.stacks()) {
    if (cost === 0 || (profile.isFiltered && !path.some(isListed))) continue;
    let bar = builder.root;
    for (const step of path) bar = builder.add(bar, idOf(step), cost);
  }
}

/**
 * In a focus, the graph starts at that function, whoever called it.
 * @param {Builder} builder
 * @param {Figures} figures
 */
function addStacks(builder, figures) {
  const times = drawnTimes(figures);
  const at = (/** @type {number} */ node) =>
    times.reduce((sum, { total }) => sum + sure(total[node]), 0);
  const least = Math.max(1e-10, LEAST_SHARE * at(0));
  /** @type {(Bar | undefined)[]} */
  const bars = new Array(figures.tree.nodes.length);
  bars[0] = builder.root;
  for (const { index, id, parent } of figures.tree.nodes) {
    const above = parent && bars[parent.index];
    if (!above || (at(index) < least && above !== builder.root) || at(index) < 1e-10) continue;
    const isOutside = figures.inFocus && !figures.inFocus[index];
    const bar = isOutside ? builder.root : builder.add(above, id, at(index));
    bars[index] = bar;
    for (const { kind, own } of times)
      if (kind !== "cpu" && !isOutside && sure(own[index]) >= least)
        builder.add(bar, kind === "blocked" ? BLOCKED : PREEMPTED, sure(own[index]));
  }
}

/** @param {Figures} figures */
export function barsOf(figures) {
  const builder = new Builder();
  if (figures.shares) addEstimates(builder, figures.shares);
  if (!figures.measure) addStacks(builder, figures);
  return builder.finish();
}
