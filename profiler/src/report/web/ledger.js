// The running sums of each function and each arc, from which the figures are made.

import { profile } from "#data";
import { sure } from "#dom";
import { Shares } from "#shares";

/**
 * @param {number} caller
 * @param {number} callee
 */
export function arcKey(caller, callee) {
  return caller * profile.names.length + callee;
}

export class Ledger {
  /** @type {Map<number, import("#figures").Row>} */
  rows = new Map();
  /** @type {Map<number, import("#figures").Arc>} */
  arcs = new Map();
  #isCounted;

  /** @param {(id: number) => boolean} isCounted Whether a function's calls were counted. */
  constructor(isCounted) {
    this.#isCounted = isCounted;
  }

  /** @param {number} id */
  row(id) {
    let row = this.rows.get(id);
    if (row) return row;
    const calls = this.#isCounted(id) ? 0 : null;
    row = {
      id,
      calls,
      own: 0,
      total: 0,
      samples: 0,
      inherited: 0,
      cpu: 0,
      system: 0,
      blocked: 0,
      preempted: 0,
    };
    this.rows.set(id, row);
    return row;
  }

  /**
   * @param {number} caller
   * @param {number} callee
   */
  arc(caller, callee) {
    let arc = this.arcs.get(arcKey(caller, callee));
    if (arc) return arc;
    arc = { caller, callee, cost: 0, calls: this.#isCounted(callee) ? 0 : null };
    this.arcs.set(arcKey(caller, callee), arc);
    return arc;
  }

  /**
   * Gives functions the costs that have no stacks, and their callers shares of those.
   * @param {import("#amounts").Flat[]} costs
   * @param {{ path: number[], callee: number, calls: number }[]} made Calls, each with the functions
   *   that its site is in, the innermost first.
   * @param {boolean} isCpu Whether the costs are CPU time.
   */
  addEstimates(costs, made, isCpu) {
    /** @type {(id: number, cost: number) => void} */
    const addTotal = (id, cost) => {
      this.row(id).total += cost;
      if (isCpu) this.row(id).cpu += cost;
    };
    /** @type {(path: number[], cost: number) => void} */
    const addAlong = (path, cost) => {
      for (const id of new Set(path)) addTotal(id, cost);
      for (const [at, holder] of path.slice(1).entries())
        this.arc(holder, sure(path[at])).cost += cost;
    };

    /** @type {Map<number, number>} */
    const own = new Map();
    for (const { path, cost } of costs) {
      const holder = sure(path.at(-1));
      own.set(holder, (own.get(holder) ?? 0) + cost);
      this.row(sure(path[0])).own += cost;
      addAlong(path, cost);
    }
    const arcs = made.map((arc) => ({ ...arc, caller: sure(arc.path.at(-1)) }));
    // A function jumps to the code that a compiler has split off it, so no arc leads there.
    const callers = new Set(arcs.map((arc) => arc.caller));
    for (const [caller, callee] of isCpu ? [] : profile.coldParts) {
      if (own.get(caller) && (own.get(callee) || callers.has(callee)))
        arcs.push({ path: [caller], caller, callee, calls: 1 });
    }
    const shares = new Shares(own, arcs);
    /** @type {Map<number, number>} */
    const entering = new Map();
    for (const { path, caller, callee, calls } of arcs) {
      const cost = calls * shares.perCall(caller, callee);
      addAlong(path, cost);
      this.arc(sure(path[0]), callee).cost += cost;
      entering.set(callee, (entering.get(callee) ?? 0) + cost);
    }
    // The calls that enter a cycle pay for all of it, and so does the member that they call.
    for (const [id, cost] of entering) addTotal(id, Math.max(0, cost - shares.costOf(id)));
    return shares;
  }
}
