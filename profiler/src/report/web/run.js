// The facts of the run: the tiles that lead the page, and the view that has them all.

import { about, measured, place, profile } from "#data";
import { byId, fill, html, notice, sure } from "#dom";
import { fit } from "#names";
import { figures, go, lines, state, toFunction, toLine } from "#state";
import * as words from "#words";

/**
 * @param {string} title
 * @param {string | HTMLElement} value
 * @param {string} remark
 * @param {Partial<import("#state").State>} target Where a click leads.
 */
function tile(title, value, remark, target) {
  const kind = target.view === "run" ? "card" : "card finding";
  const attributes = { type: "button", class: kind, title: `${title}: ${remark}` };
  return html("button", { ...attributes, click: () => go(target) }, [
    html("span", {}, [title]),
    html("b", {}, [value]),
    html("small", {}, [remark]),
  ]);
}

function findings() {
  const [top, line] = [figures.functions[0], lines[0]];
  if (!top || top.own === 0) return [];
  const callers = figures.callers(top.id).filter((arc) => arc.caller !== arc.callee);
  // Without stacks, nobody knows which caller caused the time. The counts are facts.
  if (figures.isEstimated) callers.sort((a, b) => (b.calls ?? 0) - (a.calls ?? 0));
  const brief = (/** @type {number} */ id) => fit(about(id).short, 28);
  const how = figures.isEstimated ? "most calls from" : "from";
  const from = callers[0] ? `, ${how} ${brief(callers[0].caller)}` : "";
  const where = line && `${words.percent(line.seconds)}, in ${brief(line.holder)}`;
  const most = figures.metric === "cpu" ? "Hottest" : "Costliest";
  return [
    tile(
      `${most} function`,
      words.named(top.id),
      words.percent(top.own) + from,
      toFunction(top.id),
    ),
    line && tile(`${most} line`, place(line), `${where}`, { ...toLine(line), list: "lines" }),
  ];
}

/** The time that shares are of, with what else there was beside it. */
function timeTile() {
  const { metric, times, overhead, whole } = figures;
  const of = (/** @type {number} */ time, /** @type {string} */ kind) =>
    `${words.percent(time)} ${kind}`;
  const counting = figures.hasTimes ? `and ${words.seconds(overhead)} s counting` : "not sampled";
  const remarks = {
    cpu: figures.isEstimated ? "as far as it is known" : counting,
    wait: `${of(times.blocked, "blocked")}, ${of(times.preempted, "preempted")}`,
    wall: `${of(times.cpu, "CPU")}, ${of(times.blocked, "blocked")}`,
  };
  const inFocus = `in the focus, ${words.percent(whole, figures.program)} of all`;
  const remark = figures.focus >= 0 ? inFocus : remarks[/** @type {"cpu"} */ (metric)];
  const title = sure(words.METRIC_NAMES[metric]).replace(/^./, (it) => it.toUpperCase());
  return tile(title, `${words.seconds(whole)} s`, remark, { view: "run" });
}

export function drawTiles() {
  const { cpu, unsampled, samples, calls, scope } = figures;
  const inexact = scope.missesCalls ? "some were NOT counted" : "as a gmon file has them";
  const quality = calls === null ? "not counted" : scope.isExact ? "exact" : inexact;
  const shown = figures.hides && calls !== null ? ", of what is shown" : "";
  const missed = figures.isEstimated
    ? "some without stacks"
    : `${words.percent(unsampled, cpu)} of CPU unsampled`;
  fill(byId("tiles"), [
    timeTile(),
    tile("Calls", words.grouped(calls), quality + shown, { view: "run" }),
    tile("Samples", words.grouped(samples), missed, { view: "run" }),
    ...findings(),
  ]);
  fill(
    byId("warnings"),
    scope.warnings.map((warning) => html("li", {}, [warning])),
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

/** Each thread's figures in the window. */
function threadTable() {
  const sums = new Map(
    figures.scope.tracks.map((it) => [it, { calls: 0, blocked: 0, preempted: 0 }]),
  );
  for (const [track, , kind, , nanoseconds] of measured.stacks) {
    const sum = sums.get(track);
    if (sum && (kind === "blocked" || kind === "preempted"))
      sum[kind] += figures.sum(nanoseconds) / 1e9;
  }
  for (const [track, , , calls] of measured.arcs) {
    const sum = sums.get(track);
    if (sum) sum.calls += figures.sum(calls);
  }
  const rows = [...sums].map(([track, { calls, blocked, preempted }]) => {
    const { name, detail, hasCalls } = sure(measured.tracks[track]);
    const seconds = figures.sum(sure(measured.cpu[track])) / 1e9;
    const cells = [
      words.percent(seconds, figures.cpu),
      ...[seconds, ...(profile.hasWaits ? [blocked, preempted] : [])].map(words.seconds),
      words.grouped(hasCalls ? calls : null),
      `${name}, ${detail}`,
    ];
    // Without a sampler, nothing reports the time of a thread that has ended.
    if (seconds === 0 && !profile.hasSampler) cells.fill("–", 0, 2);
    return { seconds, cells };
  });
  const waits = profile.hasWaits ? ["Blocked s", "Preempted s"] : [];
  return table(
    figures.window ? `Threads, from ${words.stretch(figures.window)}` : "Threads",
    ["CPU", "CPU s", ...waits, "Calls", "Name"],
    rows.sort((a, b) => b.seconds - a.seconds).map(({ cells }) => cells),
    0,
  );
}

export function drawRun() {
  const unlisted = figures.functions.reduce(
    (rest, row) => rest - row.own,
    figures.secondsOf(figures.times),
  );
  const filtered = profile.isFiltered
    ? [["Filtered out", words.secondsAndPercent(Math.max(0, unlisted))]]
    : [];
  const terms = [...figures.scope.facts, ...filtered].flatMap(([term, text]) => [
    html("dt", {}, [term]),
    html("dd", {}, [text]),
  ]);
  const runRows = profile.runs.map(({ command, host, started, wall, status, signal }) => {
    const date = started > 0 ? new Date(started).toISOString().slice(0, 19).replace("T", " ") : "–";
    return [
      date,
      wall > 0 ? words.seconds(wall) : "–",
      `${signal ?? status ?? "–"}`,
      host,
      command,
    ];
  });
  const moduleRows = profile.modules.map((it) => [
    it.own ? "yes" : "no",
    it.build.slice(0, 16),
    it.path,
  ]);
  const subject =
    state.scope === 0
      ? "The whole recording"
      : `Only ${words.scopeName(figures.scope)}, from start to end`;
  const isSteered = figures.focus >= 0 || figures.hides;
  fill(byId("run"), [
    isSteered && notice(["These figures include what is outside the focus, and what is hidden."]),
    figures.window && threadTable(),
    html("h2", {}, [subject]),
    html("dl", {}, terms),
    !figures.window && threadTable(),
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
