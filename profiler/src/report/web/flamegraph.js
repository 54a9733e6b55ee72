// Zooming and searching, in the flame graph that is a file of its own.

import { fit, matcher, SEARCH_HELP } from "#names";

/** Percentages are written with five decimals. */
const ROUNDING = 0.00002;
const WIDE_PERCENT = 10;

const picture = document.documentElement;
const figure = (/** @type {string} */ name) => Number(picture.getAttribute(`data-${name}`));
const [CHARACTER, PADDING, COST] = [figure("character"), figure("padding"), figure("cost")];
const controls = /** @type {Element} */ (document.getElementById("controls"));
const search = /** @type {HTMLInputElement} */ (document.getElementById("search"));
const reset = /** @type {HTMLButtonElement} */ (document.getElementById("reset"));
const found = /** @type {HTMLElement} */ (document.getElementById("found"));

/** Each comes before those that it calls. */
const bars = Array.from(document.querySelectorAll(".bar"), (element) => {
  const read = (/** @type {string} */ name) => Number.parseFloat(element.getAttribute(name) ?? "");
  const name = element.querySelector("title")?.textContent.replace(/: [^:]*$/, "") ?? "";
  return {
    element,
    text: /** @type {SVGTextElement} */ (element.querySelector("text")),
    name,
    label: element.getAttribute("data-label") ?? name,
    left: read("x"),
    right: read("x") + read("width"),
    top: read("y"),
  };
});

/** The zoom and the search are kept in the address, so that links and the back button work. */
function chosen() {
  const given = new URLSearchParams(location.hash.slice(1));
  const zoom = Number(given.get("zoom"));
  return { zoom: bars[zoom] ? zoom : 0, search: given.get("search") ?? "" };
}

let state = chosen();

/**
 * @param {Partial<typeof state>} changes
 * @param {"pushState" | "replaceState"} how
 */
function go(changes, how) {
  state = { ...state, ...changes };
  const entries = Object.entries(state).filter(([, value]) => value);
  history[how](
    null,
    "",
    `#${new URLSearchParams(entries.map(([key, value]) => [key, `${value}`]))}`,
  );
  draw();
}

/** @param {(typeof bars)[number]} zoomed */
function markMatches(zoomed) {
  const isMatch = state.search.trim() ? matcher(state.search) : () => false;
  let [inside, outside, share, covered] = [0, 0, 0, zoomed.left];
  for (const { element, name, label, left, right } of bars) {
    const isFound = !element.classList.contains("frame") && isMatch(name, label);
    element.classList.toggle("found", isFound);
    if (!isFound) continue;
    if (state.zoom > 0 && element.classList.contains("aside")) {
      outside++;
      continue;
    }
    inside++;
    // A match inside another adds no time, and a caller of the zoom has only the zoom's.
    const end = Math.min(right, zoomed.right);
    share += Math.max(0, end - Math.max(left, covered));
    covered = Math.max(covered, end);
  }
  const [mark, unit] = [picture.getAttribute("data-mark"), picture.getAttribute("data-unit")];
  const cost = (COST * share) / 100;
  const amount = unit === "s" ? cost.toFixed(3) : Math.round(cost).toLocaleString("en-US");
  const percent = (100 * share) / (zoomed.right - zoomed.left);
  const whole = state.zoom === 0 ? "graph" : "zoom";
  const sum = `${mark}${amount} ${unit} (${mark}${percent.toFixed(1)}% of this ${whole})`;
  const here = inside > 0 ? `${inside} ${inside === 1 ? "bar" : "bars"}, ${sum}` : "No match";
  const elsewhere = outside > 0 ? `. Outside the zoom: ${outside}` : "";
  const words = inside + outside > 0 ? here + elsewhere : `No match. ${SEARCH_HELP}`;
  found.textContent = state.search.trim() ? words : "";
}

function draw() {
  const zoomed = bars[state.zoom];
  if (!zoomed) return;
  const [scale, pixels] = [100 / (zoomed.right - zoomed.left), picture.clientWidth || innerWidth];
  for (const bar of bars) {
    const left = Math.max(bar.left, zoomed.left);
    const width = Math.max(0, Math.min(bar.right, zoomed.right) - left);
    bar.element.classList.toggle("aside", width < ROUNDING);
    bar.element.classList.toggle("outer", bar.top > zoomed.top);
    bar.element.setAttribute("x", `${(left - zoomed.left) * scale}%`);
    bar.element.setAttribute("width", `${width * scale}%`);
    bar.text.textContent = fit(bar.label, ((width * scale * pixels) / 100 - PADDING) / CHARACTER);
  }
  search.value = state.search;
  reset.disabled = state.zoom === 0;
  markMatches(zoomed);
}

for (const [zoom, bar] of bars.entries())
  bar.element.addEventListener("click", (event) => {
    // After the first click of two, another bar may be under the pointer.
    if (/** @type {MouseEvent} */ (event).detail < 2) go({ zoom }, "pushState");
  });
reset.addEventListener("click", () => go({ zoom: 0 }, "pushState"));
// The back button undoes a whole search as one step.
search.addEventListener("input", () =>
  go({ search: search.value }, state.search ? "replaceState" : "pushState"),
);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    search.blur();
    go(state.search ? { search: "" } : { zoom: 0 }, "pushState");
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("popstate", () => {
  state = chosen();
  draw();
});
addEventListener("resize", draw);
// A deep graph is taller than the window, and the controls stay in sight.
const CONTROLS_TOP = Number(controls.getAttribute("y"));
addEventListener("scroll", () => controls.setAttribute("y", `${Math.max(CONTROLS_TOP, scrollY)}`));
// The fixed width is for viewers that run no script, and the controls are for those that do.
picture.setAttribute("width", "100%");
controls.removeAttribute("display");
draw();
// A thin spike can push every wide bar out of the window. Warnings must be seen first, though.
const wide = bars.filter(({ left, right }) => right - left >= WIDE_PERCENT);
const highest = wide.reduce((least, { top }) => Math.min(least, top), Infinity);
if (!figure("warnings") && highest > innerHeight / 2) scrollTo(0, highest - innerHeight / 4);
