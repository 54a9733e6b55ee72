// The two long lists: every function, and every line that has time.

import { about, place, textOf } from "#data";
import { byId, html } from "#dom";
import { Grid } from "#grid";
import { adjust, go, isFound, scope, state, toFunction, toLine, watch } from "#state";
import * as words from "#words";

/**
 * @template T
 * @param {(row: T) => number} own
 * @param {() => number} greatest The seconds that fill a bar.
 * @returns {import("#grid").Column<T>[]}
 */
function ownTime(own, greatest) {
  const style = (/** @type {T} */ row) => words.meter(own(row) / greatest());
  return [
    { title: "Self", kind: "share", key: own, show: (row) => [words.percent(own(row))], style },
    { title: "Self s", kind: "time", key: own, show: (row) => [words.seconds(own(row))] },
  ];
}

/** @type {Grid<import("#data").Row>} */
const functions = new Grid(
  "functions",
  [
    ...ownTime(
      (/** @type {import("#data").Row} */ row) => row[1],
      () => scope.figures.functions[0]?.[1] ?? 0,
    ),
    {
      title: "Total s",
      kind: "time",
      key: (row) => row[2],
      show: (row) => [words.inclusive(words.seconds(row[2]))],
    },
    {
      title: "Calls",
      kind: "calls",
      key: (row) => Number(row[3] ?? -1),
      show: (row) => [words.grouped(row[3])],
    },
    {
      title: "Per call",
      kind: "each",
      key: words.perCall,
      show: (row) => [words.inclusive(words.duration(words.perCall(row)))],
    },
    {
      title: "Function",
      kind: "name",
      key: ([id]) => about(id).name.toLowerCase(),
      show: ([id]) => words.named(id),
    },
  ],
  {
    point: ([id]) => adjust(toFunction(id)),
    open: () => go({ view: "source" }),
    tip: ([id]) => about(id).name,
  },
);

/** @type {Grid<import("#data").HotLine>} */
const lines = new Grid(
  "lines",
  [
    ...ownTime(
      (/** @type {import("#data").HotLine} */ line) => line.seconds,
      () => scope.hotLines[0]?.seconds ?? 0,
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
      key: (line) => about(line.holder).name.toLowerCase(),
      show: (line) => [about(line.holder).short, html("small", {}, [`  ${textOf(line).trim()}`])],
    },
  ],
  {
    point: (line) => adjust(toLine(line)),
    open: (line) => go(toLine(line)),
    tip: (line) => `${place(line)} in ${about(line.holder).name}\n${textOf(line).trim()}`,
  },
);

/** The list that is showing. */
export function currentList() {
  return state.list === "lines" ? lines : functions;
}

/** @param {number} id */
export function isFunctionFound(id) {
  const { name, symbol, qualifier } = about(id);
  return isFound(`${name} ${symbol} ${qualifier}`);
}

function search() {
  const all = scope.figures.functions;
  functions.show(state.search ? all.filter(([id]) => isFunctionFound(id)) : all);
  const textual = (/** @type {import("#data").HotLine} */ line) =>
    `${place(line)} ${about(line.holder).name} ${textOf(line)}`;
  lines.show(scope.hotLines.filter((line) => isFound(textual(line))));
}

function fitColumns() {
  const most = scope.figures.functions.reduce((most, row) => Math.max(most, Number(row[3])), 0);
  const widest = {
    calls: words.grouped(most),
    time: words.inclusive(words.seconds(scope.summary.cpu)),
  };
  for (const [kind, figure] of Object.entries(widest)) {
    document.body.style.setProperty(`--${kind}`, `${Math.max(6, figure.length) * 8.2}px`);
  }
}

function count() {
  const isLines = state.list === "lines";
  const all = isLines ? scope.hotLines.length : scope.rows.size;
  const own = isLines
    ? lines.rows.reduce((sum, line) => sum + line.seconds, 0)
    : functions.rows.reduce((sum, row) => sum + row[1], 0);
  const found = state.search ? `${words.grouped(currentList().rows.length)} of ` : "";
  const listed = found + words.quantity(all, isLines ? "line" : "function");
  const { overhead } = scope.summary;
  const rest = overhead > 0 && !state.search ? `. Counting took ${words.seconds(overhead)} s` : "";
  byId("count").textContent =
    isLines && all === 0
      ? "No line has time. Lines need samples, and a build with -g."
      : `${listed}, with ${words.secondsAndPercent(own)} of self time${rest}`;
}

export function startLists() {
  byId("functions").append(functions.element);
  byId("lines").append(lines.element);
  watch(["scope"], fitColumns);
  watch(["scope", "search"], search);
  watch(["scope", "search", "list"], count);
  watch(["scope", "search", "list", "selected", "file", "line"], () => {
    functions.mark(functions.rows.findIndex(([id]) => id === state.selected));
    lines.mark(lines.rows.findIndex((it) => it.file === state.file && it.number === state.line));
  });
}
