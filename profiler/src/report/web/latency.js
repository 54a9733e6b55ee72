// How long the calls of the timed functions took, and which were the slowest.

import { beginning } from "#clock";
import { each, measured, profile } from "#data";
import { blank, byId, fill, html, notice, sure } from "#dom";
import { slicesOf } from "#figures";
import { figures, go, state, toBorrowedMetric, toFunction, toWindow } from "#state";
import * as words from "#words";

/**
 * @typedef {{
 *   id: number, calls: number, p50: number, p90: number, p99: number, max: number,
 *   durations: [seconds: number, calls: number][], slowest: number[],
 * }} Latency `durations` has the shortest first, and `slowest` the longest.
 */

const SLOWEST = 10;
const PRECISION = 0.02;
/** About how many bars the histogram has. */
const BARS = 48;
const FIGURES = /** @type {const} */ (["p50", "p90", "p99", "max"]);

const panel = byId("latency");
/** @type {WeakMap<import("#figures").Figures, Map<number, Latency>>} */
const summed = new WeakMap();

/**
 * @param {number} id
 * @param {Map<number, number>} counts Calls by their nanoseconds.
 * @returns {Latency}
 */
function summarize(id, counts) {
  const durations = [...counts].sort((a, b) => a[0] - b[0]);
  for (const entry of durations) entry[0] /= 1e9;
  const calls = durations.reduce((sum, [, count]) => sum + count, 0);
  const percentile = (/** @type {number} */ percent) => {
    let rank = Math.ceil((calls * percent) / 100);
    for (const [seconds, count] of durations) {
      rank -= count;
      if (rank <= 0) return seconds;
    }
    return 0;
  };
  const isHere = (/** @type {import("#data").SlowCall} */ call) =>
    call.id === id && figures.tracks.has(call.track) && figures.has(call.slice);
  // They are in order, the slowest first.
  const slowest = measured.slowCalls.flatMap((call, at) => (isHere(call) ? [at] : []));
  // The histogram's durations are rounded, and those of the slowest calls are exact.
  const [rounded, exact] = [percentile(100), measured.slowCalls[slowest[0] ?? -1]?.seconds ?? 0];
  const max = Math.abs(exact - rounded) <= PRECISION * rounded ? exact : rounded;
  const at = (/** @type {number} */ percent) => Math.min(max, percentile(percent));
  const [p50, p90, p99] = [at(50), at(90), at(99)];
  return { id, calls, p50, p90, p99, max, durations, slowest: slowest.slice(0, SLOWEST) };
}

/** The timed functions, over the calls that returned in the chosen threads and window. */
function latencies() {
  const known = summed.get(figures);
  if (known) return known;
  /** @type {Map<number, Map<number, number>>} */
  const byFunction = new Map();
  for (const { track, id, slice, durations } of measured.timings) {
    if (figures.isHidden(id)) continue;
    const counts = byFunction.get(id) ?? new Map();
    byFunction.set(id, counts);
    if (figures.tracks.has(track) && figures.has(slice))
      each(durations, (length, calls) => counts.set(length, (counts.get(length) ?? 0) + calls));
  }
  const all = [...byFunction].map(([id, counts]) => summarize(id, counts));
  summed.set(
    figures,
    new Map(all.sort((a, b) => b.p99 - a.p99).map((latency) => [latency.id, latency])),
  );
  return sure(summed.get(figures));
}

/** @param {number} id */
export function latencyOf(id) {
  return latencies().get(id);
}

/** @param {Latency} latency Its calls that never returned. In a window, some return outside it. */
function untimed({ id, calls }) {
  const all = figures.rows.get(id)?.calls ?? null;
  return all === null || figures.window || figures.region || all < calls ? null : all - calls;
}

/** @param {Latency} shown */
function percentiles(shown) {
  const row = (/** @type {Latency} */ latency) =>
    html("tr", { "aria-selected": String(latency === shown) }, [
      html("td", {}, [words.grouped(latency.calls)]),
      html("td", {}, [words.grouped(untimed(latency))]),
      ...FIGURES.map((figure) => html("td", {}, [words.latency(latency[figure])])),
      html("td", { class: "name" }, [words.link(latency.id)]),
    ]);
  const headings = ["Timed", "Not timed", "Median", "90%", "99%", "Longest"].map((heading) =>
    html("th", {}, [heading]),
  );
  return html("div", { id: "percentiles" }, [
    html("table", {}, [
      html("thead", {}, [
        html("tr", {}, [...headings, html("th", { class: "name" }, ["Function"])]),
      ]),
      html("tbody", {}, [...latencies().values()].map(row)),
    ]),
  ]);
}

/**
 * Both axes are logarithmic, so that one slow call shows beside a million quick ones.
 * @param {Latency} latency
 */
function histogram(latency) {
  const power = (/** @type {number} */ seconds) => Math.log10(Math.max(seconds, 1e-9));
  const low = Math.floor(power(Math.min(sure(latency.durations[0])[0], latency.max)));
  const decades =
    Math.floor(power(Math.max(sure(latency.durations.at(-1))[0], latency.max))) + 1 - low;
  const perDecade = Math.max(4, Math.round(BARS / decades));
  const counts = new Array(decades * perDecade).fill(0);
  for (const [seconds, calls] of latency.durations)
    counts[Math.floor((power(seconds) - low) * perDecade)] += calls;
  const height = (/** @type {number} */ calls) =>
    calls && (0.4 + Math.log10(calls)) / (0.4 + Math.log10(Math.max(...counts)));
  const edge = (/** @type {number} */ bar) => words.duration(10 ** (low + bar / perDecade));
  const bars = counts.map((calls, bar) => {
    const title = `${words.quantity(calls, "call")} from ${edge(bar)} to ${edge(bar + 1)}`;
    const pointerenter = () => fill(byId("pointed"), [title]);
    return html("div", { title, pointerenter, style: words.meter(height(calls)) });
  });
  const left = (/** @type {number} */ seconds) =>
    `left: ${(100 * (power(seconds) - low)) / decades}%`;
  const marks = /** @type {const} */ ([
    ["p50", "median"],
    ["p99", "99%"],
  ]).map(([figure, text]) =>
    html("span", { class: `mark ${figure}`, style: left(latency[figure]) }, [text]),
  );
  const axis = Array.from({ length: decades + 1 }, (_, at) => 10 ** (low + at)).map((seconds) =>
    html("span", { class: "tick", style: left(seconds) }, [words.duration(seconds, 0)]),
  );
  const attributes = { id: "histogram", role: "img", "aria-label": "Calls by their length" };
  return html("div", attributes, [...bars, ...marks, ...axis]);
}

/** @param {number} call Shows its thread, while it lasted, with its function on the stack. */
export function inspect(call) {
  const { id, track, start, seconds } = sure(measured.slowCalls[call]);
  go({
    ...toFunction(id),
    ...toWindow(slicesOf(start, start + seconds)),
    call,
    region: -1,
    scope: sure(measured.tracks[track]).scope,
    focus: id,
    ...toBorrowedMetric(profile.hasWaits ? "wall" : "cpu"),
    view: "flame",
    zoom: "",
    search: "",
  });
  byId("flame").focus({ preventScroll: true });
}

/** @param {Latency} latency */
function slowest({ slowest }) {
  const row = (/** @type {number} */ call) => {
    const { start, seconds, thread, tid } = sure(measured.slowCalls[call]);
    const attributes = {
      type: "button",
      title: `Show what it was doing in ${thread}`,
      click: () => inspect(call),
    };
    return html("button", attributes, [
      html("b", {}, [words.latency(seconds)]),
      html("span", {}, [beginning(start)]),
      html("small", { class: "thread" }, [thread]),
      html("small", {}, [tid === 0 ? "" : `tid ${tid}`]),
    ]);
  };
  const isPart = figures.window !== null;
  const heading = isPart
    ? "Each thread's ten slowest that are in this window"
    : "The slowest calls";
  const why = isPart
    ? "None is. A recording keeps only each thread's ten slowest calls, and those returned at other times."
    : "None is listed. The recording has kept the slowest calls of other threads only.";
  const rows = slowest.length > 0 ? slowest.map(row) : [html("p", {}, [why])];
  return html("div", { id: "slowest" }, [html("h3", {}, [heading]), ...rows]);
}

export function drawLatency() {
  const shown = latencyOf(state.selected) ?? [...latencies().values()][0];
  if (!shown) {
    fill(panel, [blank("Every timed function is hidden.")]);
    return { tools: [], hint: "" };
  }
  const hadFocus = panel.contains(document.activeElement);
  const rest =
    shown.calls > 0 ? [histogram(shown), slowest(shown)] : [blank("No timed call returned here.")];
  const part = figures.focus >= 0 || profile.isFocused ? "focus" : figures.region && "region";
  const remark =
    part &&
    notice([
      `These include the calls outside the ${part}. A timer does not say what else was on the stack.`,
    ]);
  fill(panel, [html("div", { class: "summary" }, [remark, percentiles(shown)]), ...rest]);
  if (hadFocus) panel.focus({ preventScroll: true });
  return {
    tools: [],
    hint: "Wall time from entry to return, on logarithmic axes. Click a slow call to see what it was doing.",
  };
}
