// The selected function's source, with the time and the calls of each line.

import { about, place, profile, textOf } from "#data";
import { blank, button, byId, fill, html, reveal, sure } from "#dom";
import { linesOf } from "#lines";
import { figures, go, state, toLine } from "#state";
import * as words from "#words";

/** @typedef {import("#lines").LineSums} LineSums */

/** The most measured lines of one function, and the most callees that are listed under one. */
const [LINES, SITES] = [2000, 100];

const panel = byId("source");
/** What the panel was last scrolled to. While that stays, so does the reader's place. */
let scrolledFor = "";

/**
 * @param {import("#dom").Attributes} attributes
 * @param {string[]} figures Self time, total time, calls and the line's number.
 * @param {import("#dom").Child[]} text
 */
function row(attributes, figures, text) {
  const cells = figures.map((figure) => html("td", {}, [figure]));
  return html("tr", attributes, [...cells, html("td", { class: "code" }, text)]);
}

/** @param {number} seconds */
function time(seconds) {
  return seconds > 0 ? words.seconds(seconds) : "";
}

/** @param {LineSums} line */
function siteRows(line) {
  const sites = [...line.sites.values()]
    .map((site) => ({ ...site, calls: (figures.isCounted(site.callee) && site.calls) || null }))
    .filter(({ seconds, calls }) => seconds > 0 || calls !== null)
    .sort((a, b) => b.seconds - a.seconds || (b.calls ?? 0) - (a.calls ?? 0));
  const drawn = sites
    .slice(0, SITES)
    .map(({ callee, through, seconds, calls }) =>
      row(
        { class: "site" },
        ["", words.inclusive(time(seconds)), words.grouped(calls), ""],
        [
          "→ ",
          figures.rows.has(callee) ? words.link(callee) : words.named(callee),
          through !== null && html("small", {}, [` via ${about(through).short}`]),
        ],
      ),
    );
  const more = `${words.grouped(sites.length - SITES)} more`;
  return sites.length > SITES ? [...drawn, row({ class: "gap" }, ["", "", "", ""], [more])] : drawn;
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
    html("tr", { class: kind }, [html("td", { colspan: 5 }, children)]);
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
      drawn.push(row({ class: "gap" }, ["", "", "", "⋮"], []));
    const line = measured.get(number);
    const [own, total] = [line?.own ?? 0, line?.total.seconds ?? 0];
    const isMarked = total > 0 && marked?.file === file && marked.number === number;
    const style = words.meter(own / (hottest?.own ?? 1));
    const cells = [time(own), words.inclusive(time(total)), "", String(number)];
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
    all.reduce((sum, it) => sum + it.total.seconds, 0);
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
  all.sort((a, b) => b.total.seconds - a.total.seconds || b.total.calls - a.total.calls);
  const lines = all.slice(0, LINES);
  const hot = lines.filter(({ own }) => own > 0).sort((a, b) => b.own - a.own);
  const headings = ["Self s", "Total s", "Calls", "Line", ""].map((it) => html("th", {}, [it]));
  const hadFocus = panel.contains(document.activeElement);
  const head = html("thead", {}, [html("tr", {}, headings)]);
  const { scrollLeft, scrollTop } = panel;
  fill(panel, [html("table", {}, [head, ...passages(lines).map((it) => passage(it, hot[0]))])]);
  const subject = JSON.stringify([state.selected, state.file, state.line, lines.length]);
  if (subject === scrolledFor && scrollTop > 0) panel.scrollTo(scrollLeft, scrollTop);
  else {
    panel.scrollTo(0, 0);
    reveal(panel, panel.querySelector(".marked") ?? panel.querySelector(".site"), Infinity);
  }
  scrolledFor = subject;
  if (hadFocus) panel.focus({ preventScroll: true });

  const jump = (/** @type {LineSums} */ { file, number, own }) => {
    const line = { holder: state.selected, file, number, seconds: own };
    const show = () => {
      go(toLine(line));
      reveal(panel, panel.querySelector(".marked"), Infinity);
    };
    return button(place(line), show, { title: words.secondsAndPercent(own) });
  };
  return {
    tools: hot.length > 0 ? ["Hottest", ...hot.slice(0, 3).map(jump)] : [],
    hint:
      all.length > LINES
        ? `${words.grouped(all.length - LINES)} cheaper lines have no figures here. Use arcprof annotate.`
        : "Under each line are the calls that it made. Total includes them, and inlined code.",
  };
}
