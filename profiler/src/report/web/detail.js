// The selected function: its figures, its callers and its callees.

import { about } from "#data";
import { blank, byId, fill, html } from "#dom";
import { scope, state } from "#state";
import * as words from "#words";

/** How many callers or callees are added at a time. */
const BATCH = 100;

/**
 * @param {string} title
 * @param {import("#data").Arc[]} arcs
 * @param {0 | 1} end Where an arc has the other function.
 * @param {number} whole The seconds that fill a bar.
 */
function neighbours(title, arcs, end, whole) {
  const body = html("tbody");
  const row = (/** @type {import("#data").Arc} */ arc) =>
    html("tr", {}, [
      html("td", { class: "share", style: words.meter(arc[2] / whole) }, [
        words.inclusive(words.seconds(arc[2])),
      ]),
      html("td", {}, [words.grouped(arc[3])]),
      html("td", { class: "name" }, [words.link(arc[end])]),
    ]);
  const more = html("button", { type: "button", class: "more", click: extend });
  function extend() {
    body.append(...arcs.slice(body.rows.length, body.rows.length + BATCH).map(row));
    more.textContent = `${words.grouped(arcs.length - body.rows.length)} more`;
    more.hidden = body.rows.length === arcs.length;
  }
  extend();
  const head = html("tr", {}, [
    html("th", {}, ["Time s"]),
    html("th", {}, ["Calls"]),
    html("th", { class: "name" }, [words.quantity(arcs.length, title)]),
  ]);
  const table = html("table", {}, [html("thead", {}, [head]), body]);
  return html("div", { id: `${title}s` }, [table, more]);
}

/** @param {import("#data").Row | undefined} row */
function figures(row) {
  if (!row)
    return html("p", {}, ["Filtered out, but for its calls to and from the chosen functions."]);
  const [, own, total, calls, error] = row;
  const pairs = [
    ["Self", `${words.seconds(own)} s ± ${words.seconds(error)}`],
    ["Total", words.inclusive(words.secondsAndPercent(total))],
    ["Calls", calls === null ? "not counted" : words.grouped(calls)],
  ];
  const pair = (/** @type {string[]} */ [term, value]) =>
    html("div", { class: "figure" }, [html("dt", {}, [term]), html("dd", {}, [value])]);
  return html("dl", {}, pairs.map(pair));
}

export function drawDetail() {
  const [panel, id] = [byId("detail"), state.selected];
  if (id < 0) return fill(panel, [blank("No function was called or sampled.")]);
  const { name, qualifier, module } = about(id);
  const row = scope.rows.get(id);
  const hadFocus = panel.contains(document.activeElement);
  const title = [name, qualifier && html("small", {}, [` ${qualifier}`])];
  fill(panel, [
    html("div", { class: "bar" }, [html("h2", { title: module.path }, title), figures(row)]),
    html("div", { class: "neighbours" }, [
      neighbours("caller", scope.callers(id), 0, row?.[2] ?? Infinity),
      neighbours("callee", scope.callees(id), 1, row?.[2] ?? Infinity),
    ]),
  ]);
  if (hadFocus) panel.querySelector("button")?.focus();
}
