// The lanes of the strip: the time and the calls of all threads together, and of each busy one.

import { PLACES } from "#clock";
import { each, measured, profile } from "#data";
import { byId, fill, html, sure, svg } from "#dom";
import { choosePart, figures, go, state } from "#state";
import * as words from "#words";

/**
 * @typedef {"cpu" | "overhead" | "blocked" | "preempted" | "selected" | "own" | "calls" | "selectedCalls"} Layer
 * @typedef {Record<Layer, Float64Array>} Sums By slice: seconds, or calls.
 * @typedef {{ role: "total" | "single" | "rest", tracks: number[], sums: Sums }} Lane
 */

/** The most lanes below that of the total: at first, and once the reader has asked for more. */
const [FEW_LANES, MANY_LANES] = [4, 32];
/** A thread with less than this share of the busiest one's CPU time is idle. */
const IDLE = 0.02;
/** In pixels: the least and the greatest height of a lane, and the room that a few lanes share. */
const [LOWEST, HIGHEST, ROOM] = [16, 48, 66];
const NAMES = { cpu: "CPU", overhead: "counting", blocked: "blocked", preempted: "preempted" };

const { slices } = profile;
const LONGEST = Math.max(...slices.map(([start, end]) => end - start));
/** That of all the chosen threads. */
let total = zeros();

/** @returns {Sums} */
function zeros() {
  const none = () => new Float64Array(slices.length);
  return {
    cpu: none(),
    overhead: none(),
    blocked: none(),
    preempted: none(),
    selected: none(),
    own: none(),
    calls: none(),
    selectedCalls: none(),
  };
}

/**
 * A sample stands for a whole period, which may be more than its thread can have used in its slice.
 * @param {Sums} sums
 * @param {Float64Array} accounted By slice, the seconds of CPU time.
 */
function fitSamples(sums, accounted) {
  for (const [slice, most] of accounted.entries()) {
    const sampled = sure(sums.cpu[slice]) + sure(sums.overhead[slice]);
    if (sampled <= most) continue;
    for (const layer of [sums.cpu, sums.overhead])
      layer[slice] = (sure(layer[slice]) * most) / sampled;
    const whole = figures.kinds.reduce((sum, kind) => sum + sure(sums[kind][slice]), 0);
    for (const layer of [sums.selected, sums.own])
      layer[slice] = Math.min(sure(layer[slice]), whole);
  }
}

/** The chosen threads, the costliest first. The idle ones, and any too many, share the last lane. */
function divide() {
  const { tracks } = figures.scope;
  const cpuOf = (/** @type {number} */ track) => {
    let sum = 0;
    each(sure(measured.cpu[track]), (_, nanoseconds) => {
      sum += nanoseconds;
    });
    return sum;
  };
  const times = tracks.slice(0, FEW_LANES).map(cpuOf);
  const busy = times.filter((time) => time >= IDLE * sure(times[0])).length;
  const apart = state.lanes ? MANY_LANES - 1 : Math.min(busy, FEW_LANES - 1);
  const singles = tracks.length > apart + 1 ? tracks.slice(0, apart) : tracks;
  /** @type {Lane[]} */
  const lanes = singles.map((track) => ({ role: "single", tracks: [track], sums: zeros() }));
  if (singles.length < tracks.length)
    lanes.push({ role: "rest", tracks: tracks.slice(apart), sums: zeros() });
  return lanes;
}

/** @param {Lane[]} lanes */
function addUp(lanes) {
  const sumsOf = new Map(lanes.flatMap(({ tracks, sums }) => tracks.map((track) => [track, sums])));
  /** @type {(sums: Float64Array, series: import("#data").Series, scale: number) => void} */
  const add = (sums, series, scale) =>
    each(series, (slice, amount) => {
      sums[slice] = sure(sums[slice]) + amount * scale;
    });
  const passes = figures.tree.below((id) => id === state.selected);
  for (const [stack, [track, frame, kind, , nanoseconds]] of measured.stacks.entries()) {
    const [sums, { index, id }] = [sumsOf.get(track), sure(figures.tree.leaves[stack])];
    if (!sums || !figures.hasStack(track, frame)) continue;
    add(sums[kind], nanoseconds, 1e-9);
    const isChosen = kind !== "overhead" && figures.kinds.includes(kind);
    if (!isChosen || !passes[index] || figures.inFocus?.[index] === 0) continue;
    add(sums.selected, nanoseconds, 1e-9);
    if (id === state.selected) add(sums.own, nanoseconds, 1e-9);
  }
  for (const { tracks, sums } of lanes) {
    const accounted = new Float64Array(slices.length);
    for (const track of tracks) add(accounted, sure(measured.cpu[track]), 1e-9);
    fitSamples(sums, accounted);
  }
  for (const [track, , entry, calls, region] of measured.arcs) {
    const [sums, [callee]] = [sumsOf.get(track), sure(measured.locations[entry])];
    if (!sums || !figures.isCounted(callee) || !figures.hasCount(track, region)) continue;
    add(sums.calls, calls, 1);
    if (callee === state.selected) add(sums.selectedCalls, calls, 1);
  }
  total = zeros();
  for (const layer of /** @type {Layer[]} */ (Object.keys(total)))
    total[layer] = total[layer].map((_, slice) =>
      lanes.reduce((sum, { sums }) => sum + sure(sums[layer][slice]), 0),
    );
}

/** @returns {Layer[]} What is piled up in a lane, from the bottom. */
function layers() {
  return figures.kinds.flatMap((kind) => (kind === "cpu" ? ["cpu", "overhead"] : [kind]));
}

/**
 * By slice, the sum of some layers for each second.
 * @param {Sums} sums
 * @param {Layer[]} layers
 */
function rates(sums, layers) {
  const sum = (/** @type {number} */ slice) =>
    layers.reduce((sum, layer) => sum + sure(sums[layer][slice]), 0);
  return slices.map(([start, end], slice) => sum(slice) / (end - start || 1));
}

/**
 * The highest rate in any of these lanes. One sample can tower in a short slice.
 * @param {Lane[]} lanes
 * @param {Layer[]} layers
 */
function peak(lanes, layers) {
  const isFull = (/** @type {number} */ _, /** @type {number} */ slice) =>
    sure(slices[slice])[1] - sure(slices[slice])[0] >= LONGEST / 2;
  return Math.max(...lanes.map(({ sums }) => Math.max(...rates(sums, layers).filter(isFull))));
}

/**
 * @param {string} kind
 * @param {number[]} rates
 * @param {number} top The rate that fills the lane.
 */
function steps(kind, rates, top) {
  const corners = PLACES.map(([left, right], slice) => {
    const y = 100 - 100 * Math.min(1, words.share(sure(rates[slice]), top));
    return `H${left.toFixed(3)}V${y.toFixed(2)}H${right.toFixed(3)}`;
  });
  return svg("path", { class: kind, d: `M0 100${corners.join("")}V100` });
}

/** @param {Lane} lane */
function label({ role, tracks }) {
  const threads = tracks.reduce((sum, track) => sum + sure(measured.tracks[track]).threads, 0);
  const toggle = { type: "button", class: "toggle", click: () => go({ lanes: !state.lanes }) };
  if (role === "total") {
    const text = html("b", {}, [`All ${words.quantity(threads, "thread")}`]);
    if (!state.lanes) return html("span", {}, [text]);
    return html("button", { ...toggle, title: "Show fewer lanes" }, ["▾ ", text]);
  }
  if (role === "rest") {
    const text = words.quantity(threads, "other thread");
    if (state.lanes) return html("span", {}, [text]);
    return html("button", { ...toggle, title: "Give each a lane" }, [`▸ ${text}`]);
  }
  const track = sure(measured.tracks[sure(tracks[0])]);
  const text = [html("b", {}, [track.name]), html("small", {}, [` ${track.detail}`])];
  const title = `${track.name}, ${track.detail}`;
  const canBeChosen = sure(measured.scopes[track.scope]).tracks.length === 1;
  if (!canBeChosen || track.scope === state.scope) return html("span", { title }, text);
  const click = () => choosePart({ scope: track.scope });
  return html("button", { type: "button", title: `Only ${title}`, click }, text);
}

/**
 * @param {Sums} sums
 * @param {Lane[]} peers The lanes whose peaks fill its height.
 */
function picture(sums, peers) {
  const piled = layers();
  const [top, mostCalls] = [peak(peers, piled), peak(peers, ["calls"])];
  // Over the kinds of waiting, the selection would hide them, so there it gets a band of its own.
  const [above, below] = !figures.kinds.includes("blocked")
    ? ["", ""]
    : ["scale(1 0.68)", "translate(0 72) scale(1 0.28)"];
  const pile = piled.map((layer, at) => steps(layer, rates(sums, piled.slice(0, at + 1)), top));
  const calls = mostCalls.toLocaleString("en-US", { notation: "compact" });
  const scale = `Its height is ${words.percent(top, 1)} of a thread's time, and ${calls} calls a second.`;
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, [
    svg("title", {}, [scale]),
    svg("g", { transform: above || false }, pile.reverse()),
    svg("g", { transform: below || false }, [
      steps("selected", rates(sums, ["selected"]), top),
      steps("own", rates(sums, ["own"]), top),
    ]),
    sums.calls.some(Boolean) &&
      svg("g", { transform: above || false }, [
        steps("calls", rates(sums, ["calls"]), 1.08 * mostCalls),
      ]),
  ]);
}

export function drawLanes() {
  const lanes = divide();
  addUp(lanes);
  if (lanes.length > 1) lanes.unshift({ role: "total", tracks: figures.scope.tracks, sums: total });
  // Single threads are drawn to one scale. A sum of many would flatten them, so it has its own.
  const singles = lanes.filter(({ role }) => role === "single");
  const peersOf = (/** @type {Lane} */ lane) =>
    lane.role === "single" ? singles : [lane, ...singles];
  const hadFocus = document.activeElement?.matches("#threads .toggle");
  fill(byId("threads"), lanes.map(label));
  fill(
    byId("lanes"),
    lanes.map((lane) => picture(lane.sums, peersOf(lane))),
  );
  const height = Math.max(LOWEST, Math.min(HIGHEST, Math.floor(ROOM / lanes.length)));
  byId("strip").style.setProperty("--lane", `${height}px`);
  const toggle = document.querySelector("#threads .toggle");
  if (hadFocus && toggle instanceof HTMLElement) toggle.focus();
  fill(byId("legend"), legend(null));
}

/**
 * The name and the colour of each layer.
 * @param {[first: number, last: number] | null} span With one, each has its figure in those slices.
 */
export function legend(span) {
  const [first, last] = span ?? [0, 0];
  const sum = (/** @type {Layer} */ layer) =>
    total[layer].slice(first, last + 1).reduce((sum, amount) => sum + amount, 0);
  /** @type {(layer: Layer, name: import("#dom").Child, figure: string) => HTMLElement} */
  const key = (layer, name, figure) =>
    html("span", { class: `key ${layer}` }, [name, span && html("b", {}, [figure])]);
  const time = (/** @type {Layer} */ layer) =>
    measured.stacks.length > 0 ? `${words.seconds(sum(layer))} s` : "–";
  const hasCalls = figures.calls !== null;
  const isCounted = hasCalls && state.selected >= 0 && figures.isCounted(state.selected);
  const calls = isCounted ? `, ${words.quantity(sum("selectedCalls"), "call")}` : "";
  const piled = layers().filter((layer) => layer !== "overhead" || total.overhead.some(Boolean));
  return [
    ...piled.map((layer) => key(layer, NAMES[/** @type {"cpu"} */ (layer)], time(layer))),
    hasCalls && key("calls", "calls", words.grouped(sum("calls"))),
    state.selected >= 0 && key("selected", words.named(state.selected), time("selected") + calls),
    state.selected >= 0 && key("own", "self", time("own")),
  ];
}
