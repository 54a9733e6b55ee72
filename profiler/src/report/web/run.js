// The view that has all the facts of the run.

import { sumOfBlocks } from "#amounts";
import { measured, profile } from "#data";
import { button, byId, fill, html, notice, sure } from "#dom";
import { choosePart, figures, state } from "#state";
import * as words from "#words";

/**
 * @param {string} title
 * @param {string[]} headings The last column is text, and the others are figures.
 * @param {import("#dom").Child[][]} rows
 * @param {number} more How many rows the page does not have.
 */
function table(title, headings, rows, more) {
  const row = (/** @type {"th" | "td"} */ tag, /** @type {import("#dom").Child[]} */ cells) =>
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

/** @param {(track: number, region: number) => boolean} isWanted */
function countsOf(isWanted) {
  let calls = 0;
  for (const [track, , , series, region] of measured.arcs)
    if (isWanted(track, region)) calls += figures.sum(series);
  const amounts = figures.amounts.map(({ index }) =>
    measured.amounts
      .filter(({ track, region, measure }) => measure === index && isWanted(track, region))
      .reduce((sum, { blocks }) => sum + sumOfBlocks(blocks), 0),
  );
  return { calls, amounts };
}

function measureHeadings() {
  return figures.amounts.map(({ measure }) => words.capitalized(measure.noun));
}

/** All that was counted under each region, in the chosen threads and window. */
function regionTable() {
  const rows = profile.regions.map(({ name, members }, index) => {
    const inside = new Set(members);
    const { calls, amounts } = countsOf(
      (track, region) => inside.has(region) && figures.tracks.has(track),
    );
    const attributes = { class: "link", title: "Show only this region" };
    return [
      ...amounts.map(words.grouped),
      words.grouped(figures.calls === null ? null : calls),
      button(name, () => choosePart({ region: index }), attributes),
    ];
  });
  const title = figures.window ? `Regions, from ${words.stretch(figures.window)}` : "Regions";
  return table(title, [...measureHeadings(), "Calls", "Name"], rows, profile.moreRegions);
}

/** Each thread's figures in the window. */
function threadTable() {
  const waits = new Map(figures.scope.tracks.map((track) => [track, { blocked: 0, preempted: 0 }]));
  for (const [track, , kind, , nanoseconds] of measured.stacks) {
    const sums = waits.get(track);
    if (sums && (kind === "blocked" || kind === "preempted"))
      sums[kind] += figures.sum(nanoseconds) / 1e9;
  }
  const cpuOf = (/** @type {number} */ track) => figures.sum(sure(measured.cpu[track])) / 1e9;
  const others = state.scope === 0 ? figures.sum(measured.otherCpu) / 1e9 : 0;
  const whole = figures.scope.tracks.reduce((sum, track) => sum + cpuOf(track), others);
  const rows = [...waits].map(([track, { blocked, preempted }]) => {
    const { name, detail, hasCalls, scope } = sure(measured.tracks[track]);
    const { coverages } = sure(measured.scopes[scope]);
    const [seconds, { calls, amounts }] = [cpuOf(track), countsOf((other) => other === track)];
    const cells = [
      words.percent(seconds, whole),
      ...[seconds, ...(profile.hasWaits ? [blocked, preempted] : [])].map(words.seconds),
      ...figures.amounts.map(({ index }, at) =>
        words.grouped(amounts[at] || (coverages[index] ? 0 : null)),
      ),
      words.grouped(hasCalls ? calls : null),
      `${name}, ${detail}`,
    ];
    // Without a sampler, nothing reports the time of a thread that has ended.
    if (seconds === 0 && !profile.hasSampler) cells.fill("–", 0, 2);
    return { seconds, cells };
  });
  const waiting = profile.hasWaits ? ["Blocked s", "Preempted s"] : [];
  return table(
    figures.window ? `Threads, from ${words.stretch(figures.window)}` : "Threads",
    ["CPU", "CPU s", ...waiting, ...measureHeadings(), "Calls", "Name"],
    rows.sort((a, b) => b.seconds - a.seconds).map(({ cells }) => cells),
    0,
  );
}

/** What the reader has left out elsewhere, and these figures still have. */
function included() {
  const parts = [
    figures.focus >= 0 && "outside the focus",
    figures.region && "outside the region",
    figures.hides && "hidden",
  ].filter(Boolean);
  return (
    parts.length > 0 &&
    notice([`The figures of the recording and its threads include what is ${parts.join(" or ")}.`])
  );
}

export function drawRun() {
  const found = figures.measure ? figures.whole : figures.secondsOf(figures.times);
  const unlisted = figures.functions.reduce((rest, row) => rest - row.own, found);
  const filtered = profile.isFiltered
    ? [["Filtered out", words.ownAndPercent(Math.max(0, unlisted))]]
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
  const moduleRows = profile.modules.map(({ own, build, path }) => [
    own ? "yes" : "no",
    build.slice(0, 16),
    path,
  ]);
  const subject =
    state.scope === 0 ? "The whole recording" : `Only ${figures.scope.name}, from start to end`;
  fill(byId("run"), [
    included(),
    profile.regions.length > 0 && regionTable(),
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
