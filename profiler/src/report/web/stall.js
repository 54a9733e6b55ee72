// What to look at in a window in which hardly anything ran.

import { beginning } from "#clock";
import { about, measured, profile } from "#data";
import { button, once, sure } from "#dom";
import { inspect } from "#latency";
import { fit } from "#names";
import { figures, go, toBorrowedMetric } from "#state";
import * as words from "#words";

/** The threads have stalled if together they used less than this share of one CPU. */
const IDLE = 0.1;
const LONGEST_NAME = 40;

/** @param {[first: number, last: number]} window Its start and its end, in seconds. */
function bounds([first, last]) {
  return { start: sure(profile.slices[first])[0], end: sure(profile.slices[last])[1] };
}

/** Whether CPU time is shown, of a window in which that says little. */
export function isStall() {
  if (!figures.window || figures.metric !== "cpu" || !profile.hasSampler) return false;
  // A region may have little of a window in which much ran.
  if (figures.region) return false;
  const { start, end } = bounds(figures.window);
  return figures.cpu < IDLE * (end - start);
}

/**
 * The slow call that covers most of a window, or -1. Of those that cover it all, the shortest.
 * @param {[first: number, last: number]} window
 */
function callUnderWay(window) {
  const { start, end } = bounds(window);
  let [best, most] = [-1, 0.1 * (end - start)];
  for (const [index, call] of measured.slowCalls.entries()) {
    const shared = Math.min(end, call.start + call.seconds) - Math.max(start, call.start);
    if (figures.tracks.has(call.track) && shared >= most) [best, most] = [index, shared];
  }
  return best;
}

/** The reader's own function in which the busiest thread waited longest. Idle threads always wait. */
function whereItWaited() {
  const busiest = figures.scope.tracks[0];
  let [longest, node] = [0, figures.tree.root];
  for (const [index, [track, , kind, , nanoseconds]] of measured.stacks.entries()) {
    if (track !== busiest || (kind !== "blocked" && kind !== "preempted")) continue;
    const time = figures.sum(nanoseconds);
    if (time > longest) [longest, node] = [time, sure(figures.tree.leaves[index])];
  }
  while (node.parent && !(node.id >= 0 && about(node.id).isMine)) node = node.parent;
  if (busiest === undefined || node.id < 0) return "";
  const thread = sure(measured.tracks[busiest]).name;
  return ` The thread ${thread} was waiting in ${fit(about(node.id).short, LONGEST_NAME)}.`;
}

/** @returns {import("#dom").Child[]} */
export function explainStall() {
  const index = callUnderWay(sure(figures.window));
  const call = measured.slowCalls[index];
  const waits = profile.hasWaits ? whereItWaited() : " Record with --waits to see where it waited.";
  const showWait = () => go({ ...toBorrowedMetric("wait"), zoom: "" });
  return [
    `Hardly anything ran here.${waits}`,
    profile.hasWaits && button("Show Wait", once(showWait)),
    call &&
      ` A call of ${fit(about(call.id).short, LONGEST_NAME)} was under way. It began ${beginning(call.start)}, and took ${words.latency(call.seconds)}.`,
    call &&
      button(
        "Show the call",
        once(() => inspect(index)),
      ),
  ];
}
