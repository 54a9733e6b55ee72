// What the page can be about: a kind of time, or a measure.

import { profile } from "#data";

/** @type {Map<string, (keyof import("#figures").Times)[]>} The metrics that are times. */
export const TIMES = new Map([
  ["cpu", ["cpu"]],
  ["wait", ["blocked", "preempted"]],
  ["wall", ["cpu", "preempted", "blocked"]],
]);

/** Those that the reader can choose. Amounts have no stacks, so `--focus` has not cut them down. */
export const METRICS = [
  ...new Set([
    ...(profile.hasWaits ? TIMES.keys() : ["cpu"]),
    ...profile.measures
      .filter(({ isCounted }) => isCounted && !profile.isFocused)
      .map(({ name }) => name),
  ]),
];

/** @param {string} metric Its measure, unless it is a time. */
export function measureOf(metric) {
  return TIMES.has(metric) ? undefined : profile.measures.find(({ name }) => name === metric);
}
