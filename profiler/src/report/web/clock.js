// Moments of the recording. A short one counts seconds from its start, and a long one has times of day.

import { profile } from "#data";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, MINUTE, 120, 300, 600, 1800, HOUR, 7200, 21600];

const length = profile.slices.at(-1)?.[1] ?? 0;
export const hasTimesOfDay = length > 10 * MINUTE && profile.started > 0;

/**
 * @param {number} time In seconds from the start.
 * @param {"tick" | "exact"} use
 */
export function clock(time, use) {
  if (!hasTimesOfDay) return `${Number(time.toFixed(3))} s`;
  const stamp = new Date(Math.round(1000 * (profile.started + time))).toISOString();
  return stamp.slice(length > DAY ? 5 : 11, use === "tick" ? 16 : 19).replace("T", " ");
}

/**
 * Round moments from one to another, and no more than there is room for.
 * @param {number} start
 * @param {number} end
 * @param {number} room
 */
export function ticks(start, end, room) {
  const least = Math.max((end - start) / Math.max(1, room), hasTimesOfDay ? MINUTE : 0);
  const step = STEPS.find((it) => it >= least) ?? DAY * Math.ceil(least / DAY);
  const zero = hasTimesOfDay ? profile.started : 0;
  const first = Math.ceil((zero + start) / step);
  const count = Math.max(0, Math.ceil((zero + end) / step - 0.3) - first);
  return Array.from({ length: count }, (_, at) => (first + at) * step - zero);
}
