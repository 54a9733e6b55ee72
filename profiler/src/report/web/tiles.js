// The tiles and the warnings that lead the page.

import { about, place, profile } from "#data";
import { byId, fill, html } from "#dom";
import { fit } from "#names";
import { figures, go, lines, toFunction, toLine } from "#state";
import * as words from "#words";

/**
 * @param {string} title
 * @param {string | HTMLElement} value
 * @param {string} remark
 * @param {Partial<import("#state").State>} target Where a click leads.
 */
function tile(title, value, remark, target = { view: "run" }) {
  const kind = target.view === "run" ? "card" : "card finding";
  const attributes = { type: "button", class: kind, title: `${title}: ${remark}` };
  return html("button", { ...attributes, click: () => go(target) }, [
    html("span", {}, [words.capitalized(title)]),
    html("b", {}, [value]),
    html("small", {}, [remark]),
  ]);
}

function findings() {
  const [top, line] = [figures.functions[0], lines[0]];
  if (!top || top.own === 0) return [];
  const callers = figures.callers(top.id).filter((arc) => arc.caller !== arc.callee);
  // Without stacks, nobody knows which caller caused the cost. The counts are facts.
  if (figures.hasEstimates) callers.sort((a, b) => (b.calls ?? 0) - (a.calls ?? 0));
  const brief = (/** @type {number} */ id) => fit(about(id).short, 28);
  const how = figures.hasEstimates ? "most calls from" : "from";
  const from = callers[0] ? `, ${how} ${brief(callers[0].caller)}` : "";
  const others = line && line.copies > 1 ? ` and ${words.quantity(line.copies - 1, "other")}` : "";
  const where = line && `${words.percent(line.cost)}, in ${brief(line.holder)}${others}`;
  const most = figures.metric === "cpu" ? "Hottest" : "Costliest";
  const share = words.percent(top.own);
  return [
    tile(`${most} function`, words.named(top.id), share + from, toFunction(top.id)),
    line && tile(`${most} line`, place(line), `${where}`, { ...toLine(line), list: "lines" }),
  ];
}

/** What else there was beside the time that is shown. */
function besideTime() {
  const { metric, times, overhead, seconds } = figures;
  const share = (/** @type {keyof typeof times} */ kind) => words.percent(times[kind], seconds);
  if (figures.focus >= 0)
    return `in the focus, ${words.percent(seconds, figures.allSeconds)} of all`;
  if (metric === "wait") return `${share("blocked")} blocked, ${share("preempted")} preempted`;
  if (metric === "wall") return `${share("cpu")} CPU, ${share("blocked")} blocked`;
  if (figures.isEstimated) return "as far as it is known";
  if (figures.samples === 0) return profile.hasSampler ? "with no sample" : "not sampled";
  return figures.region ? "in the region" : `and ${words.seconds(overhead)} s counting`;
}

/** @param {import("#amounts").Amounts} amounts */
function measureTile({ measure, total, isExact }) {
  return tile(measure.noun, words.grouped(total), isExact ? "exact" : "some were NOT counted");
}

function callsTile() {
  const { calls, scope, hides } = figures;
  if (calls === null) return tile("Calls", "–", "not counted");
  const inexact = scope.missesCalls ? "some were NOT counted" : "as a gmon file has them";
  const shown = hides ? ", of what is shown" : "";
  return tile("Calls", words.grouped(calls), (scope.isExact ? "exact" : inexact) + shown);
}

function samplesTile() {
  if (figures.samples === 0) return tile("Samples", "0", "none was taken here");
  const missed = figures.isEstimated
    ? "some without stacks"
    : `${words.percent(figures.unsampled, figures.cpu)} of CPU unsampled`;
  return tile("Samples", words.grouped(figures.samples), missed);
}

/** What the reader of a measure must know. */
function aboutMeasure() {
  const { measure, costs } = figures;
  if (!measure) return [];
  if (!costs) return [`No ${measure.noun} were counted in these threads.`];
  const missed = figures.uncountedSeconds(costs);
  const share = words.percent(missed, figures.times.cpu);
  const uncounted = missed > 0 ? ` ${share} of the samples fell in code that was not counted.` : "";
  return [
    `Figures marked ~ are estimates: ${measure.noun} have no stacks, so callers share them by their calls.${uncounted}`,
  ];
}

export function drawTiles() {
  const { measure, costs, beside, seconds } = figures;
  const name = words.metricName(measure ? "cpu" : figures.metric);
  fill(byId("tiles"), [
    measure && (costs ? measureTile(costs) : tile(measure.noun, "–", "not counted")),
    tile(name, `${words.seconds(seconds)} s`, besideTime()),
    beside && measureTile(beside),
    callsTile(),
    !measure && !beside && samplesTile(),
    ...findings(),
  ]);
  const warnings = [...aboutMeasure(), ...figures.scope.warnings];
  fill(
    byId("warnings"),
    warnings.map((warning) => html("li", {}, [warning])),
  );
}
