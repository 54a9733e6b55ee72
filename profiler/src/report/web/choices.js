// The controls that decide the figures, and the reminders of what has been chosen.

import { beginning } from "#clock";
import { about, measured, moduleName, profile } from "#data";
import { button, byId, fill, html, once, sure } from "#dom";
import { slicesOf } from "#figures";
import { METRICS, measureOf } from "#metrics";
import { fit } from "#names";
import { explainStall, isStall } from "#stall";
import {
  choosePart,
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
export const regionMenu = /** @type {HTMLSelectElement} */ (byId("region"));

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
  menu.onchange = () => choosePart({ scope: Number(menu.value) });
  watch(["scope"], () => {
    menu.value = String(state.scope);
  });
}

function startRegionMenu() {
  for (const [value, { name }] of profile.regions.entries())
    regionMenu.append(html("option", { value }, [fit(name, 80)]));
  if (profile.moreRegions > 0) {
    const more = `${words.grouped(profile.moreRegions)} more: use --region`;
    regionMenu.append(html("option", { disabled: "" }, [more]));
  }
  regionMenu.hidden = regionMenu.length === 1;
  regionMenu.onchange = () => choosePart({ region: Number(regionMenu.value) });
  watch(["region"], () => {
    regionMenu.value = String(state.region);
  });
}

const TIME_BUTTONS = new Map([
  ["cpu", { label: "CPU", use: "Time on a CPU" }],
  ["wait", { label: "Wait", use: "Time blocked, or waiting for a CPU" }],
  ["wall", { label: "Wall", use: "CPU time and waiting together" }],
]);

/** @param {string} metric */
function metricButton(metric) {
  const noun = words.metricName(metric);
  const ofMeasure = { label: words.capitalized(noun), use: `Counts of ${noun}` };
  const { label, use } = TIME_BUTTONS.get(metric) ?? ofMeasure;
  return button(label, () => go(toMetric(metric)), { value: metric, title: `${use} (m)` });
}

/** A measure would drop the window and the focus, so while there is one the key passes it by. */
export function nextMetric() {
  const isPart = figures.window || figures.focus >= 0;
  const metrics = METRICS.filter((metric) => !isPart || !measureOf(metric));
  const next = sure(metrics[(metrics.indexOf(state.metric) + 1) % metrics.length]);
  if (next !== state.metric) go(toMetric(next));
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

/** Why a measure has left the page, if it has. */
function whyNoMeasure() {
  const chosen = measureOf(state.usualMetric);
  const measure = chosen ?? profile.measures.find(({ isCounted }) => isCounted);
  if (!measure) return "";
  const noun = words.capitalized(measure.noun);
  if (figures.window) return `${noun} are not kept by time, so a window has none. `;
  return chosen ? `${noun} have no stacks, so a focus shows time. ` : "";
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
  const counted = figures.beside ? `calls and ${figures.beside.measure.noun}` : "calls";
  const outside = figures.focus >= 0 && `Counts include the ${counted} outside the focus. `;
  return [whyNoMeasure(), outside, ...stall];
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
    state.scope > 0 && chip([figures.scope.name], { scope: 0, call: -1 }),
    figures.region && chip([`Region ${fit(figures.region.name, 40)}`], { region: -1 }),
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
  startRegionMenu();
  const metrics = METRICS.map(metricButton);
  fill(byId("metric"), metrics);
  byId("metric").hidden = metrics.length === 1;
  const mine = /** @type {HTMLButtonElement} */ (byId("mine"));
  const use = mine.title;
  mine.onclick = toggleMine;
  watch([...FIGURES, "call"], () => {
    for (const button of metrics) button.ariaPressed = String(button.value === state.metric);
    [mine.ariaPressed, mine.disabled] = [String(figures.isMineOnly), figures.isEstimated];
    mine.title = figures.isEstimated ? words.NEEDS_STACKS : use;
    drawChips();
  });
}
