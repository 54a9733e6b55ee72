// The part of the call graph that is worth drawing, as `analysis::Outline` chooses it for graphviz.

import { about, isWarm, profile } from "#data";
import { arcKey } from "#ledger";

/**
 * @typedef {import("#figures").Arc} Arc
 * @typedef {import("#figures").Figures} Figures
 * @typedef {{ functions: number[], arcs: Arc[], detours: Arc[] }} Outline A detour leads from one
 *   function to another by way of some that are left out.
 */

/** A function only passes time on if this much of it comes by one arc and leaves by one. */
const NEARLY_ALL = 0.97;
/** Code that was not counted needs this share of the time to be drawn, and so does a minor arc. */
const LEAST_SHARE = 0.005;
/** How many callers are followed in search of one that is drawn. */
const LONGEST_DETOUR = 100;
/** How many callers and callees are drawn, at the first step from a function and at the second. */
const BREADTH = [4, 2];

/**
 * Each function's costliest arc to another function.
 * @param {Figures} figures
 * @param {"caller" | "callee"} end
 */
function costliest({ arcs }, end) {
  const others = arcs.filter(({ caller, callee }) => caller !== callee);
  return new Map(others.reverse().map((arc) => [arc[end], arc]));
}

/**
 * The cost by which each drawn function is reached from the nearest drawn one above it.
 * @param {Figures} figures
 * @param {Set<number>} drawn
 */
function indirectCosts(figures, drawn) {
  /** @type {Map<number, Arc>} */
  const sums = new Map();
  const nearest = new Int32Array(figures.tree.nodes.length).fill(-1);
  for (const { index, id: callee, parent, isOutermost } of figures.tree.nodes) {
    if (!parent) continue;
    const [caller, cost] = [nearest[parent.index] ?? -1, figures.costAt(index)];
    nearest[index] = drawn.has(callee) ? callee : caller;
    if (!isOutermost || !drawn.has(callee) || caller < 0 || caller === parent.id) continue;
    const sum = sums.get(arcKey(caller, callee)) ?? { caller, callee, cost: 0, calls: null };
    sum.cost += cost;
    sums.set(arcKey(caller, callee), sum);
  }
  return [...sums.values()].sort((a, b) => b.cost - a.cost);
}

/**
 * The functions with the most time and calls, and those where time divides.
 * @param {Figures} figures
 * @returns {Outline}
 */
export function whole(figures) {
  const [inward, outward] = [costliest(figures, "callee"), costliest(figures, "caller")];
  // In a focus, the counts are of more than is shown.
  const allCalls = figures.focus >= 0 || profile.isFocused ? Infinity : figures.calls || 1;
  const weight = (/** @type {number} */ cost, /** @type {number | null} */ calls) =>
    cost / (figures.whole || 1) + (0.25 * (calls ?? 0)) / allCalls;
  const worth = (/** @type {import("#figures").Row} */ { id, own, total, calls }) => {
    const isAll = (/** @type {Arc | undefined} */ arc) => arc && arc.cost >= NEARLY_ALL * total;
    const passesOn = isAll(inward.get(id)) && isAll(outward.get(id)) && about(id).name !== "main";
    if (id === figures.focus) return Number.MAX_VALUE;
    return weight(4 * own + (passesOn ? 0.01 : 0.5) * total, calls);
  };
  const rows = figures.functions.filter(({ id, own, total }) => {
    const isOwn = about(id).isInstrumented || (isWarm(id) && inward.has(id));
    const share = weight(figures.calls === null ? total : own, 0);
    return isOwn || share >= LEAST_SHARE || profile.isFiltered || id === figures.focus;
  });
  const ranked = rows.map((row) => ({ id: row.id, worth: worth(row) }));
  ranked.sort((a, b) => b.worth - a.worth);
  const drawn = new Set(ranked.slice(0, profile.nodes).map(({ id }) => id));
  for (const { caller, callee } of profile.isFiltered ? figures.arcs : [])
    for (const id of [caller, callee]) if (drawn.size < profile.nodes) drawn.add(id);

  const least = rows.length > profile.nodes ? LEAST_SHARE : 0;
  let spare = profile.nodes / 2;
  const arcs = figures.arcs
    .filter(({ caller, callee }) => drawn.has(caller) && drawn.has(callee))
    .sort((a, b) => weight(b.cost, b.calls) - weight(a.cost, a.calls))
    .filter(
      (arc) =>
        inward.get(arc.callee) === arc || (weight(arc.cost, arc.calls) >= least && spare-- > 0),
    );

  const indirect = indirectCosts(figures, drawn).filter(({ cost }) => cost > 0);
  const detour = (/** @type {number} */ callee) => {
    const direct = inward.get(callee);
    const sampled = indirect.find((arc) => arc.callee === callee);
    const isNear = direct && drawn.has(direct.caller);
    if (sampled && !(isNear && direct.cost >= sampled.cost)) return [sampled];
    // No stack shows the way, so follow the counts.
    let caller = direct?.caller;
    for (let step = 0; caller !== undefined && !drawn.has(caller); step++)
      caller = step < LONGEST_DETOUR ? inward.get(caller)?.caller : undefined;
    const isJoined = arcs.some((arc) => arc.caller === caller && arc.callee === callee);
    if (caller === undefined || caller === callee || isJoined) return [];
    return [{ caller, callee, cost: 0, calls: null }];
  };
  return { functions: [...drawn], arcs, detours: [...drawn].flatMap(detour) };
}

/**
 * A function with its costliest callers and callees, and theirs.
 * @param {Figures} figures
 * @param {number} id
 * @returns {Outline}
 */
export function around(figures, id) {
  /** @type {Set<Arc>} */
  const arcs = new Set();
  for (const end of /** @type {const} */ (["caller", "callee"])) {
    let ids = [id];
    for (const breadth of BREADTH) {
      const found = ids.flatMap((id) => figures[`${end}s`](id).slice(0, breadth));
      for (const arc of found) arcs.add(arc);
      ids = found.map((arc) => arc[end]);
    }
  }
  const functions = [...new Set([id, ...[...arcs].flatMap((arc) => [arc.caller, arc.callee])])];
  return { functions, arcs: [...arcs], detours: [] };
}
