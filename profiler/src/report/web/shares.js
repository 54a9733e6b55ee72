// What stands in for stacks, for measures and in gmon files, as `analysis::estimate` has it: each
// call of a function is taken to cost the same. Functions that call each other form a group, whose
// cost is shared among the calls that enter it.

import { sure } from "#dom";

/**
 * @typedef {{ members: number[], entries: number, callers: Set<number> }} Group `entries` counts
 *   the calls from outside it.
 * @typedef {{ functions: Map<number, number>, groups: Map<Group, number> }} Costs Each with what it
 *   calls. For a member of a cycle, that is only what it calls outside the cycle.
 * @typedef {number | { members: number, costliest: number }} Step A function, or a cycle.
 */

/** A made-up stack is followed no further than this, or below this share of the whole. */
const [DEEPEST, LEAST_SHARE] = [200, 0.00002];

/**
 * The functions that can be reached from one and have not been seen, each after those that it calls.
 * @param {number} start
 * @param {(id: number) => Iterator<number>} next
 * @param {Set<number>} seen
 */
function reach(start, next, seen) {
  if (seen.has(start)) return [];
  seen.add(start);
  const found = [];
  const path = [{ id: start, rest: next(start) }];
  for (let top = path.at(-1); top; top = path.at(-1)) {
    const { done, value: id } = top.rest.next();
    if (done) {
      found.push(top.id);
      path.pop();
    } else if (!seen.has(id)) {
      seen.add(id);
      path.push({ id, rest: next(id) });
    }
  }
  return found;
}

/** @param {Group} group Counts can't say for which of several callers a cycle worked. */
function isSharedCycle({ members, callers }) {
  return members.length > 1 && callers.size > 1;
}

export class Shares {
  #own;
  /** @type {Map<number, Map<number, number>>} By caller and callee, the calls. */
  #calls = new Map();
  /** @type {Group[]} Each comes after all those that it calls. */
  #groups = [];
  /** @type {Map<number, Group>} */
  #groupOf = new Map();
  #costs;

  /**
   * @param {Map<number, number>} own By function.
   * @param {{ caller: number, callee: number, calls: number }[]} arcs
   */
  constructor(own, arcs) {
    this.#own = own;
    for (const { caller, callee, calls } of arcs) {
      const made = this.#made(caller);
      this.#calls.set(caller, made.set(callee, (made.get(callee) ?? 0) + calls));
    }
    this.#findGroups(arcs);
    for (const { caller, callee, calls } of arcs) {
      const group = this.#group(callee);
      if (group === this.#group(caller)) continue;
      group.entries += calls;
      group.callers.add(caller);
    }
    this.#costs = this.#estimate(() => true);
  }

  /**
   * @param {number} caller
   * @param {number} callee
   */
  perCall(caller, callee) {
    return this.#portion(caller, callee, 1) * sure(this.#costs.groups.get(this.#group(callee)));
  }

  /** @param {number} id The functions that it is in a cycle with, and itself. Without one, none. */
  cycleOf(id) {
    const members = this.#groupOf.get(id)?.members ?? [];
    return members.length > 1 ? members : [];
  }

  /** @param {number} id Its own cost, and that of the calls that leave its group. */
  costOf(id) {
    return this.#costs.functions.get(id) ?? 0;
  }

  /**
   * Stacks that agree with the shares and make only calls that happened, the outermost step first.
   * A cycle is one step, which its members follow. One that several call starts its own stacks.
   */
  *stacks() {
    const costs = this.#estimate((group) => !isSharedCycle(group));
    const least = LEAST_SHARE * [...this.#own.values()].reduce((sum, cost) => sum + cost, 0);
    const roots = this.#groups.filter((group) => group.entries === 0 || isSharedCycle(group));
    // Each with the part of its cost that is here.
    const waiting = roots.map((group) => ({ path: [this.#step(group)], part: 1 }));
    for (const { path, part } of waiting) {
      const step = sure(path.at(-1));
      let cost = typeof step === "number" ? part * (this.#own.get(step) ?? 0) : 0;
      for (const next of this.#following(step, costs)) {
        const isWide = part * next.cost > least && path.length <= DEEPEST;
        if (isWide) waiting.push({ path: [...path, next.step], part: part * next.portion });
        else cost += part * next.cost;
      }
      yield { path, cost };
    }
  }

  /** @param {number} id */
  #made(id) {
    return this.#calls.get(id) ?? /** @type {Map<number, number>} */ (new Map());
  }

  /** @param {number} id */
  #group(id) {
    return sure(this.#groupOf.get(id));
  }

  /**
   * Kosaraju's algorithm.
   * @param {{ caller: number, callee: number }[]} arcs
   */
  #findGroups(arcs) {
    const byCallee = Map.groupBy(arcs, (arc) => arc.callee);
    const callers = (/** @type {number} */ id) =>
      (byCallee.get(id) ?? []).map((arc) => arc.caller).values();
    const callees = (/** @type {number} */ id) => this.#made(id).keys();
    const [ordered, grouped] = [new Set(), new Set()];
    const all = [...this.#own.keys(), ...byCallee.keys()];
    for (const id of all.flatMap((id) => reach(id, callers, ordered)).reverse()) {
      const group = { members: reach(id, callees, grouped), entries: 0, callers: new Set() };
      if (group.members.length > 0) this.#groups.push(group);
      for (const member of group.members) this.#groupOf.set(member, group);
    }
  }

  /**
   * The part that some calls are of all those that enter their callee's group.
   * @param {number} caller
   * @param {number} callee
   * @param {number} calls
   */
  #portion(caller, callee, calls) {
    const group = this.#group(callee);
    return group === this.#group(caller) ? 0 : calls / group.entries;
  }

  /** @param {(group: Group) => boolean} passesOn Whether its callers get its cost. */
  #estimate(passesOn) {
    /** @type {Costs} */
    const costs = { functions: new Map(), groups: new Map() };
    for (const group of this.#groups) {
      let sum = 0;
      for (const id of group.members) {
        let cost = this.#own.get(id) ?? 0;
        for (const [callee, calls] of this.#made(id)) {
          const called = this.#group(callee);
          if (passesOn(called))
            cost += this.#portion(id, callee, calls) * (costs.groups.get(called) ?? 0);
        }
        costs.functions.set(id, cost);
        sum += cost;
      }
      costs.groups.set(group, sum);
    }
    return costs;
  }

  /**
   * @param {Group} group
   * @returns {Step}
   */
  #step({ members }) {
    const own = (/** @type {number} */ id) => this.#own.get(id) ?? 0;
    const costliest = members.reduce((best, id) => (own(id) > own(best) ? id : best));
    return members.length === 1 ? costliest : { members: members.length, costliest };
  }

  /**
   * The steps after one, each with its portion and with all the cost that it has from that one.
   * @param {Step} step
   * @param {Costs} costs
   */
  *#following(step, costs) {
    if (typeof step !== "number") {
      for (const id of this.#group(step.costliest).members)
        yield { step: id, portion: 1, cost: sure(costs.functions.get(id)) };
      return;
    }
    for (const [callee, calls] of this.#made(step)) {
      const [group, portion] = [this.#group(callee), this.#portion(step, callee, calls)];
      if (portion > 0 && !isSharedCycle(group))
        yield { step: this.#step(group), portion, cost: portion * sure(costs.groups.get(group)) };
    }
  }
}
