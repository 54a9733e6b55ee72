// The two long lists: every function, and every line that has time.

import { about, place, textOf } from "#data";
import { byId, fill, html } from "#dom";
import { makesTailCall } from "#figures";
import { Grid } from "#grid";
import { isExactly, matcher } from "#names";
import {
  FIGURES,
  figures,
  finder,
  go,
  lines,
  nudge,
  state,
  toFunction,
  toLine,
  watch,
} from "#state";
import { whyUnlisted } from "#unlisted";
import * as words from "#words";

/**
 * @typedef {import("#figures").Row} Row
 * @typedef {import("#lines").HotLine} HotLine
 */

/**
 * @template T
 * @param {(row: T) => number} own
 * @param {() => number} greatest The seconds that fill a bar.
 * @returns {import("#grid").Column<T>[]}
 */
function ownTime(own, greatest) {
  const style = (/** @type {T} */ row) => words.meter(own(row) / greatest());
  /** @type {(format: (time: number) => string) => (row: T) => string[]} */
  const cell = (format) => (row) => [words.sampled(format(own(row)))];
  return [
    { title: "Self", kind: "share", key: own, show: cell(words.percent), style },
    { title: "Self s", kind: "time", key: own, show: cell(words.seconds) },
  ];
}

/**
 * @param {Partial<import("#state").State>} changes
 * @param {boolean} isByArrow
 */
function move(changes, isByArrow) {
  if (isByArrow) nudge("list", changes);
  else go(changes);
}

/** @type {Grid<Row>} */
const functionGrid = new Grid(
  "functions",
  [
    ...ownTime(
      (/** @type {Row} */ row) => row.own,
      () => figures.functions[0]?.own ?? 0,
    ),
    {
      title: "Total s",
      kind: "time",
      key: (row) => row.total,
      show: (row) => [words.inclusive(words.seconds(row.total))],
    },
    {
      title: "Calls",
      kind: "calls",
      key: (row) => row.calls ?? -1,
      show: (row) => [words.grouped(row.calls)],
    },
    {
      title: "Per call",
      kind: "each",
      key: (row) => figures.perCall(row),
      show: (row) => [words.perCall(row)],
    },
    {
      title: "Function",
      kind: "name",
      key: ({ id }) => about(id).short.toLowerCase(),
      show: ({ id }) => [words.named(id)],
    },
  ],
  {
    point: ({ id }, isByArrow) => move(toFunction(id), isByArrow),
    open: () => go({ view: "source" }),
    tip: ({ id }) => about(id).name + (makesTailCall(id) ? `\n${words.TAIL_CALLER}` : ""),
    sort: (functions) => go({ functions }),
  },
);

/** @type {Grid<HotLine>} */
const lineGrid = new Grid(
  "lines",
  [
    ...ownTime(
      (/** @type {HotLine} */ line) => line.seconds,
      () => lines[0]?.seconds ?? 0,
    ),
    {
      title: "Line",
      kind: "place",
      key: ({ file, number }) => place({ file, number: 0 }) + String(number).padStart(10),
      show: (line) => [place(line)],
    },
    {
      title: "Function and source",
      kind: "name",
      key: (line) => about(line.holder).short.toLowerCase(),
      show: (line) => [words.named(line.holder), html("small", {}, [`  ${textOf(line).trim()}`])],
    },
  ],
  {
    point: (line, isByArrow) => move(toLine(line), isByArrow),
    open: (line) => go(toLine(line)),
    tip: (line) => `${place(line)} in ${about(line.holder).name}\n${textOf(line).trim()}`,
    sort: (lines) => go({ lines }),
  },
);

/** The list that is showing. */
export function currentList() {
  return state.list === "lines" ? lineGrid : functionGrid;
}

/** Moves to the function that the search spells out, or else to the first row that it finds. */
export function chooseFound() {
  const isIt = (/** @type {Row} */ { id }) => {
    const { name, symbol, aliases } = about(id);
    return [name, symbol, ...aliases].some((text) => isExactly(state.search, text));
  };
  const exact = state.list === "functions" ? functionGrid.rows.findIndex(isIt) : -1;
  currentList().moveTo(Math.max(0, exact));
}

function search() {
  const [isFound, isMatch] = [finder(), matcher(state.search)];
  const all = figures.functions;
  functionGrid.show(state.search ? all.filter(({ id }) => isFound(id)) : all, state.functions);
  const hasIt = (/** @type {HotLine} */ line) =>
    isMatch(about(line.holder).name, place(line), textOf(line));
  lineGrid.show(state.search ? lines.filter(hasIt) : lines, state.lines);
}

function fitColumns() {
  const most = figures.functions.reduce((most, row) => Math.max(most, row.calls ?? 0), 0);
  const widest = {
    calls: words.grouped(most),
    time: words.inclusive(words.seconds(figures.whole)),
  };
  for (const [kind, figure] of Object.entries(widest)) {
    document.body.style.setProperty(`--${kind}`, `${Math.max(6, figure.length) * 7.8}px`);
  }
}

function count() {
  const isLines = state.list === "lines";
  const all = isLines ? lines.length : figures.rows.size;
  const own = isLines
    ? lineGrid.rows.reduce((sum, line) => sum + line.seconds, 0)
    : functionGrid.rows.reduce((sum, row) => sum + row.own, 0);
  const found = state.search ? `${words.grouped(currentList().rows.length)} of ` : "";
  const listed = found + words.quantity(all, isLines ? "line" : "function");
  const hasOverhead = figures.overhead > 0 && !state.search && figures.metric !== "wait";
  const rest = hasOverhead ? `. Counting took ${words.seconds(figures.overhead)} s more` : "";
  const time = figures.hasTimes ? `${words.secondsAndPercent(own)} of self time` : "no samples";
  byId("count").textContent = byId("count").title =
    isLines && all === 0
      ? "No line has time. Lines need samples, and a build with -g."
      : `${listed}, with ${time}${rest}`;
  fill(byId("unlisted"), state.search ? whyUnlisted(currentList().rows.length) : []);
}

function mark() {
  const isLine = (/** @type {HotLine} */ it) => it.file === state.file && it.number === state.line;
  functionGrid.mark(functionGrid.rows.findIndex(({ id }) => id === state.selected));
  const isMarked = (/** @type {HotLine} */ it) => isLine(it) && it.holder === state.selected;
  const marked = lineGrid.rows.findIndex(isMarked);
  lineGrid.mark(marked >= 0 ? marked : lineGrid.rows.findIndex(isLine));
}

export function startLists() {
  byId("functions").append(functionGrid.element);
  byId("lines").append(lineGrid.element);
  watch(FIGURES, fitColumns);
  watch([...FIGURES, "search", "functions", "lines"], search);
  watch([...FIGURES, "search", "list"], count);
  watch([...FIGURES, "search", "list", "selected", "file", "line", "expanded"], mark);
}
