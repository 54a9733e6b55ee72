// The strip of time, in which the reader chooses a window.

import { across, clock, PLACES, pauses, ticks } from "#clock";
import { measured, profile } from "#data";
import { byId, fill, html, onKey, sure } from "#dom";
import { drawLanes, legend } from "#lanes";
import { amend, FIGURES, figures, go, nudge, state, toWindow, watch } from "#state";
import * as words from "#words";

/** How near to an edge of the window a drag must start to move that edge, in pixels. */
const GRIP = 5;
/** If the views take longer than this to follow a drag, in milliseconds, they wait for its end. */
const QUICK = 150;

const { slices } = profile;
const plot = byId("plot");
/** The end of the window that stays while the keyboard moves the other. */
let anchor = 0;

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

/** @param {[first: number, last: number] | null} span The slices whose figures to show, if any. */
function drawReadout(span) {
  const readout = byId("readout");
  readout.hidden = !span;
  if (!span) return;
  fill(readout, [html("b", {}, [words.stretch(span)]), ...legend(span)]);
  const [card, { left, width }] = [
    byId("timeline").getBoundingClientRect(),
    plot.getBoundingClientRect(),
  ];
  const middle = left + (width * (sure(PLACES[span[0]])[0] + sure(PLACES[span[1]])[1])) / 200;
  const start = middle - card.left - readout.offsetWidth / 2;
  readout.style.left = `${Math.max(0, Math.min(start, card.width - readout.offsetWidth))}px`;
}

function drawAxis() {
  const marks = ticks(plot.clientWidth / 100).map((time) =>
    html("span", { style: `left: ${across(time)}%` }, [clock(time, "edge")]),
  );
  const stretches = (state.scope === 0 ? profile.stretches : []).map((stretch) => {
    const [left, right] = [across(stretch.start), across(stretch.end)];
    const kind = stretch.rate < stretch.rateElsewhere ? "lull" : "spike";
    return html("i", { class: kind, style: `left: ${left}%; width: ${right - left}%` });
  });
  fill(byId("axis"), [...marks, ...stretches]);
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
  let [hasBegun, isQuick] = [false, true];
  const follow = (/** @type {PointerEvent} */ event) => {
    const [window, began] = [reaching(sliceAt(event.clientX)), performance.now()];
    if (!isQuick && event.type === "pointermove") return drawWindow(window);
    if (`${window}` === `${figures.window}`) return drawWindow(window);
    (hasBegun ? amend : go)(toWindow(window));
    [hasBegun, isQuick] = [true, performance.now() - began < QUICK];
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
      return nudge("window", toWindow([anchor, anchor]));
    }
    const [from, to] = figures.window;
    if (anchor !== from && anchor !== to) anchor = from;
    const end = Math.max(0, Math.min(last, (anchor === from ? to : from) + step));
    if (event.shiftKey) return nudge("window", toWindow(reaching(end)));
    const shift = Math.max(-from, Math.min(last - to, step));
    anchor += shift;
    nudge("window", toWindow([from + shift, to + shift]));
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
  const timeless = FIGURES.filter((key) => key !== "from" && key !== "to");
  watch([...timeless, "selected", "lanes"], drawLanes);
  watch(["scope"], drawAxis);
  watch([...FIGURES, "call"], () => drawWindow(figures.window));
  new ResizeObserver(drawAxis).observe(plot);
  plot.addEventListener("pointerdown", drag);
  plot.addEventListener("pointermove", (event) => {
    const slice = sliceAt(event.clientX);
    drawReadout(event.buttons ? reaching(slice) : [slice, slice]);
  });
  for (const ending of ["pointerup", "pointerleave", "blur"])
    plot.addEventListener(ending, () => drawReadout(null));
  plot.addEventListener("keydown", move);
  plot.addEventListener("keydown", () => plot.matches(":focus") && drawReadout(figures.window));
  // The Tab key has come by way of every thread's name, and has scrolled to the last.
  plot.addEventListener("keyup", ({ key }) => key === "Tab" && byId("strip").scrollTo(0, 0));
}
