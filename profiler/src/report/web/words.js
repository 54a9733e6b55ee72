// Numbers and names as the page shows them.

import { about } from "#data";
import { html } from "#dom";
import { go, scope, toFunction } from "#state";

/** @param {import("#data").Count} count */
export function grouped(count) {
  return count === null ? "–" : BigInt(count).toLocaleString("en-US");
}

/**
 * @param {number | string} count
 * @param {string} noun
 */
export function quantity(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} time */
export function seconds(time) {
  return time.toFixed(3);
}

/** @param {number} time Its share of the CPU time, from 0 to 1. */
export function share(time) {
  return scope.summary.cpu > 0 ? time / scope.summary.cpu : 0;
}

/** @param {number} time Its share of the time in the hottest function. */
export function heat(time) {
  return time / (scope.figures.functions[0]?.[1] || 1);
}

/** @param {number} time */
export function percent(time) {
  return `${(100 * share(time)).toFixed(1)}%`;
}

/** @param {number} time */
export function secondsAndPercent(time) {
  return `${seconds(time)} s (${percent(time)})`;
}

/** @param {string} figure One that needs stacks to be measured, and is otherwise an estimate. */
export function inclusive(figure) {
  return scope.summary.isEstimated && /\d/.test(figure) ? `~${figure}` : figure;
}

/** @param {import("#data").Row} row */
export function perCall([, , total, calls]) {
  return Number(calls) > 0 ? total / Number(calls) : 0;
}

/** @param {number} time A short one, in the unit that suits it. */
export function duration(time) {
  const step = Math.min(3, Math.max(0, Math.ceil(-Math.log10(time) / 3)));
  return time > 0 ? `${(time * 1000 ** step).toFixed(1)} ${["s", "ms", "µs", "ns"][step]}` : "–";
}

/**
 * Drops the outer scopes of a name until it has at most so many characters, or has none.
 * @param {string} name
 * @param {number} length
 */
export function unscoped(name, length) {
  const parts = name.split(/(?<!\(.*)::/);
  while (parts.length > 1 && parts.join("::").length > length) parts.shift();
  return parts.join("::");
}

/** @param {number} id A function's name, with what tells it apart. */
export function named(id) {
  const { short, qualifier } = about(id);
  return [short, qualifier && html("small", {}, [` ${qualifier}`])];
}

/** @param {number} id */
export function link(id) {
  const click = () => go(toFunction(id));
  return html("button", { type: "button", class: "link", title: about(id).name, click }, named(id));
}

/** @param {number} part The style of a cell that has a bar behind it, from 0 to 1 of its width. */
export function meter(part) {
  return `--meter: ${(100 * (part || 0)).toFixed(1)}%`;
}
