// Which counts and which stacks belong to a region, as `analysis::regions` has it for `--region`.

import { measured, profile } from "#data";
import { sure } from "#dom";

export class Region {
  #members;
  /** By frame, whether it or one of its callers has opened the region. */
  #frames = new Uint8Array(measured.frames.length);

  /** @param {number} index Its place in the menu. */
  constructor(index) {
    const { name, members, openers } = sure(profile.regions[index]);
    this.name = name;
    this.#members = new Set(members);
    const opening = new Set(openers);
    for (const [frame, [location, caller]] of measured.frames.entries()) {
      const [id] = sure(measured.locations[location]);
      this.#frames[frame] = this.#frames[caller] || Number(opening.has(id));
    }
  }

  /** @param {number} innermost The region that was open when something was counted, or -1. */
  hasCount(innermost) {
    return this.#members.has(innermost);
  }

  /** @param {number} frame The one in which a stack ends. */
  hasStack(frame) {
    return this.#frames[frame] === 1;
  }
}
