// The strip of each thread's time and calls, in which the reader chooses a window.

import { across, clock, pauses, ticks } from "#clock";
import { each, measured, profile } from "#data";
import { byId, fill, html, onKey, sure, svg } from "#dom";
import { adjust, chooseScope, FIGURES, figures, go, state, toWindow, watch } from "#state";
import * as words from "#words";

/**
 * @typedef {"cpu" | "overhead" | "blocked" | "preempted" | "selected" | "own" | "calls" | "selectedCalls"} Layer
 * @typedef {Record<Layer, Float64Array>} Sums By slice: seconds, or calls.
 * @typedef {{ tracks: number[], sums: Sums }} Lane
 */

/** Threads past these share the last lane. */
const LANES = 32;
/** The least height of a lane, in pixels. */
const LOWEST = 16;
/** How near to an edge of the window a drag must start to move that edge, in pixels. */
const GRIP = 5;
/** If the views take longer than this to follow a drag, in milliseconds, they wait for its end. */
const QUICK = 150;

const { slices } = profile;
/** The left and the right of each slice, in percent. */
const PLACES = slices.map(([start, end]) => /** @type {const} */ ([across(start), across(end)]));
const LONGEST = Math.max(...slices.map(([start, end]) => end - start));
const plot = byId("plot");
/** @type {Lane[]} */
let lanes = [];
/** The end of the window that stays while the keyboard moves the other. */
let anchor = 0;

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

/** The chosen threads, the costliest first. */
function sumLanes() {
  const { tracks } = figures.scope;
  const groups = tracks.slice(0, LANES - 1).map((track) => [track]);
  if (tracks.length >= LANES) groups.push(tracks.slice(LANES - 1));
  lanes = groups.map((tracks) => ({ tracks, sums: zeros() }));
  const sumsOf = new Map(lanes.flatMap(({ tracks, sums }) => tracks.map((it) => [it, sums])));
  /** @type {(sums: Float64Array, series: import("#data").Series, scale: number) => void} */
  const add = (sums, series, scale) =>
    each(series, (slice, amount) => {
      sums[slice] = sure(sums[slice]) + amount * scale;
    });
  const passes = figures.tree.below((id) => id === state.selected);
  for (const [stack, [track, , kind, , nanoseconds]] of measured.stacks.entries()) {
    const [sums, { index, id }] = [sumsOf.get(track), sure(figures.tree.leaves[stack])];
    if (!sums) continue;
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
  for (const [track, , entry, calls] of measured.arcs) {
    const [sums, [callee]] = [sumsOf.get(track), sure(measured.locations[entry])];
    if (!sums || !figures.isCounted(callee)) continue;
    add(sums.calls, calls, 1);
    if (callee === state.selected) add(sums.selectedCalls, calls, 1);
  }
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

/** @param {Layer[]} layers The highest rate in any lane. One sample can tower in a short slice. */
function peak(layers) {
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
function label({ tracks }) {
  const [track, ...others] = tracks.map((it) => sure(measured.tracks[it]));
  if (!track || others.length > 0) {
    const count = tracks.reduce((sum, it) => sum + sure(measured.tracks[it]).threads, 0);
    return html("span", {}, [words.quantity(count, "other thread")]);
  }
  const text = [html("b", {}, [track.name]), html("small", {}, [` ${track.detail}`])];
  const title = `${track.name}, ${track.detail}`;
  const canBeChosen = sure(measured.scopes[track.scope]).tracks.length === 1;
  if (!canBeChosen || track.scope === state.scope) return html("span", { title }, text);
  const click = () => chooseScope(track.scope);
  return html("button", { type: "button", title: `Only ${title}`, click }, text);
}

/** In pixels. The threads that hardly ran leave the room to the others. */
function laneHeights() {
  const times = lanes.map(({ sums }) => sums.cpu.reduce((sum, seconds) => sum + seconds, 0));
  const isBusy = times.map((time) => time >= 0.02 * Math.max(...times));
  const height = Math.floor((lanes.length > 2 ? 40 : 48) / isBusy.filter(Boolean).length);
  return isBusy.map((it) => Math.max(LOWEST, it ? height : 0));
}

function drawLanes() {
  sumLanes();
  const piled = layers();
  const [top, mostCalls] = [peak(piled), peak(["calls"])];
  // Over the kinds of waiting, the selection would hide them, so there it gets a band of its own.
  const [above, below] =
    figures.metric === "cpu" ? ["", ""] : ["scale(1 0.68)", "translate(0 72) scale(1 0.28)"];
  const picture = (/** @type {Lane} */ { sums }) =>
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, [
      svg(
        "g",
        { transform: above || false },
        piled.map((it, at) => steps(it, rates(sums, piled.slice(0, at + 1)), top)).reverse(),
      ),
      svg("g", { transform: below || false }, [
        steps("selected", rates(sums, ["selected"]), top),
        steps("own", rates(sums, ["own"]), top),
      ]),
      sums.calls.some(Boolean) &&
        svg("g", { transform: above || false }, [
          steps("calls", rates(sums, ["calls"]), 1.08 * mostCalls),
        ]),
    ]);
  const heights = laneHeights();
  for (const [id, draw] of /** @type {const} */ ([
    ["threads", label],
    ["lanes", picture],
  ])) {
    const drawn = lanes.map((lane) => draw(lane));
    for (const [at, { style }] of drawn.entries()) style.setProperty("--lane", `${heights[at]}px`);
    fill(byId(id), drawn);
  }
  const most = mostCalls.toLocaleString("en-US", { notation: "compact" });
  const scale = `A lane's height is ${words.percent(top, 1)} of a thread's time, and ${most} calls a second.`;
  byId("legend").title = scale;
  drawLegend();
}

/** @param {number} [slice] With one, the legend has its figures. */
function drawLegend(slice) {
  const sum = (/** @type {Layer} */ layer) =>
    lanes.reduce((sum, { sums }) => sum + (sums[layer][slice ?? 0] ?? 0), 0);
  const hasCalls = figures.calls !== null;
  /** @type {(layer: Layer, name: import("#dom").Child, figure: string) => HTMLElement} */
  const key = (layer, name, figure) =>
    html("span", { class: `key ${layer}` }, [name, slice !== undefined && html("b", {}, [figure])]);
  const time = (/** @type {Layer} */ layer) =>
    measured.stacks.length > 0 ? `${words.seconds(sum(layer))} s` : "–";
  const names = { cpu: "CPU", overhead: "counting", blocked: "blocked", preempted: "preempted" };
  const shown = Object.entries(names).filter(([it]) => layers().some((layer) => layer === it));
  const counted = hasCalls && state.selected >= 0 && figures.isCounted(state.selected);
  const calls = counted ? `, ${words.quantity(sum("selectedCalls"), "call")}` : "";
  fill(byId("legend"), [
    slice !== undefined && html("b", {}, [words.stretch([slice, slice])]),
    ...shown.map(([it, name]) => {
      const layer = /** @type {Layer} */ (it);
      const isThere = layer !== "overhead" || lanes.some(({ sums }) => sums.overhead.some(Boolean));
      return isThere && key(layer, name, time(layer));
    }),
    hasCalls && key("calls", "calls", words.grouped(sum("calls"))),
    state.selected >= 0 && key("selected", words.named(state.selected), time("selected") + calls),
    state.selected >= 0 && key("own", "self", time("own")),
  ]);
}

/** @param {[number, number] | null} window */
function drawWindow(window) {
  /** @type {(id: string, span: number[] | null | undefined) => void} */
  const cover = (id, span) => {
    const [left = 0, right = 0] = (span ?? []).map(across);
    byId(id).hidden = !span;
    Object.assign(byId(id).style, { left: `${left}%`, width: `${right - left}%` });
  };
  const call = measured.slowCalls[state.call];
  cover("window", window && [sure(slices[window[0]])[0], sure(slices[window[1]])[1]]);
  cover("call", call && [call.start, call.start + call.seconds]);
  plot.ariaValueNow = String(window?.[0] ?? 0);
  plot.ariaValueText = window ? words.stretch(window) : "The whole recording";
}

function drawAxis() {
  const marks = ticks(plot.clientWidth / 100).map((time) =>
    html("span", { style: `left: ${across(time)}%` }, [clock(time, "edge")]),
  );
  fill(byId("axis"), marks);
  byId("axis").style.width = `${plot.clientWidth}px`;
}

/** @param {number} x A place on the screen. */
function sliceAt(x) {
  const { left, width } = plot.getBoundingClientRect();
  return Math.max(
    0,
    PLACES.findLastIndex(([start]) => start <= (100 * (x - left)) / width),
  );
}

/** @param {number} slice The window from the anchor to it. @returns {[number, number]} */
function reaching(slice) {
  return [Math.min(anchor, slice), Math.max(anchor, slice)];
}

/** @param {PointerEvent} down */
function drag(down) {
  if (down.button !== 0) return;
  const [edges, window] = [byId("window").getBoundingClientRect(), figures.window];
  const isNear = (/** @type {number} */ edge) => Math.abs(down.clientX - edge) <= GRIP;
  anchor = sliceAt(down.clientX);
  if (window && edges.width > 3 * GRIP)
    anchor = isNear(edges.left) ? window[1] : isNear(edges.right) ? window[0] : anchor;
  // The whole drag is one step for the back button.
  let [change, isQuick] = [go, true];
  const follow = (/** @type {PointerEvent} */ event) => {
    const [window, began] = [reaching(sliceAt(event.clientX)), performance.now()];
    if (!isQuick && event.type === "pointermove") return drawWindow(window);
    if (`${window}` === `${figures.window}`) return drawWindow(window);
    change(toWindow(window));
    [change, isQuick] = [adjust, performance.now() - began < QUICK];
  };
  plot.setPointerCapture(down.pointerId);
  plot.onpointermove = plot.onpointerup = follow;
  plot.onlostpointercapture = () => {
    plot.onpointermove = plot.onpointerup = null;
    drawWindow(figures.window);
  };
}

/** @param {KeyboardEvent} event */
function move(event) {
  const last = slices.length - 1;
  const by = (/** @type {number} */ step) => () => {
    if (!figures.window) {
      anchor = step === Infinity || step === -1 ? last : 0;
      return go(toWindow([anchor, anchor]));
    }
    const [from, to] = figures.window;
    if (anchor !== from && anchor !== to) anchor = from;
    const end = Math.max(0, Math.min(last, (anchor === from ? to : from) + step));
    if (event.shiftKey) return adjust(toWindow(reaching(end)));
    const shift = Math.max(-from, Math.min(last - to, step));
    anchor += shift;
    adjust(toWindow([from + shift, to + shift]));
  };
  onKey(event, {
    ArrowLeft: by(-1),
    ArrowRight: by(1),
    PageUp: by(-10),
    PageDown: by(10),
    Home: by(-Infinity),
    End: by(Infinity),
    Escape: () => go(toWindow(null)),
  });
}

export function startTimeline() {
  const has = slices.length > 0;
  [byId("strip").hidden, byId("axis").hidden, byId("timeless").hidden] = [!has, !has, has];
  if (!has) return;
  for (const [left, right] of pauses()) {
    const style = `left: ${left}%; width: ${right - left}%`;
    byId("lanes").after(html("div", { class: "pause", title: "Nothing was recorded here", style }));
  }
  plot.ariaValueMax = String(slices.length - 1);
  watch(["scope", "metric", "focus", "hide", "mine", "selected"], drawLanes);
  watch([...FIGURES, "call"], () => drawWindow(figures.window));
  new ResizeObserver(drawAxis).observe(plot);
  plot.addEventListener("pointerdown", drag);
  plot.addEventListener("pointermove", (event) => drawLegend(sliceAt(event.clientX)));
  plot.addEventListener("pointerleave", () => drawLegend());
  plot.addEventListener("keydown", move);
}
