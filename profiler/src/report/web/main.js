// Ties the views to the reader's choices, and to the keyboard.

import { drawAssembly } from "#assembly";
import { menu, nextMetric, regionMenu, startChoices, toggleMine } from "#choices";
import { measured } from "#data";
import { drawDetail, hideLibrary, hideSelected, toggleFocus } from "#detail";
import { byId, fill, onKey, refill, sure } from "#dom";
import { drawFlame, nextMatch, zoomOut } from "#flame";
import { drawGraph } from "#graph";
import { drawLatency } from "#latency";
import { chooseFound, currentList, startLists } from "#lists";
import { drawRun } from "#run";
import { drawSource } from "#source";
import { amend, FIGURES, figures, go, nudge, state, toFunction, watch } from "#state";
import { drawTiles } from "#tiles";
import { startTimeline } from "#timeline";

/** @type {Record<string, () => { tools: import("#dom").Child[], hint: string }>} */
const VIEWS = {
  flame: drawFlame,
  graph: drawGraph,
  source: drawSource,
  assembly: drawAssembly,
  run: drawRun,
};
if (measured.timings.length > 0) VIEWS.latency = drawLatency;

const search = /** @type {HTMLInputElement} */ (byId("search"));
const keys = /** @type {HTMLDialogElement} */ (byId("keys"));

/** @param {"list" | "view"} key */
function startTabs(key) {
  const panelOf = (/** @type {Element} */ tab) => sure(tab.getAttribute("aria-controls"));
  const all = [...byId(`${key}s`).querySelectorAll("button")];
  for (const tab of all) tab.hidden = key === "view" && !VIEWS[panelOf(tab)];
  const tabs = all.filter((tab) => !tab.hidden);
  for (const [index, tab] of tabs.entries()) {
    const move = (/** @type {number} */ step) => () => {
      const next = sure(tabs.at((index + step) % tabs.length));
      next.click();
      next.focus();
    };
    tab.onclick = () => go({ [key]: panelOf(tab) });
    tab.onkeydown = (event) => onKey(event, { ArrowLeft: move(-1), ArrowRight: move(1) });
  }
  watch([key], () => {
    for (const tab of all) {
      const isShown = panelOf(tab) === state[key];
      [tab.ariaSelected, tab.tabIndex] = [String(isShown), isShown ? 0 : -1];
      byId(panelOf(tab)).hidden = !isShown;
    }
  });
}

/** Gives the keyboard to the list, or to the view if that fills the page. */
function leaveHeader() {
  (state.expanded ? byId(state.view) : currentList().element).focus();
}

function startSearch() {
  const enter = () => {
    leaveHeader();
    if (!state.expanded) chooseFound();
  };
  const leave = () => {
    go({ search: "" });
    leaveHeader();
  };
  search.oninput = () => nudge("search", { search: search.value });
  search.onkeydown = (event) => onKey(event, { Enter: enter, ArrowDown: enter, Escape: leave });
  watch(["search"], () => {
    search.value = state.search;
  });
}

let hint = "";

function drawView() {
  const drawn = sure(VIEWS[state.view])();
  refill(byId("tools"), drawn.tools, () => byId(state.view));
  byId("pointed").textContent = byId("pointed").title = hint = drawn.hint;
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  amend({ theme: (state.theme || preferred) === "dark" ? "light" : "dark" });
}

function expand() {
  go({ expanded: !state.expanded });
  if (state.expanded) byId(state.view).focus();
}

/** @param {KeyboardEvent} event */
function onShortcut(event) {
  if (event.target === menu || event.target === regionMenu)
    return onKey(event, { Escape: leaveHeader });
  // Each shortcut is a step of the history, and a browser takes only so many in a second.
  if (event.target === search || keys.open || event.repeat) return;
  const showList = (/** @type {string} */ list) => () => {
    go({ list, expanded: false });
    currentList().element.focus();
  };
  const showView = (/** @type {string} */ view) => () => {
    if (!VIEWS[view]) return;
    go({ view });
    byId(view).focus();
  };
  const follow = (/** @type {"caller" | "callee"} */ end) => () => {
    const arc = figures[`${end}s`](state.selected).find(({ caller, callee }) => caller !== callee);
    if (arc) go(toFunction(arc[end]));
  };
  onKey(event, {
    1: showView("flame"),
    2: showView("graph"),
    3: showView("source"),
    a: showView("assembly"),
    4: showView("run"),
    5: showView("latency"),
    "/": () => {
      search.focus();
      search.select();
    },
    "?": () => keys.showModal(),
    n: () => state.view === "flame" && nextMatch(),
    f: showList("functions"),
    l: showList("lines"),
    c: follow("caller"),
    e: follow("callee"),
    t: () => menu.focus(),
    r: () => regionMenu.focus(),
    w: () => byId("plot").focus({ preventScroll: true }),
    m: nextMetric,
    o: toggleFocus,
    h: hideSelected,
    H: hideLibrary,
    y: toggleMine,
    d: switchTheme,
    x: expand,
    Escape: () => (state.search ? go({ search: "" }) : state.view === "flame" && zoomOut()),
  });
}

watch(["theme", "expanded"], () => {
  document.documentElement.style.colorScheme = state.theme;
  byId("expand").ariaPressed = String(document.body.classList.toggle("expanded", state.expanded));
});
startTabs("list");
startTabs("view");
startSearch();
startTimeline();
startChoices();
watch(FIGURES, drawTiles);
watch([...FIGURES, "selected", "arcs"], drawDetail);
startLists();
watch(
  [...FIGURES, "view", "selected", "file", "line", "search", "zoom", "graph", "scale", "expanded"],
  drawView,
);
byId("theme").onclick = switchTheme;
byId("expand").onclick = expand;
byId("help").onclick = () => keys.showModal();
for (const view of Object.keys(VIEWS))
  byId(view).onpointerleave = () => fill(byId("pointed"), [hint]);
addEventListener("keydown", onShortcut);
// Only the pictures depend on their room. The others would lose their place for nothing.
addEventListener("resize", () => ["flame", "graph"].includes(state.view) && drawView());
document.body.ariaBusy = "false";
