// The selected function's source, with the time and the calls of each line.

import { about, place, profile, textOf } from "#data";
import { blank, button, byId, fill, html, sure } from "#dom";
import { adjust, scope, state, toLine } from "#state";
import * as words from "#words";

/** The most callees that are listed under one line. */
const SITES = 100;

const panel = byId("source");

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

/** @param {import("#data").Site} site */
function siteRow([callee, through, seconds, calls]) {
  const isListed = scope.rows.has(callee);
  return row(
    { class: "site" },
    ["", words.inclusive(time(seconds)), words.grouped(calls), ""],
    [
      "→ ",
      ...(isListed ? [words.link(callee)] : words.named(callee)),
      through !== null && html("small", {}, [` via ${about(through).short}`]),
    ],
  );
}

/**
 * @param {import("#data").Passage} passage
 * @param {import("#data").HotLine | undefined} hottest
 */
function rows({ id, file, warning, spans, lines }, hottest) {
  const wide = (/** @type {string} */ kind, /** @type {import("#dom").Child[]} */ children) =>
    html("tr", { class: kind }, [html("td", { colspan: 5 }, children)]);
  const inlined = id !== state.selected && html("b", {}, [`Inlined into it: ${about(id).short} `]);
  const drawn = [wide("file", [inlined, sure(profile.files[file]).path])];
  if (warning) drawn.push(wide("warning", [warning]));
  const measured = new Map(lines.map((line) => [line[0], line]));
  const marked = state.line >= 0 ? { file: state.file, number: state.line } : hottest;
  for (const [index, [first, last]] of spans.entries()) {
    if (index > 0) drawn.push(row({ class: "gap" }, ["", "", "", "⋮"], []));
    for (let number = first; number <= last; number++) {
      const [, own, total, sites] = measured.get(number) ?? [number, 0, 0, []];
      const isMarked = total > 0 && marked?.file === file && marked.number === number;
      const heat = words.meter(own / (hottest?.seconds ?? 1));
      const figures = [time(own), words.inclusive(time(total)), "", String(number)];
      const attributes = { class: isMarked ? "line marked" : "line", style: heat };
      drawn.push(
        row(attributes, figures, [textOf({ file, number })]),
        ...sites.slice(0, SITES).map(siteRow),
      );
      if (sites.length > SITES)
        drawn.push(
          row({ class: "gap" }, ["", "", "", ""], [`${words.grouped(sites.length - SITES)} more`]),
        );
    }
  }
  return html("tbody", {}, drawn);
}

function whyNone() {
  if (!scope.rows.has(state.selected)) return "This function was filtered out.";
  return scope.figures.listings[state.selected]
    ? "The profile has no source lines for this function. Build it with -g, and record again."
    : "The page has source only for the costliest functions. Use arcprof annotate, or --all.";
}

export function drawSource() {
  const listing = scope.figures.listings[state.selected];
  if (!listing?.passages.length) {
    fill(panel, [blank(whyNone())]);
    return { tools: [], hint: "" };
  }
  const hot = scope.linesOf(state.selected);
  const headings = ["Self s", "Total s", "Calls", "Line", ""].map((it) => html("th", {}, [it]));
  const hadFocus = panel.contains(document.activeElement);
  const head = html("thead", {}, [html("tr", {}, headings)]);
  fill(panel, [html("table", {}, [head, ...listing.passages.map((it) => rows(it, hot[0]))])]);
  const middle = panel.querySelector(".marked") ?? panel.querySelector(".site");
  middle?.scrollIntoView({ block: "center", inline: "start" });
  if (hadFocus) panel.focus();

  const jump = (/** @type {import("#data").HotLine} */ line) =>
    button(place(line), () => adjust(toLine(line)), {
      title: words.secondsAndPercent(line.seconds),
    });
  return {
    tools: hot.length > 0 ? ["Hottest", ...hot.slice(0, 3).map(jump)] : [],
    hint: listing.moreLines
      ? `${words.grouped(listing.moreLines)} cheaper lines have no figures here. Use --all.`
      : "Under each line are the calls that it made. Total includes them, and inlined code.",
  };
}
