// Numbers and names as the page shows them.

import { clock, hasTimesOfDay } from "#clock";
import { about, profile } from "#data";
import { html, once, sure } from "#dom";
import { measureOf } from "#metrics";
import { parts } from "#names";
import { figures, go, toFunction } from "#state";

/** @type {Record<string, string>} */
const TIME_NAMES = { cpu: "CPU time", wait: "waiting", wall: "wall time" };
export const NEEDS_STACKS = "This needs stacks, and a gmon file has none.";
export const TAIL_ARC =
  "The callee was reached by a tail call, which is counted under the function that made it. That function had left the stack, so the time is here.";
export const TAIL_CALLER =
  "It can end in a tail call, so its total and its cost per call leave out the code that it jumps to.";

const GROUPED = new Intl.NumberFormat("en-US");
const COMPACT = new Intl.NumberFormat("en-US", {
  notation: "compact",
  minimumSignificantDigits: 4,
  maximumSignificantDigits: 4,
});

/** @param {string} metric What a sentence calls it. */
export function metricName(metric) {
  return measureOf(metric)?.noun ?? sure(TIME_NAMES[metric]);
}

/** @param {string} text */
export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {number | null} count Null if it is not known. */
export function grouped(count) {
  if (count === null) return "–";
  return (Number.isSafeInteger(count) ? "" : "~") + GROUPED.format(count);
}

/** @param {number | null} count In seven characters at most. */
export function rounded(count) {
  if (count === null) return "–";
  return count < 999_999.5 ? grouped(Math.round(count)) : COMPACT.format(count);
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

/** @param {number} cost Its share of the whole, from 0 to 1. */
export function share(cost, whole = figures.whole) {
  return whole > 0 ? cost / whole : 0;
}

/** @param {number} cost Its share of that of the hottest function. */
export function heat(cost) {
  return share(cost, figures.functions[0]?.own ?? 0);
}

/** @param {number} cost */
export function percent(cost, whole = figures.whole) {
  return `${(100 * share(cost, whole)).toFixed(1)}%`;
}

/** @param {string} kind The heading of a column of costs, such as "Self s". */
export function heading(kind) {
  return `${kind} ${figures.measure?.unit ?? "s"}`;
}

/** @param {number} cost A function's or a line's own, for a column. */
export function own(cost) {
  return figures.measure ? grouped(cost) : seconds(cost);
}

/** @param {number} cost One with that of callees, for a column. An estimate needs few digits. */
export function total(cost) {
  return inclusive(figures.measure ? rounded(cost) : seconds(cost));
}

/** @param {string} figure A cost, with the word for its unit. */
export function inUnits(figure) {
  return figure === "–" ? figure : `${figure} ${figures.measure?.unitWord ?? "s"}`;
}

/** @param {number} cost A total, for a picture. Only seconds have room for their unit. */
export function briefTotal(cost) {
  return figures.measure ? total(cost) : inUnits(total(cost));
}

/** @param {number} cost */
export function ownAndPercent(cost) {
  return `${inUnits(own(cost))} (${percent(cost)})`;
}

/** @param {number} cost */
export function totalAndPercent(cost) {
  return figures.hasCosts ? `${inUnits(total(cost))} (${percent(cost)})` : "–";
}

/** @param {string} figure One that needs stacks to be measured, and is otherwise an estimate. */
export function inclusive(figure) {
  if (!figures.hasCosts) return "–";
  return figures.hasEstimates && /\d/.test(figure) ? `~${figure}` : figure;
}

/** @param {number} time A short one, in the unit that suits it. */
function scaled(time) {
  const step = Math.min(3, Math.max(0, Math.ceil(-Math.log10(time) / 3 - 1e-9)));
  return { figure: time * 1000 ** step, unit: ["s", "ms", "µs", "ns"][step] };
}

/** @param {number} time */
export function duration(time, digits = 1) {
  const { figure, unit } = scaled(time);
  return time > 0 ? `${figure.toFixed(digits)} ${unit}` : "–";
}

/** @param {number} time One that is known to three digits. */
export function latency(time) {
  const { figure } = scaled(time);
  return duration(time, Number(figure < 99.95) + Number(figure < 9.995));
}

/** @param {import("#figures").Row} row */
export function perCall(row) {
  const cost = figures.perCall(row);
  if (cost === 0) return "–";
  const count = cost < 100 ? cost.toFixed(1) : rounded(cost);
  return (
    (figures.makesTailCall(row.id) ? "≥" : "") + inclusive(figures.measure ? count : duration(cost))
  );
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
