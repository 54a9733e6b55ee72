// The controls that decide the figures, and the reminders of what has been chosen.

import { beginning } from "#clock";
import { measured, profile } from "#data";
import { button, byId, fill, html, sure } from "#dom";
import { chooseScope, FIGURES, figures, go, state, toWindow, watch } from "#state";
import * as words from "#words";

export const menu = /** @type {HTMLSelectElement} */ (byId("scope"));

function startMenu() {
  const { scopes } = measured;
  const options = scopes.map(({ label }, value) => html("option", { value }, [label]));
  for (const label of new Set(scopes.map(({ group }) => group))) {
    const members = options.filter((_, index) => scopes[index]?.group === label);
    menu.append(...(label ? [html("optgroup", { label }, members)] : members));
  }
  if (profile.moreScopes > 0) {
    const more = `${words.grouped(profile.moreScopes)} more: use --process, --thread or --all`;
    menu.append(html("option", { disabled: "" }, [more]));
  }
  menu.hidden = menu.length === 1;
  menu.onchange = () => chooseScope(Number(menu.value));
  watch(["scope"], () => {
    menu.value = String(state.scope);
  });
}

const metrics = [...byId("metric").querySelectorAll("button")];

export function nextMetric() {
  const at = metrics.findIndex(({ value }) => value === state.metric);
  if (profile.hasWaits) go({ metric: sure(metrics[(at + 1) % metrics.length]).value });
}

export function toggleMine() {
  if (!figures.isEstimated) go({ mine: !state.mine });
}

/**
 * @param {import("#dom").Child[]} text
 * @param {Partial<import("#state").State>} undo
 */
function chip(text, undo) {
  const remove = () => {
    go(undo);
    byId(state.view).focus({ preventScroll: true });
  };
  const attributes = { "aria-label": "Undo this choice", title: "Undo this choice" };
  return html("span", { class: "chip" }, [...text, button("×", remove, attributes)]);
}

/** What a reader must know to read the figures as they are now chosen. */
function caveat() {
  const call = measured.slowCalls[state.call];
  if (call) {
    const what = `The call began ${beginning(call.start)}, and took ${words.duration(call.seconds)}.`;
    const waits = profile.hasWaits ? "" : " Record with --waits to see where it waited.";
    return `${what} Other calls in these slices are included.${waits}`;
  }
  if (figures.focus >= 0) return "Counts include the calls outside the focus.";
  return figures.window || byId("strip").hidden ? "" : "Drag across the strip to choose a window.";
}

function drawChips() {
  const hidden = figures.hides ? state.hide.split(".").filter(Boolean) : [];
  const unhide = (/** @type {string} */ id) => ({
    hide: hidden.filter((it) => it !== id).join("."),
  });
  const thread = figures.scope.label.replace(/: [^:]*$/, "");
  fill(byId("chips"), [
    state.scope > 0 && chip([thread], { scope: 0, call: -1 }),
    figures.window && chip([words.stretch(figures.window)], toWindow(null)),
    figures.focus >= 0 &&
      chip(["Focus ", words.named(figures.focus)], { focus: -1, call: -1, zoom: "" }),
    ...(hidden.length > 2
      ? [chip([`${hidden.length} hidden`], { hide: "" })]
      : hidden.map((id) => chip(["Hidden ", words.named(Number(id))], unhide(id)))),
  ]);
  byId("caveat").textContent = byId("caveat").title = caveat();
}

export function startChoices() {
  startMenu();
  byId("metric").hidden = !profile.hasWaits;
  for (const it of metrics) it.onclick = () => go({ metric: it.value });
  const mine = /** @type {HTMLButtonElement} */ (byId("mine"));
  const use = mine.title;
  mine.onclick = toggleMine;
  watch([...FIGURES, "call"], () => {
    for (const it of metrics) it.ariaPressed = String(it.value === state.metric);
    [mine.ariaPressed, mine.disabled] = [String(figures.isMineOnly), figures.isEstimated];
    mine.title = figures.isEstimated ? words.NEEDS_STACKS : use;
    drawChips();
  });
}
