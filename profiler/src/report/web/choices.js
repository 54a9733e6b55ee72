// The controls that decide the figures, and the reminders of what has been chosen.

import { beginning } from "#clock";
import { about, measured, moduleName, profile } from "#data";
import { button, byId, fill, html, once, sure } from "#dom";
import { slicesOf } from "#figures";
import { fit } from "#names";
import { explainStall, isStall } from "#stall";
import {
  chooseScope,
  FIGURES,
  figures,
  go,
  state,
  toBorrowedMetric,
  toFunction,
  toHidden,
  toMetric,
  toWindow,
  watch,
} from "#state";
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
  if (profile.hasWaits) go(toMetric(sure(metrics[(at + 1) % metrics.length]).value));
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
  return html("span", { class: "chip" }, [...text, button("×", once(remove), attributes)]);
}

/**
 * What a reader must know to read the figures as they are now chosen.
 * @returns {import("#dom").Child[]}
 */
function caveat() {
  const call = measured.slowCalls[state.call];
  if (call) {
    const what = `The call began ${beginning(call.start)}, and took ${words.latency(call.seconds)}.`;
    const others = "Other calls are included: the figures are those of the whole slices around it.";
    const waits = profile.hasWaits ? "" : " Record with --waits to see where it waited.";
    return [`${what} ${others}${waits}`];
  }
  const stall = isStall() ? explainStall() : [];
  return [figures.focus >= 0 && "Counts include the calls outside the focus. ", ...stall];
}

/** @param {import("#data").Stretch} stretch A button that shows it. */
function unusual({ start, end, id, rate, rateElsewhere }) {
  const [window, isLull] = [sure(slicesOf(start, end)), rate < rateElsewhere];
  const name = id === null ? "" : fit(about(id).short, 28);
  const [inside, elsewhere] = [rate, rateElsewhere].map((share) => words.percent(share, 1));
  const show = () =>
    go({
      ...toWindow(window),
      ...toFunction(id ?? -1),
      ...(profile.hasWaits && !isLull ? toBorrowedMetric("cpu") : {}),
      zoom: "",
    });
  const label = `${isLull ? "Lull" : "Spike"}${name && ` in ${name}`}: ${words.stretch(window)}`;
  const title = `${name || "The program"} used ${inside} of a CPU here, against ${elsewhere} in the rest.`;
  return button(label, once(show), { class: isLull ? "lull" : "spike", title });
}

function hiddenChips() {
  const functions = [...figures.hiddenFunctions].map((id) =>
    chip(["Hidden ", words.named(id)], toHidden("hide", id, false)),
  );
  const modules = [...figures.hiddenModules].map((module) =>
    chip([`Hidden ${moduleName(module)}`], toHidden("libraries", module, false)),
  );
  const all = [...modules, ...functions];
  return all.length > 2
    ? [chip([`All ${all.length} hidden`], { hide: "", libraries: "" }), ...all]
    : all;
}

function drawChips() {
  fill(byId("chips"), [
    state.scope > 0 && chip([words.scopeName(figures.scope)], { scope: 0, call: -1 }),
    figures.window && chip([words.stretch(figures.window)], toWindow(null)),
    figures.focus >= 0 &&
      chip(["Focus ", words.named(figures.focus)], { focus: -1, call: -1, zoom: "" }),
    ...hiddenChips(),
  ]);
  fill(byId("caveat"), caveat());
  const isWhole = !figures.window && profile.slices.length > 0;
  // They were found in the sum of all threads.
  const stretches = isWhole && state.scope === 0 ? profile.stretches : [];
  fill(byId("unusual"), stretches.map(unusual));
  byId("invitation").hidden = !isWhole || byId("chips").childElementCount > 0;
}

export function startChoices() {
  startMenu();
  byId("metric").hidden = !profile.hasWaits;
  for (const it of metrics) it.onclick = () => go(toMetric(it.value));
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
