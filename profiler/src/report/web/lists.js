// The two long lists: every function, and every line that has a cost.

import { about, place, textOf } from "#data";
import { byId, fill, html } from "#dom";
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

/** The widths of a digit, and of a letter of a heading, in pixels. */
const [DIGIT, LETTER] = [7.8, 6.2];

/**
 * @template T
 * @param {(row: T) => number} own Less than 0 if it is not known.
 * @param {() => number} greatest The cost that fills a bar.
 * @returns {import("#grid").Column<T>[]}
 */
function ownCost(own, greatest) {
  const style = (/** @type {T} */ row) => words.meter(Math.max(0, own(row)) / greatest());
  /** @type {(format: (cost: number) => string) => (row: T) => string[]} */
  const cell = (format) => (row) => [own(row) < 0 ? "–" : format(own(row))];
  const title = () => words.heading("Self");
  return [
    {
      slug: "self",
      title: () => "Self",
      kind: "share",
      key: own,
      show: cell(words.percent),
      style,
    },
    { slug: "self_s", title, kind: "own", key: own, show: cell(words.own) },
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
    ...ownCost(
      (/** @type {Row} */ row) => (figures.hasCost(row.id) ? row.own : -1),
      () => figures.functions[0]?.own ?? 0,
    ),
    {
      slug: "total_s",
      title: () => words.heading("Total"),
      kind: "total",
      key: (row) => row.total,
      show: ({ id, total }) => [figures.hasCost(id) || total > 0 ? words.total(total) : "–"],
    },
    {
      slug: "amount",
      title: () => words.capitalized(figures.beside?.measure.noun ?? ""),
      kind: "amount",
      key: ({ id }) => figures.beside?.of(id) ?? -1,
      show: ({ id }) => [words.rounded(figures.beside?.of(id) ?? null)],
    },
    {
      slug: "calls",
      title: () => "Calls",
      kind: "calls",
      key: (row) => row.calls ?? -1,
      show: (row) => [words.grouped(row.calls)],
    },
    {
      slug: "per_call",
      title: () => "Per call",
      kind: "each",
      key: (row) => figures.perCall(row),
      show: (row) => [words.perCall(row)],
    },
    {
      slug: "function",
      title: () => "Function",
      kind: "name",
      key: ({ id }) => about(id).short.toLowerCase(),
      show: ({ id }) => [words.named(id)],
    },
  ],
  {
    point: ({ id }, isByArrow) => move(toFunction(id), isByArrow),
    open: () => go({ view: "source" }),
    tip: ({ id }) => about(id).name + (figures.makesTailCall(id) ? `\n${words.TAIL_CALLER}` : ""),
    sort: (functions) => go({ functions }),
  },
);

/** @type {Grid<HotLine>} */
const lineGrid = new Grid(
  "lines",
  [
    ...ownCost(
      (/** @type {HotLine} */ line) => line.cost,
      () => lines[0]?.cost ?? 0,
    ),
    {
      slug: "line",
      title: () => "Line",
      kind: "place",
      key: ({ file, number }) => place({ file, number: 0 }) + String(number).padStart(10),
      show: (line) => [place(line)],
    },
    {
      slug: "function_and_source",
      title: () => "Function and source",
      kind: "name",
      key: (line) => about(line.holder).short.toLowerCase(),
      show: (line) => [
        words.named(line.holder),
        html("small", {}, [
          `${line.copies > 1 ? ` +${line.copies - 1}` : ""}  ${textOf(line).trim()}`,
        ]),
      ],
    },
  ],
  {
    point: (line, isByArrow) => move(toLine(line), isByArrow),
    open: (line) => go(toLine(line)),
    tip: (line) =>
      `${place(line)} in ${about(line.holder).name}${line.copies > 1 ? ", and elsewhere" : ""}\n${textOf(line).trim()}`,
    sort: (lines) => go({ lines }),
  },
);

/** The list that is showing. */
export function currentList() {
  return state.list === "lines" ? lineGrid : functionGrid;
}

/** Moves to the function that the search spells out, or else to the first row that it finds. */
export function chooseFound() {
  const isSpelled = (/** @type {Row} */ { id }) => {
    const { name, symbol, aliases } = about(id);
    return [name, symbol, ...aliases].some((text) => isExactly(state.search, text));
  };
  const exact = state.list === "functions" ? functionGrid.rows.findIndex(isSpelled) : -1;
  currentList().moveTo(Math.max(0, exact));
}

function search() {
  const [isFound, isMatch] = [finder(), matcher(state.search)];
  const all = figures.functions;
  functionGrid.show(state.search ? all.filter(({ id }) => isFound(id)) : all, state.functions);
  const isLineFound = (/** @type {HotLine} */ line) =>
    isMatch(about(line.holder).name, place(line), textOf(line));
  lineGrid.show(state.search ? lines.filter(isLineFound) : lines, state.lines);
}

function fitColumns() {
  const most = figures.functions.reduce((most, row) => Math.max(most, row.calls ?? 0), 0);
  const columns = [
    { kind: "calls", title: "Calls", widest: words.grouped(most) },
    {
      kind: "own",
      title: words.heading("Self"),
      widest: words.own(figures.functions[0]?.own ?? 0),
    },
    { kind: "total", title: words.heading("Total"), widest: words.total(figures.whole) },
    { kind: "amount", title: figures.beside?.measure.noun ?? "", widest: "999,999" },
  ];
  for (const { kind, title, widest } of columns) {
    const width = Math.max(DIGIT * Math.max(6, widest.length), LETTER * (title.length + 1));
    document.body.style.setProperty(`--${kind}`, `${width}px`);
  }
  document.body.classList.toggle("measured", figures.amounts.length > 0);
}

function count() {
  const isLines = state.list === "lines";
  const all = isLines ? lines.length : figures.rows.size;
  const own = isLines
    ? lineGrid.rows.reduce((sum, line) => sum + line.cost, 0)
    : functionGrid.rows.reduce((sum, row) => sum + row.own, 0);
  const found = state.search ? `${words.grouped(currentList().rows.length)} of ` : "";
  const listed = found + words.quantity(all, isLines ? "line" : "function");
  const hasCpu = !figures.measure && figures.kinds.includes("cpu");
  const hasOverhead = figures.overhead > 0 && !state.search && hasCpu;
  const rest = hasOverhead ? `. Counting took ${words.seconds(figures.overhead)} s more` : "";
  const none = figures.measure ? `no ${figures.measure.noun}` : "no samples";
  const whose = figures.measure ? "of their own" : "of self time";
  const cost = figures.hasCosts ? `${words.ownAndPercent(own)} ${whose}` : none;
  byId("count").textContent = byId("count").title =
    isLines && all === 0
      ? `No line has a cost. Lines need ${figures.measure?.noun ?? "samples"}, and a build with -g.`
      : `${listed}, with ${cost}${rest}`;
  fill(byId("unlisted"), state.search ? whyUnlisted(currentList().rows.length) : []);
}

function mark() {
  const isLine = (/** @type {HotLine} */ line) =>
    line.file === state.file && line.number === state.line;
  functionGrid.mark(functionGrid.rows.findIndex(({ id }) => id === state.selected));
  const isMarked = (/** @type {HotLine} */ line) => isLine(line) && line.holder === state.selected;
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
