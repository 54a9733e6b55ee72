// Ties the views to the reader's choices, and to the keyboard.

import { profile } from "#data";
import { drawDetail } from "#detail";
import { byId, fill, html, onKey, sure } from "#dom";
import { drawFlame } from "#flame";
import { drawGraph } from "#graph";
import { currentList, startLists } from "#lists";
import { drawRun, drawTiles } from "#run";
import { drawSource } from "#source";
import { adjust, go, scope, state, toFunction, watch } from "#state";
import { grouped } from "#words";

/** @type {Record<string, () => { tools: import("#dom").Child[], hint: string }>} */
const VIEWS = { flame: drawFlame, graph: drawGraph, source: drawSource, run: drawRun };

const search = /** @type {HTMLInputElement} */ (byId("search"));
const menu = /** @type {HTMLSelectElement} */ (byId("scope"));
const keys = /** @type {HTMLDialogElement} */ (byId("keys"));

/** @param {"list" | "view"} key */
function startTabs(key) {
  const tabs = [...byId(`${key}s`).querySelectorAll("button")];
  const panelOf = (/** @type {Element} */ tab) => sure(tab.getAttribute("aria-controls"));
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
    for (const tab of tabs) {
      const isShown = panelOf(tab) === state[key];
      [tab.ariaSelected, tab.tabIndex] = [String(isShown), isShown ? 0 : -1];
      byId(panelOf(tab)).hidden = !isShown;
    }
  });
}

function startMenu() {
  const options = profile.scopes.map(({ label }, value) => html("option", { value }, [label]));
  for (const label of new Set(profile.scopes.map(({ group }) => group))) {
    const members = options.filter((_, index) => profile.scopes[index]?.group === label);
    menu.append(...(label ? [html("optgroup", { label }, members)] : members));
  }
  if (profile.moreScopes > 0) {
    const more = `${grouped(profile.moreScopes)} more: use --process, --thread or --all`;
    menu.append(html("option", { disabled: "" }, [more]));
  }
  menu.disabled = menu.length === 1;
  menu.onchange = () => go({ scope: Number(menu.value), ...toFunction(-1) });
  watch(["scope"], () => {
    menu.value = String(state.scope);
  });
}

function startSearch() {
  const enterList = () => {
    currentList().element.focus();
    currentList().moveTo(0);
  };
  const leave = () => {
    adjust({ search: "" });
    currentList().element.focus();
  };
  search.oninput = () => adjust({ search: search.value });
  search.onkeydown = (event) =>
    onKey(event, { Enter: enterList, ArrowDown: enterList, Escape: leave });
  watch(["search"], () => {
    search.value = state.search;
  });
}

function drawView() {
  const { tools, hint } = sure(VIEWS[state.view])();
  const hadFocus = byId("tools").contains(document.activeElement);
  fill(byId("tools"), tools);
  fill(byId("pointed"), [hint]);
  if (hadFocus) byId(state.view).focus();
}

function switchTheme() {
  const { style } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
}

function expand() {
  byId("expand").ariaPressed = String(document.body.classList.toggle("expanded"));
  drawView();
}

/** @param {KeyboardEvent} event */
function onShortcut(event) {
  if (event.target === search || event.target === menu || keys.open) return;
  const showList = (/** @type {string} */ list) => () => {
    go({ list });
    currentList().element.focus();
  };
  const showView = (/** @type {string} */ view) => () => {
    go({ view });
    byId(view).focus();
  };
  const follow = (/** @type {0 | 1} */ end) => () => {
    const arcs = end ? scope.callees(state.selected) : scope.callers(state.selected);
    const arc = arcs.find(([from, to]) => from !== to);
    if (arc) go(toFunction(arc[end]));
  };
  onKey(event, {
    ...Object.fromEntries(Object.keys(VIEWS).map((view, at) => [at + 1, showView(view)])),
    "/": () => {
      search.focus();
      search.select();
    },
    "?": () => keys.showModal(),
    f: showList("functions"),
    l: showList("lines"),
    c: follow(0),
    e: follow(1),
    t: () => menu.focus(),
    d: switchTheme,
    x: expand,
    Escape: () => adjust({ search: "" }),
  });
}

startTabs("list");
startTabs("view");
startMenu();
startSearch();
watch(["scope"], drawTiles);
watch(["scope", "selected"], drawDetail);
startLists();
watch(["scope", "view", "selected", "file", "line", "search"], drawView);
byId("theme").onclick = switchTheme;
byId("expand").onclick = expand;
byId("help").onclick = () => keys.showModal();
addEventListener("keydown", onShortcut);
