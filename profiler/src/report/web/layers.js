// Placing a small directed graph in layers, from the top down.

import { sure } from "#dom";

/**
 * @typedef {{
 *   width: number, height: number, x: number, y: number, layer: number,
 *   ties: { to: Box, weight: number }[],
 * }} Box `x` and `y` are its centre.
 * @typedef {{ from: Box, to: Box, label: Box, weight: number }} Edge
 */

const GAP = { x: 14, y: 16 };
const SWEEPS = 24;

/**
 * @param {number} width
 * @param {number} height
 * @returns {Box}
 */
export function box(width, height) {
  return { width, height, x: 0, y: 0, layer: 0, ties: [] };
}

/**
 * Points every edge downwards. Of those that form a cycle, the last is turned round.
 * @param {Edge[]} edges
 */
function withoutCycles(edges) {
  /** @type {Edge[]} */
  const done = [];
  for (const edge of edges) {
    const below = new Set([edge.to]);
    for (const box of below) for (const { from, to } of done) if (from === box) below.add(to);
    done.push(below.has(edge.from) ? { ...edge, from: edge.to, to: edge.from } : edge);
  }
  return done;
}

/**
 * Gives nodes the even layers, which leaves the odd ones for labels.
 * @param {Box[]} nodes
 * @param {Edge[]} edges
 */
function assignLayers(nodes, edges) {
  for (const _ of nodes)
    for (const { from, to } of edges) to.layer = Math.max(to.layer, from.layer + 2);
  for (const node of nodes.toSorted((a, b) => b.layer - a.layer)) {
    const outward = edges.filter((edge) => edge.from === node);
    if (outward.length > edges.filter((edge) => edge.to === node).length) {
      node.layer = Math.min(...outward.map((edge) => edge.to.layer)) - 2;
    }
  }
}

/** @param {Edge} edge The boxes that it passes, one in each layer. */
function route({ from, to, label, weight }) {
  const path = [from];
  for (let layer = from.layer + 1; layer <= to.layer; layer++) {
    const next = layer === to.layer ? to : layer === to.layer - 1 ? label : box(0, 0);
    const last = sure(path.at(-1));
    next.layer = layer;
    // A long edge is held straight.
    const strength = last.width + next.width === 0 ? 6 * weight : weight;
    next.ties.push({ to: last, weight: strength });
    // A label that strays towards its caller would seem to belong to its callee's neighbour.
    last.ties.push({ to: next, weight: next === to ? 40 * strength : strength });
    path.push(next);
  }
  return path;
}

/**
 * Where a box's ties would have it.
 * @param {Box} box
 * @param {number} side -1 or 1 to heed only the layer above or below, and 0 for both.
 */
function pull(box, side) {
  const ties = box.ties.filter(({ to }) => side === 0 || to.layer === box.layer + side);
  const weight = ties.reduce((sum, tie) => sum + tie.weight, 1e-6);
  return {
    x: ties.reduce((sum, tie) => sum + tie.weight * tie.to.x, 1e-6 * box.x) / weight,
    weight,
  };
}

/**
 * Moves a layer's boxes as near to where they are pulled as they can get, in their order.
 * Boxes that would overlap move as one block.
 * @param {Box[]} layer
 * @param {number} side
 */
function settle(layer, side) {
  /** @type {{ shift: number, weight: number, boxes: Box[] }[]} */
  const blocks = [];
  let edge = 0;
  for (const box of layer) {
    const { x, weight } = pull(box, side);
    box.x = edge + box.width / 2;
    edge += box.width + GAP.x;
    let block = { shift: x - box.x, weight, boxes: [box] };
    while ((blocks.at(-1)?.shift ?? -Infinity) > block.shift) {
      const last = sure(blocks.pop());
      const weight = last.weight + block.weight;
      const shift = (last.shift * last.weight + block.shift * block.weight) / weight;
      block = { shift, weight, boxes: [...last.boxes, ...block.boxes] };
    }
    blocks.push(block);
  }
  for (const { shift, boxes } of blocks) for (const box of boxes) box.x += shift;
}

/** @param {Box[]} boxes A connected graph. Returns its size. */
function place(boxes) {
  const depth = Math.max(...boxes.map((box) => box.layer)) + 1;
  const layers = Array.from({ length: depth }, (_, at) => boxes.filter((box) => box.layer === at));

  for (let sweep = 0; sweep < 2 * SWEEPS; sweep++) {
    const side = sweep % 2 === 0 ? -1 : 1;
    for (const layer of side < 0 ? layers : layers.toReversed()) {
      // The first sweeps find an order with few crossings, and the rest straighten the edges.
      if (sweep < SWEEPS - 1) layer.sort((a, b) => pull(a, side).x - pull(b, side).x);
      settle(layer, sweep < SWEEPS - 1 ? side : 0);
    }
  }

  const left = Math.min(...boxes.map((box) => box.x - box.width / 2)) - GAP.x;
  let top = GAP.y;
  for (const layer of layers) {
    const height = Math.max(0, ...layer.map((box) => box.height));
    for (const box of layer) {
      [box.x, box.y] = [box.x - left, top + height / 2];
      // An edge runs straight while it passes the nodes of a layer.
      if (box.width === 0 && box.layer % 2 === 0) box.height = 0.6 * height;
    }
    top += height + GAP.y;
  }
  return { width: Math.max(...boxes.map((box) => box.x + box.width / 2)) + GAP.x, height: top };
}

/**
 * Sets the place of every node and label.
 * @param {Box[]} nodes The most important first, here and in `edges`.
 * @param {Edge[]} edges None leads from a node to itself.
 * @param {number} room The width in which unconnected parts may stand side by side.
 * @returns The size of it all, and the boxes that each edge passes from its start to its end.
 */
export function arrange(nodes, edges, room) {
  const downward = withoutCycles(edges);
  assignLayers(nodes, downward);
  const paths = downward.map((edge, at) =>
    edge === edges[at] ? route(edge) : route(edge).reverse(),
  );

  const waiting = new Set(nodes);
  let [left, top, width, height] = [0, 0, 0, 0];
  for (const node of waiting) {
    const part = new Set([node]);
    for (const box of part) for (const { to } of box.ties) part.add(to);
    const size = place([...part]);
    // A part that has to be scrolled anyway may as well use the room beside the others.
    const isBelow = size.width <= room && left + size.width > Math.max(room, width);
    if (isBelow) [left, top] = [0, height];
    for (const box of part) {
      [box.x, box.y] = [box.x + left, box.y + top];
      waiting.delete(box);
    }
    left += size.width;
    [width, height] = [Math.max(width, left), Math.max(height, top + size.height)];
  }
  return { width, height, paths };
}
