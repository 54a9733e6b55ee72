// Adds up a measure, such as instructions, as `analysis::MeasureTotals` does.

import { each, measured, profile } from "#data";
import { sure } from "#dom";
import { UNKNOWN } from "#hiding";

/**
 * @typedef {import("#figures").Figures} Figures
 * @typedef {{ location: number, site: number, path: number[], cost: number }} Flat A cost that has no
 *   stack. `path` has the functions that it is shown in, the innermost first, and `site` its place
 *   in those, or -1. That is not its `location` if its own code is hidden.
 */

export class Amounts {
  total = 0;
  byLocation = new Float64Array(measured.locations.length);
  /** @type {Flat[]} Each location that has an amount. */
  places = [];
  /** @type {Map<number, number>} By function. */
  own = new Map();
  #uncounted;

  /**
   * @param {Figures} figures
   * @param {number} index That of the measure.
   * @param {import("#data").Coverage} coverage
   */
  constructor(figures, index, coverage) {
    this.index = index;
    this.measure = sure(profile.measures[index]);
    this.isExact = coverage.isExact;
    this.#uncounted = new Set(measured.uncounted[coverage.uncounted]);

    const byBlock = new Float64Array(measured.blocks.length);
    for (const { track, region, measure, blocks } of measured.amounts) {
      if (measure !== index || !figures.hasCount(track, region)) continue;
      each(blocks, (block, amount) => {
        byBlock[block] = sure(byBlock[block]) + amount;
      });
    }
    for (const [block, amount] of byBlock.entries())
      for (const location of sure(measured.blocks[block]))
        this.byLocation[location] = sure(this.byLocation[location]) + amount;
    for (const [location, amount] of this.byLocation.entries())
      if (amount > 0) this.#add(figures, location, amount);
  }

  /** @param {number} id Whether it has an amount, which may be 0. */
  covers(id) {
    return !this.#uncounted.has(id);
  }

  /** @param {number} id The amount in its own code, or null if that was not counted. */
  of(id) {
    return this.covers(id) ? (this.own.get(id) ?? 0) : null;
  }

  /**
   * Hidden code's amounts go the way of its calls. A caller that has none of its own can't take them.
   * @param {Figures} figures
   * @param {number} location
   * @param {number} cost
   */
  #add(figures, location, cost) {
    let origin = figures.originOf(location);
    let path = figures.pathOf(origin);
    if (origin.site !== location && !this.covers(sure(path.at(-1)))) {
      origin = UNKNOWN;
      path = [origin.caller];
    }
    this.places.push({ location, site: origin.site, path, cost });
    this.own.set(origin.caller, (this.own.get(origin.caller) ?? 0) + cost);
    this.total += cost;
  }
}

/**
 * The sum of a row over all its instructions.
 * @param {import("#data").Series} blocks
 */
export function sumOfBlocks(blocks) {
  let sum = 0;
  each(blocks, (block, amount) => {
    sum += amount * sure(measured.blocks[block]).length;
  });
  return sum;
}
