// The tree of all stacks by function. It has no times, so one tree serves many choices.

import { measured, profile } from "#data";
import { sure } from "#dom";

/** The ids of the nodes that are no function. */
export const [ROOT, TRUNCATED, BLOCKED, PREEMPTED] = [-1, -2, -3, -4];

/**
 * @typedef {{
 *   index: number, id: number, parent: Node | null, isOutermost: boolean, isOutermostCall: boolean,
 * }} Node A node is outermost if no node above it has its function, and its call is so if no call
 *   above it has the same two ends. Only those count towards totals, or recursion would count twice.
 */

/**
 * The functions that a location is in, the innermost first.
 * @param {number} location
 */
export function functionsAt(location) {
  const [id, lines] = sure(measured.locations[location]);
  if (!profile.inlines) return [id];
  return [...lines.map((line) => line[0]).filter((inlined) => inlined !== id), id];
}

export class Tree {
  /** @type {Node} */
  root = { index: 0, id: ROOT, parent: null, isOutermost: false, isOutermostCall: false };
  /** Each comes after its parent. */
  nodes = [this.root];
  /** @type {Node[]} The node at which each of the measured stacks ends. */
  leaves = [];
  /** @type {Map<number, Node>} */
  #children = new Map();

  /**
   * @param {Node} parent
   * @param {number} id
   */
  child(parent, id) {
    const key = parent.index * (2 * profile.names.length - PREEMPTED) + id - PREEMPTED;
    let node = this.#children.get(key);
    if (node) return node;
    const [isOutermost, isOutermostCall] = [id >= 0, id >= 0 && parent.id >= 0];
    node = { index: this.nodes.length, id, parent, isOutermost, isOutermostCall };
    for (let above = parent; above.parent && node.isOutermostCall; above = above.parent) {
      if (above.id !== id) continue;
      node.isOutermost = false;
      node.isOutermostCall = above.parent.id !== parent.id;
    }
    this.nodes.push(node);
    this.#children.set(key, node);
    return node;
  }

  /**
   * By node, whether it or one above it has such a function.
   * @param {(id: number) => boolean} isWanted
   */
  below(isWanted) {
    const marks = new Uint8Array(this.nodes.length);
    for (const { index, id, parent } of this.nodes)
      if (parent) marks[index] = marks[parent.index] || Number(id >= 0 && isWanted(id));
    return marks;
  }

  /** @param {(id: number) => boolean} isHidden */
  static ofStacks(isHidden) {
    const tree = new Tree();
    /** @type {Map<Node, Node[]>} By the node at which stacks start, and then by frame. */
    const known = new Map();
    tree.leaves = measured.stacks.map(([, leaf, , isTruncated]) => {
      const start = isTruncated ? tree.child(tree.root, TRUNCATED) : tree.root;
      const nodes = known.get(start) ?? new Array(measured.frames.length);
      known.set(start, nodes);
      const unknown = [];
      let frame = leaf;
      for (; frame >= 0 && !nodes[frame]; frame = sure(measured.frames[frame])[1])
        unknown.push(frame);
      /** @type {Node} */
      let node = nodes[frame] ?? start;
      for (const frame of unknown.reverse()) {
        for (const id of functionsAt(sure(measured.frames[frame])[0]).reverse())
          if (!isHidden(id)) node = tree.child(node, id);
        nodes[frame] = node;
      }
      // With every function hidden, the time would otherwise be in none.
      return node === start ? tree.child(start, profile.hiddenCode) : node;
    });
    return tree;
  }
}
