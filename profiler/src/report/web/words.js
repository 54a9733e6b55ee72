// Numbers and names as the page shows them.

import { clock, hasTimesOfDay } from "#clock";
import { about, profile } from "#data";
import { html, once, sure } from "#dom";
import { makesTailCall } from "#figures";
import { parts } from "#names";
import { figures, go, toFunction } from "#state";

/** @type {Record<string, string>} */
export const METRIC_NAMES = { cpu: "CPU time", wait: "waiting", wall: "wall time" };
export const NEEDS_STACKS = "This needs stacks, and a gmon file has none.";
export const TAIL_ARC =
  "The callee was reached by a tail call, which is counted under the function that made it. That function had left the stack, so the time is here.";
export const TAIL_CALLER =
  "It ends in a tail call, so its total and its time per call leave out the code that it jumps to.";

const GROUPED = new Intl.NumberFormat("en-US");

/** @param {number | null} count Null if it is not known. */
export function grouped(count) {
  if (count === null) return "–";
  return (Number.isSafeInteger(count) ? "" : "~") + GROUPED.format(count);
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function quantity(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} time */
export function seconds(time) {
  return time.toFixed(3);
}

/** @param {number} time Its share of the whole, from 0 to 1. */
export function share(time, whole = figures.whole) {
  return whole > 0 ? time / whole : 0;
}

/** @param {number} time Its share of the time in the hottest function. */
export function heat(time) {
  return share(time, figures.functions[0]?.own ?? 0);
}

/** @param {number} time */
export function percent(time, whole = figures.whole) {
  return `${(100 * share(time, whole)).toFixed(1)}%`;
}

/** @param {number} time */
export function secondsAndPercent(time) {
  return `${seconds(time)} s (${percent(time)})`;
}

/** @param {string} figure One that only samples can tell. */
export function sampled(figure) {
  return figures.hasTimes ? figure : "–";
}

/** @param {string} figure One that needs stacks to be measured, and is otherwise an estimate. */
export function inclusive(figure) {
  if (!figures.hasTimes) return "–";
  return figures.isEstimated && /\d/.test(figure) ? `~${figure}` : figure;
}

/** @param {number} time A short one, in the unit that suits it. */
function inUnit(time) {
  const step = Math.min(3, Math.max(0, Math.ceil(-Math.log10(time) / 3 - 1e-9)));
  return { figure: time * 1000 ** step, unit: ["s", "ms", "µs", "ns"][step] };
}

/** @param {number} time */
export function duration(time, digits = 1) {
  const { figure, unit } = inUnit(time);
  return time > 0 ? `${figure.toFixed(digits)} ${unit}` : "–";
}

/** @param {number} time One that is known to three digits. */
export function latency(time) {
  const { figure } = inUnit(time);
  return duration(time, Number(figure < 99.95) + Number(figure < 9.995));
}

/** @param {import("#figures").Row} row */
export function perCall(row) {
  const time = figures.perCall(row);
  const figure = inclusive(duration(time));
  return time > 0 && makesTailCall(row.id) ? `≥${figure}` : figure;
}

/** @param {import("#data").Scope} scope Its entry of the menu, without its time. */
export function scopeName({ label }) {
  return label.replace(/: [\d.]+ s$/, "");
}

/** @param {[first: number, last: number]} slices */
export function stretch([first, last]) {
  const [[start], [, end]] = [sure(profile.slices[first]), sure(profile.slices[last])];
  return `${clock(start, "edge")} to ${clock(end, "edge")}${hasTimesOfDay ? " UTC" : ""}`;
}

/**
 * A function's name, with what tells it apart. Where it has too little room, the style sheet takes
 * that from the other parts before it touches `Class::method`.
 * @param {number} id
 */
export function named(id) {
  const { short, qualifier } = about(id);
  const { outer, kind, method, rest, number } = parts(short);
  /** @type {(part: string, children: import("#dom").Child[]) => HTMLElement | false} */
  const span = (part, children) =>
    children.some(Boolean) && html("span", { class: part }, children);
  const core = [span("kind", [kind.slice(0, -2)]), span("method", [kind.slice(-2) + method])];
  const scoped = [span("outer", [outer && html("bdi", {}, [outer])]), span("kept", core)];
  const after = [rest, qualifier && html("small", {}, [` ${qualifier}`])];
  return html(
    "span",
    { class: "named", style: `--kind: ${Math.max(0, Math.min(4, kind.length - 2))}ch` },
    [span("cut", [span("kept", scoped), span("rest", after)]), span("number", [number])],
  );
}

/** @param {number} id */
export function link(id) {
  const click = once(() => go(toFunction(id)));
  const attributes = { type: "button", class: "link", title: about(id).name, click };
  return html("button", attributes, [named(id)]);
}

/** @param {number} part The style of a cell that has a bar behind it, from 0 to 1 of its width. */
export function meter(part) {
  return `--meter: ${(100 * (part || 0)).toFixed(1)}%`;
}
