// The selected function: its figures, its callers and its callees.

import { about, moduleName, profile } from "#data";
import { blank, button, byId, fill, html, once, refill, sure } from "#dom";
import { latencyOf } from "#latency";
import { figures, go, state, toHidden } from "#state";
import * as words from "#words";

/** @typedef {import("#figures").Arc} Arc */

/** How many callers or callees are added at a time. */
const BATCH = 100;

/**
 * @param {string} title
 * @param {string} order
 */
function sortable(title, order) {
  const attributes = { "aria-sort": state.arcs === order && "descending" };
  return html("th", attributes, [button(title, () => go({ arcs: order }))]);
}

/** @param {Arc} arc Whether it has calls from hidden code whose time the stacks give to others. */
function isUntraced({ caller, callee, cost }) {
  const total = figures.rows.get(callee)?.total ?? 0;
  return caller === profile.hiddenCode && cost === 0 && total > 0;
}

/** @param {Arc} arc */
function callsCell(arc) {
  if (!figures.passesTailCall(arc)) return html("td", {}, [words.grouped(arc.calls)]);
  const text = arc.calls ? `${words.grouped(arc.calls)} + tail` : "tail call";
  return html("td", { class: "tail", title: words.TAIL_ARC }, [text]);
}

/**
 * @param {"caller" | "callee"} end
 * @param {import("#figures").Row | undefined} selected
 */
function neighbours(end, selected) {
  const arcs = figures[`${end}s`](state.selected);
  if (state.arcs === "calls") arcs.sort((a, b) => (b.calls ?? -1) - (a.calls ?? -1));
  const cycle = new Set(figures.shares?.cycleOf(state.selected));
  const body = html("tbody");
  const row = (/** @type {Arc} */ arc) => {
    const style = words.meter(arc.cost / (selected?.total ?? Infinity));
    const known = isUntraced(arc) ? "–" : words.total(arc.cost);
    const cost = arc.cost === 0 && cycle.has(arc[end]) ? "in cycle" : known;
    return html("tr", {}, [
      html("td", { class: "share", style }, [cost]),
      callsCell(arc),
      html("td", { class: "name" }, [words.link(arc[end])]),
    ]);
  };
  const more = html("button", { type: "button", class: "more", click: extend });
  function extend() {
    body.append(...arcs.slice(body.rows.length, body.rows.length + BATCH).map(row));
    more.textContent = `${words.grouped(arcs.length - body.rows.length)} more`;
    more.hidden = body.rows.length === arcs.length;
  }
  extend();
  const head = html("tr", { class: "head" }, [
    sortable(figures.measure ? "Total" : "Time s", "time"),
    sortable("Calls", "calls"),
    html("th", { class: "name" }, [words.quantity(arcs.length, end)]),
  ]);
  const table = html("table", {}, [html("thead", {}, [head]), body]);
  const unlisted = arcs.reduce((rest, arc) => rest - (arc.calls ?? 0), selected?.calls ?? 0);
  const isPart = end === "caller" && figures.focus >= 0 && unlisted > 0;
  const remarks = [
    isPart && `${words.quantity(unlisted, "call")} from others, not seen in the focus`,
    arcs.some(isUntraced) &&
      "Calls from hidden code have their time under the caller that led there.",
    arcs.some((arc) => figures.passesTailCall(arc)) && words.TAIL_ARC,
  ];
  const paragraphs = remarks.map((remark) => remark && html("p", {}, [remark]));
  return html("div", { id: `${end}s` }, [table, more, ...paragraphs]);
}

/** @param {import("#figures").Row | undefined} row */
function describe(row) {
  if (!row) {
    const why = about(state.selected).isListed
      ? "It has no time and no calls in what is chosen."
      : "Filtered out, but for its calls to and from the chosen functions.";
    return html("p", {}, [why]);
  }
  const isSampled = figures.metric === "cpu" && row.samples > 0;
  const error = isSampled ? ` ± ${words.seconds((1.96 * row.own) / Math.sqrt(row.samples))}` : "";
  const unknown = figures.measure ? "not counted" : "–";
  const hasTotal = figures.hasCost(row.id) || row.total > 0;
  const ownAmount = (/** @type {import("#amounts").Amounts} */ amounts) => [
    `Own ${amounts.measure.noun}`,
    amounts.covers(row.id) ? words.grouped(amounts.of(row.id)) : "not counted",
  ];
  const hasCpu = figures.metric !== "cpu" && !figures.isEstimated && figures.samples > 0;
  const pairs = [
    ["Self", figures.hasCost(row.id) ? words.inUnits(words.own(row.own)) + error : unknown],
    ["Total", hasTotal ? words.totalAndPercent(row.total) : "–"],
    ...figures.amounts.filter((amounts) => amounts !== figures.costs).map(ownAmount),
    ["Calls", row.calls === null ? "not counted" : words.grouped(row.calls)],
    ...(figures.perCall(row) > 0 ? [["Per call", words.perCall(row)]] : []),
    ...(hasCpu ? [["CPU", `${words.seconds(row.cpu)} s`]] : []),
    ...(row.system > 0 ? [["System", `${words.seconds(row.system)} s`]] : []),
    ...(profile.hasWaits ? [["Blocked", `${words.seconds(row.blocked)} s`]] : []),
    ...(profile.hasWaits ? [["Preempted", `${words.seconds(row.preempted)} s`]] : []),
  ];
  const pair = (/** @type {string[]} */ [term, value]) =>
    html("div", { class: "figure" }, [html("dt", {}, [term]), html("dd", {}, [value])]);
  const cycle = figures.shares?.cycleOf(row.id).length;
  const remarks = [
    figures.makesTailCall(row.id) && words.TAIL_CALLER,
    cycle && `It is in a cycle of ${words.grouped(cycle)}, so its total may be far too low.`,
  ];
  const remark = (/** @type {string} */ text) => html("div", { class: "tail" }, [text]);
  return html("dl", {}, [
    ...pairs.map(pair),
    ...remarks.map((text) => (text ? remark(text) : null)),
  ]);
}

function canSteer() {
  return !figures.isEstimated && state.selected >= 0 && state.selected !== profile.hiddenCode;
}

export function toggleFocus() {
  if (!canSteer()) return;
  const focus = state.focus === state.selected ? -1 : state.selected;
  go({ focus, selected: state.selected, zoom: "" });
}

export function hideSelected() {
  if (!canSteer()) return;
  const focus = state.focus === state.selected ? -1 : state.focus;
  go({ ...toHidden("hide", state.selected, true), focus });
}

/** The selected function's module, if that can be hidden. */
function library() {
  if (!canSteer()) return null;
  const { module } = about(state.selected);
  return sure(profile.modules[module]).isProgram ? null : module;
}

export function hideLibrary() {
  const module = library();
  if (module === null) return;
  const focus = state.focus >= 0 && about(state.focus).module === module ? -1 : state.focus;
  go({ ...toHidden("libraries", module, true), focus });
}

function actions() {
  const [latency, module] = [latencyOf(state.selected), library()];
  const disabled = !canSteer() && "";
  const why = (/** @type {string} */ use) => (figures.isEstimated ? words.NEEDS_STACKS : use);
  return [
    latency &&
      button(
        latency.calls ? `99%: ${words.latency(latency.p99)}` : "Latency",
        () => go({ view: "latency" }),
        { title: "How long its calls took (5)" },
      ),
    button("Focus", once(toggleFocus), {
      disabled,
      title: why("Only the time with this function on the stack (o)"),
      "aria-pressed": String(figures.focus === state.selected),
    }),
    button("Hide", once(hideSelected), {
      disabled,
      title: why("Give its time to its callers (h)"),
    }),
    module !== null &&
      button("Hide library", once(hideLibrary), {
        title: `Give the time in ${moduleName(module)} to its callers (H)`,
      }),
  ];
}

export function drawDetail() {
  const [panel, id] = [byId("detail"), state.selected];
  if (id < 0) return fill(panel, [blank("No function was called or sampled here.")]);
  const { name, short, module } = about(id);
  const row = figures.rows.get(id);
  const title = `${name}\n${profile.modules[module]?.path}`;
  const parts = [
    html("div", { class: "heading" }, [
      html("h2", { title }, [words.named(id)]),
      html("span", { class: "full", title }, [!short.startsWith(name) && name]),
      ...actions(),
    ]),
    describe(row),
    html("div", { class: "neighbours" }, [neighbours("caller", row), neighbours("callee", row)]),
  ];
  refill(panel, parts, () => panel.querySelector("button.link") ?? panel);
}
