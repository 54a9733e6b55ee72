// The line of time: where a moment is on it, and what that moment is called.

import { profile } from "#data";
import { sure } from "#dom";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, MINUTE, 120, 300, 600, 1800, HOUR, 7200, 21600];
/** The pauses between runs take no more than this share of the room that the runs do. */
const PAUSES = 0.1;

/** @type {{ start: number, end: number, left: number }[]} The times in which some run went on. */
const stretches = [];
for (const [start, end] of profile.slices) {
  const last = stretches.at(-1);
  if (last && start - last.end < 1e-6) last.end = end;
  else stretches.push({ start, end, left: 0 });
}
const covered = stretches.reduce((sum, { start, end }) => sum + end - start, 0);
/** The length of the line, in seconds, once long pauses are shortened. */
let length = 0;
for (const [at, stretch] of stretches.entries()) {
  const pause = stretch.start - (stretches[at - 1]?.end ?? stretch.start);
  stretch.left = length + Math.min(pause, (PAUSES * covered) / stretches.length);
  length = stretch.left + stretch.end - stretch.start;
}

const finish = stretches.at(-1)?.end ?? 0;
/** A short recording counts seconds from its start instead. */
export const hasTimesOfDay = finish > 10 * MINUTE && profile.started > 0;

/** @param {number} time Its place on the line, in percent. */
export function across(time) {
  const { start, end, left } =
    stretches.findLast((stretch) => stretch.start <= time) ?? sure(stretches[0]);
  return (100 * (left + Math.min(time, end) - start)) / (length || 1);
}

/** The left and the right of each slice, in percent. */
export const PLACES = profile.slices.map(
  ([start, end]) => /** @type {const} */ ([across(start), across(end)]),
);

/** The left and the right of each pause between runs, in percent. */
export function pauses() {
  const pause = (/** @type {{ start: number }} */ { start }, /** @type {number} */ before) =>
    /** @type {const} */ ([across(sure(stretches[before]).end), across(start)]);
  return stretches.slice(1).map(pause);
}

/**
 * @param {number} time In seconds from the start.
 * @param {"edge" | "moment"} use A moment has its milliseconds.
 */
export function clock(time, use) {
  if (!hasTimesOfDay) return `${use === "moment" ? time.toFixed(3) : Number(time.toFixed(3))} s`;
  const stamp = new Date(Math.round(1000 * (profile.started + time))).toISOString();
  return stamp.slice(finish > DAY ? 5 : 11, use === "moment" ? 23 : 19).replace("T", " ");
}

/** @param {number} start When a call began. One that began before its run has that run's start. */
export function beginning(start) {
  const isEarlier = stretches.some((stretch) => Math.abs(stretch.start - start) < 1e-9);
  return `${isEarlier ? "before" : "at"} ${clock(start, "moment")}`;
}

/** @param {number} room The moments to label, at most so many: those after a pause, and round ones. */
export function ticks(room) {
  const least = Math.max(length / Math.max(1, room), hasTimesOfDay ? 1 : 0);
  const step = STEPS.find((step) => step >= least) ?? DAY * Math.ceil(least / DAY);
  const zero = hasTimesOfDay ? profile.started : 0;
  const round = stretches.flatMap(({ start, end }) => {
    const first = Math.ceil((zero + start) / step);
    const count = Math.max(0, Math.ceil((zero + end) / step) - first);
    return Array.from({ length: count }, (_, at) => (first + at) * step - zero);
  });
  /** @type {number[]} */
  const kept = [];
  const isApart = (/** @type {number} */ one, /** @type {number} */ other) =>
    Math.abs(one - other) >= 90 / room;
  for (const time of [...stretches.slice(1).map(({ start }) => start), ...round]) {
    const place = across(time);
    if (place < 100 - 60 / room && kept.every((other) => isApart(across(other), place)))
      kept.push(time);
  }
  return kept;
}
