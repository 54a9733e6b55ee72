// The selected function's source, with the cost and the calls of each line.

import { about, place, profile, textOf } from "#data";
import { blank, button, byId, fill, html, redraw, reveal, sure } from "#dom";
import { linesOf } from "#lines";
import { figures, go, state, toLine } from "#state";
import * as words from "#words";

/** @typedef {import("#lines").LineSums} LineSums */

/** The most measured lines of one function, and the most callees that are listed under one. */
const [LINES, SITES] = [2000, 100];

const panel = byId("source");

/**
 * @typedef {Partial<Record<"own" | "total" | "amount" | "ran" | "calls" | "number", string>>} Cells
 */

/** The columns that the selected function has figures for, each with its heading. */
function columns() {
  const counted = figures.amounts.filter((amounts) => amounts.covers(state.selected));
  const beside = counted.find((amounts) => amounts === figures.beside);
  /** @type {Cells} */
  const headings = { own: words.heading("Self"), total: words.heading("Total") };
  if (beside) headings.amount = words.capitalized(beside.measure.noun);
  if (counted.some(({ measure }) => measure.name === "instructions")) headings.ran = "Ran";
  return { ...headings, calls: "Calls", number: "Line" };
}

/** @type {Cells} Those of the table that is being drawn. */
let headings = {};

/**
 * @param {import("#dom").Attributes} attributes
 * @param {Cells} cells
 * @param {import("#dom").Child[]} text
 */
function row(attributes, cells, text) {
  const keys = /** @type {(keyof Cells)[]} */ (Object.keys(headings));
  const drawn = keys.map((key) => html("td", { class: key }, [cells[key]]));
  return html("tr", attributes, [...drawn, html("td", { class: "code" }, text)]);
}

/**
 * @param {number} figure
 * @param {(figure: number) => string} format
 */
function unlessZero(figure, format) {
  return figure > 0 ? format(figure) : "";
}

/**
 * @param {LineSums} line
 * @returns {Cells}
 */
function cellsOf({ own, total, amount, executions }) {
  return {
    own: unlessZero(own, words.own),
    total: unlessZero(total.cost, words.total),
    amount: unlessZero(amount, words.grouped),
    ran: unlessZero(executions, words.grouped),
  };
}

/** @param {LineSums} line */
function siteRows(line) {
  const sites = [...line.sites.values()]
    .map((site) => ({ ...site, calls: (figures.isCounted(site.callee) && site.calls) || null }))
    .filter(({ cost, calls }) => cost > 0 || calls !== null)
    .sort((a, b) => b.cost - a.cost || (b.calls ?? 0) - (a.calls ?? 0));
  const drawn = sites
    .slice(0, SITES)
    .map(({ callee, through, cost, calls }) =>
      row(
        { class: "site" },
        { total: unlessZero(cost, words.total), calls: words.grouped(calls) },
        [
          "→ ",
          figures.rows.has(callee) ? words.link(callee) : words.named(callee),
          through !== null && html("small", {}, [` via ${about(through).short}`]),
        ],
      ),
    );
  const more = `${words.grouped(sites.length - SITES)} more`;
  return sites.length > SITES ? [...drawn, row({ class: "gap" }, {}, [more])] : drawn;
}

/**
 * The numbers of some lines of a file, and those around them that the page has, in order.
 * @param {number} file
 * @param {LineSums[]} lines
 */
function numbersAround(file, lines) {
  const numbers = new Set(lines.map(({ number }) => number));
  for (const { number } of lines.filter(({ number }) => number > 0))
    for (let near = number - profile.context; near <= number + profile.context; near++)
      if (near in sure(profile.files[file]).lines) numbers.add(near);
  return [...numbers].sort((a, b) => a - b);
}

/**
 * The lines that one file gives to the function, or to one that was inlined into it.
 * @param {LineSums[]} lines
 * @param {LineSums | undefined} hottest
 */
function passage(lines, hottest) {
  const { id, file } = sure(lines[0]);
  const { path, warning, lines: texts } = sure(profile.files[file]);
  const wide = (/** @type {string} */ kind, /** @type {import("#dom").Child[]} */ children) =>
    html("tr", { class: kind }, [
      html("td", { colspan: Object.keys(headings).length + 1 }, children),
    ]);
  const inlined = id !== state.selected && html("b", {}, [`Inlined into it: ${about(id).short} `]);
  const drawn = [wide("file", [inlined, path])];
  const lacksText = lines.some(({ number }) => number > 0 && !(number in texts));
  const lack = "The page has the text of only the costliest lines. Use arcprof annotate, or --all.";
  if (warning || lacksText) drawn.push(wide("warning", [warning ?? lack]));
  const measured = new Map(lines.map((line) => [line.number, line]));
  const marked = state.line >= 0 ? { file: state.file, number: state.line } : hottest;
  const numbers = numbersAround(file, lines);
  for (const [at, number] of numbers.entries()) {
    if (number > (numbers[at - 1] ?? number) + 1)
      drawn.push(row({ class: "gap" }, { number: "⋮" }, []));
    const line = measured.get(number);
    const [own, total] = [line?.own ?? 0, line?.total.cost ?? 0];
    const isMarked = total > 0 && marked?.file === file && marked.number === number;
    const style = words.meter(own / (hottest?.own ?? 1));
    const cells = { ...(line && cellsOf(line)), number: String(number) };
    drawn.push(
      row({ class: isMarked ? "line marked" : "line", style }, cells, [textOf({ file, number })]),
      ...(line ? siteRows(line) : []),
    );
  }
  return html("tbody", {}, drawn);
}

/** @param {LineSums[]} lines The function's own passages come first, and then the costliest. */
function passages(lines) {
  const groups = [...Map.groupBy(lines, ({ id, file }) => `${id} ${file}`).values()];
  const isOwn = (/** @type {LineSums[]} */ [line]) => Number(line?.id === state.selected);
  const cost = (/** @type {LineSums[]} */ all) =>
    all.reduce((sum, line) => sum + line.total.cost, 0);
  return groups.sort((a, b) => isOwn(b) - isOwn(a) || cost(b) - cost(a));
}

function whyNone() {
  if (state.selected < 0 || !about(state.selected).isListed) return "No function is listed here.";
  return figures.rows.has(state.selected)
    ? "The profile has no source lines for this function. Build it with -g, and record again. The daemon leaves lines out without its setting source-lines, and arcprof symbolize can add them."
    : "This function has no time and no calls in what is chosen.";
}

export function drawSource() {
  const all = figures.rows.has(state.selected) ? linesOf(figures, state.selected) : [];
  if (all.length === 0) {
    fill(panel, [blank(whyNone())]);
    return { tools: [], hint: "" };
  }
  all.sort(
    (a, b) => b.total.cost - a.total.cost || b.amount - a.amount || b.total.calls - a.total.calls,
  );
  const lines = all.slice(0, LINES);
  const hot = lines.filter(({ own }) => own > 0).sort((a, b) => b.own - a.own);
  headings = columns();
  const cells = [...Object.values(headings), ""].map((heading) => html("th", {}, [heading]));
  const head = html("thead", {}, [html("tr", {}, cells)]);
  const parts = passages(lines);
  const table = html("table", {}, [head, ...parts.map((part) => passage(part, hot[0]))]);
  const subject = JSON.stringify([state.selected, state.file, state.line, lines.length]);
  redraw(
    panel,
    table,
    subject,
    () => panel.querySelector(".marked") ?? panel.querySelector(".site"),
  );

  const jump = (/** @type {LineSums} */ { file, number, own }) => {
    const line = { holder: state.selected, file, number, cost: own, copies: 1 };
    const show = () => {
      go(toLine(line));
      reveal(panel, panel.querySelector(".marked"), Infinity);
    };
    const label = file === parts[0]?.[0]?.file && number > 0 ? String(number) : place(line);
    return button(label, show, { title: `${place(line)}: ${words.ownAndPercent(own)}` });
  };
  const ran = headings.ran ? " Ran is how often the line ran." : "";
  return {
    tools: hot.length > 0 ? ["Hottest lines", ...hot.slice(0, 3).map(jump)] : [],
    hint:
      all.length > LINES
        ? `${words.grouped(all.length - LINES)} cheaper lines have no figures here. Use arcprof annotate.`
        : `Under each line are its calls. Total includes them, and inlined code.${ran}`,
  };
}
