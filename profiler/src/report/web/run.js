// The facts of the run: the tiles that lead the page, and the view that has them all.

import { about, place, profile } from "#data";
import { byId, fill, html } from "#dom";
import { go, scope, toFunction, toLine } from "#state";
import * as words from "#words";

/**
 * @param {string} title
 * @param {string} value
 * @param {string} remark
 * @param {Partial<import("#state").State>} target Where a click leads.
 */
function tile(title, value, remark, target) {
  const attributes = { type: "button", class: "card", title: `${value}\n${remark}` };
  return html("button", { ...attributes, click: () => go(target) }, [
    html("span", {}, [title]),
    html("b", {}, [value]),
    html("span", {}, [remark]),
  ]);
}

function findings() {
  const [top, line] = [scope.figures.functions[0], scope.hotLines[0]];
  if (!top || top[1] === 0) return [];
  const caller = scope.callers(top[0]).find(([from, to]) => from !== to);
  const from = caller ? `, called by ${about(caller[0]).short}` : "";
  const where = line && `${words.percent(line.seconds)}, in ${about(line.holder).short}`;
  return [
    tile(
      "Hottest function",
      words.unscoped(about(top[0]).short, 20),
      words.percent(top[1]) + from,
      toFunction(top[0]),
    ),
    line && tile("Hottest line", place(line), `${where}`, { ...toLine(line), list: "lines" }),
  ];
}

export function drawTiles() {
  const { cpu, overhead, unsampled, samples, calls, isExact, missesCalls, warnings } =
    scope.summary;
  const inexact = missesCalls ? "some were NOT counted" : "as a gmon file has them";
  const quality = calls === null ? "not counted" : isExact ? "exact" : inexact;
  const isPartial = scope.summary.isEstimated;
  const counting = isPartial
    ? "as far as it is known"
    : `${words.percent(overhead)} spent counting`;
  const missed = isPartial
    ? "some without stacks"
    : `${words.percent(unsampled)} of the time unsampled`;
  const toRun = { view: "run" };
  fill(byId("tiles"), [
    tile("CPU time", `${words.seconds(cpu)} s`, counting, toRun),
    tile("Calls", words.grouped(calls), quality, toRun),
    tile("Samples", words.grouped(samples), missed, toRun),
    ...findings(),
  ]);
  fill(
    byId("warnings"),
    warnings.map((warning) => html("li", {}, [warning])),
  );
}

/**
 * @param {string} title
 * @param {string[]} headings The last column is text, and the others are figures.
 * @param {string[][]} rows
 * @param {number} more How many rows the page does not have.
 */
function table(title, headings, rows, more) {
  const row = (/** @type {"th" | "td"} */ tag, /** @type {string[]} */ cells) =>
    html(
      "tr",
      {},
      cells.map((cell) => html(tag, {}, [cell])),
    );
  return html("section", {}, [
    html("h2", {}, [title]),
    html("table", {}, [row("th", headings), ...rows.map((cells) => row("td", cells))]),
    more > 0 && html("p", {}, [`${words.grouped(more)} more are in arcprof report --format json.`]),
  ]);
}

export function drawRun() {
  const { facts, hidden, threads, moreThreads } = scope.summary;
  const filtered = hidden > 0 ? [["Filtered out", words.secondsAndPercent(hidden)]] : [];
  const terms = [...facts, ...filtered].flatMap(([term, text]) => [
    html("dt", {}, [term]),
    html("dd", {}, [text]),
  ]);
  const threadRows = threads.map(({ name, process, pid, tid, cpu, calls }) => {
    if (tid === 0)
      return ["", "", words.grouped(calls), `${pid}`, "", "[calls not split by thread]"];
    const figures = [words.percent(cpu), words.seconds(cpu), words.grouped(calls)];
    return [...figures, `${pid}`, `${tid}`, name === process ? name : `${name} (${process})`];
  });
  const runRows = profile.runs.map(({ command, host, started, wall, status }) => {
    const date = started > 0 ? new Date(started).toISOString().slice(0, 19).replace("T", " ") : "–";
    return [date, wall > 0 ? words.seconds(wall) : "–", `${status ?? "–"}`, host, command];
  });
  const moduleRows = profile.modules.map((it) => [
    it.own ? "yes" : "no",
    it.build.slice(0, 16),
    it.path,
  ]);
  fill(byId("run"), [
    html("dl", {}, terms),
    table("Threads", ["CPU", "CPU s", "Calls", "pid", "tid", "Name"], threadRows, moreThreads),
    table(
      "Runs",
      ["Started (UTC)", "Wall s", "Status", "Host", "Command"],
      runRows,
      profile.moreRuns,
    ),
    table("Modules", ["-pg", "Build-id", "Path"], moduleRows, 0),
  ]);
  return { tools: [], hint: "What was measured, and how far to trust it." };
}
