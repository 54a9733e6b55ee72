// The selected function's instructions under their source lines, as `annotate --asm` has them.

import { about, measured, profile } from "#data";
import { blank, button, byId, fill, html, redraw, reveal, sure } from "#dom";
import { walk } from "#lines";
import { figures, state } from "#state";
import * as words from "#words";

/**
 * @typedef {{
 *   address: string, text: string, place: import("#data").Place | undefined, own: number,
 *   total: number, executions: number | null, taken: number | null,
 * }} Instruction Its times are in seconds.
 */

const panel = byId("assembly");

/** By location, the seconds in which it was the innermost one shown, and in which it was on the stack. */
function timesByLocation() {
  /** @type {[Map<number, number>, Map<number, number>]} */
  const [own, total] = [new Map(), new Map()];
  for (const [stack, seconds] of figures.weights.entries()) {
    if (seconds === 0) continue;
    const places = walk(figures, sure(measured.stacks[stack])[1]);
    const locations = Array.from(places, (place) => place.location);
    for (const leaf of locations.slice(0, 1)) own.set(leaf, (own.get(leaf) ?? 0) + seconds);
    for (const location of new Set(locations))
      total.set(location, (total.get(location) ?? 0) + seconds);
  }
  return { own, total };
}

/**
 * @param {number} id A function that the page has a listing of.
 * @returns {Instruction[]}
 */
export function instructionsOf(id) {
  const { start, rows, places } = sure(measured.listings[id]);
  const { own, total } = timesByLocation();
  const [executions, taken] = ["instructions", "taken_branches"].map((name) =>
    figures.amounts.find((amounts) => amounts.measure.name === name && amounts.covers(id)),
  );
  let end = BigInt(`0x${start}`);
  return rows.map(([length, text, isBranch, place, locations]) => {
    const sum = (/** @type {(location: number) => number | undefined} */ figure) =>
      locations.reduce((sum, location) => sum + (figure(location) ?? 0), 0);
    const address = end.toString(16);
    end += BigInt(length);
    return {
      address,
      text,
      place: places[place ?? -1],
      own: sum((location) => own.get(location)),
      total: sum((location) => total.get(location)),
      executions: executions ? sum((location) => executions.byLocation[location]) : null,
      taken: taken && isBranch ? sum((location) => taken.byLocation[location]) : null,
    };
  });
}

/** @param {Instruction} instruction By its count if a measure is shown, and else by its time. */
function heatOf({ own, executions }) {
  return figures.measure ? (executions ?? own) : own;
}

/** @param {Instruction["place"]} place */
function sourceLine(place) {
  if (!place) return ["[code with no line]"];
  const { path, number, text, inlined } = place;
  return [
    html("small", { title: path }, [`${path.split("/").at(-1)}:${number}  `]),
    text,
    inlined && html("small", {}, [`  inlined from ${inlined}`]),
  ];
}

/**
 * @param {Instruction[]} instructions
 * @param {boolean} isCounted
 */
function body(instructions, isCounted) {
  const most = instructions.reduce((most, instruction) => Math.max(most, heatOf(instruction)), 0);
  const time = (/** @type {number} */ seconds) => (seconds > 0 ? words.seconds(seconds) : "");
  const drawn = html("tbody");
  for (const [at, instruction] of instructions.entries()) {
    const { address, text, place, own, total, executions, taken } = instruction;
    const counts = [
      words.grouped(executions),
      taken !== null && executions ? words.grouped(taken) : "",
    ];
    const cells = [time(own), time(total), ...(isCounted ? counts : [])];
    if (at === 0 || place !== instructions[at - 1]?.place) {
      const line = html("td", { colspan: cells.length + 2 }, sourceLine(place));
      drawn.append(html("tr", { class: "from" }, [line]));
    }
    const attributes = {
      id: `at-${address}`,
      class: executions === 0 ? "line unrun" : "line",
      style: words.meter(heatOf(instruction) / most),
    };
    drawn.append(
      html("tr", attributes, [
        ...cells.map((cell) => html("td", {}, [cell])),
        html("td", { class: "number" }, [address]),
        html("td", { class: "code" }, [text]),
      ]),
    );
  }
  return drawn;
}

/** @param {Instruction | undefined} instruction */
function mark(instruction) {
  panel.querySelector(".marked")?.classList.remove("marked");
  const row = instruction ? byId(`at-${instruction.address}`) : null;
  row?.classList.add("marked");
  return row;
}

/** @param {Instruction} instruction Whether it is of the line that the reader has chosen. */
function isOfChosenLine({ place }) {
  return place?.number === state.line && place.path === profile.files[state.file]?.path;
}

/** Why the selected function has no instructions to show, if it has none. */
function whyNone() {
  const [id, listing] = [state.selected, measured.listings[state.selected]];
  if (id < 0 || !about(id).isListed) return "No function is listed here.";
  if (about(id).isInlined) return "Its instructions are in the functions that it was inlined into.";
  if (id === profile.hiddenCode) return "It stands for several functions, which are hidden.";
  if (!figures.rows.has(id)) return "This function has no time and no calls in what is chosen.";
  if (!listing)
    return "The page has the instructions of only the costliest functions. Use arcprof annotate --asm, or --all.";
  return listing.rows.length === 0 ? listing.warnings.join(" ") : "";
}

export function drawAssembly() {
  const reason = whyNone();
  if (reason) {
    fill(panel, [blank(reason)]);
    return { tools: [], hint: "" };
  }
  const instructions = instructionsOf(state.selected);
  const isCounted = instructions.some(({ executions }) => executions !== null);
  const headings = ["Self s", "Total s", ...(isCounted ? ["Ran", "Taken"] : []), "Address", ""];
  const head = html(
    "tr",
    {},
    headings.map((heading) => html("th", {}, [heading])),
  );
  const warnings = sure(measured.listings[state.selected]).warnings.map((warning) =>
    html("tr", { class: "warning" }, [html("td", { colspan: headings.length }, [warning])]),
  );
  const drawn = body(instructions, isCounted);
  drawn.prepend(...warnings);
  const ranked = instructions.toSorted((a, b) => heatOf(b) - heatOf(a) || b.total - a.total);
  const hot = ranked.filter((instruction) => heatOf(instruction) > 0);
  const table = html("table", {}, [html("thead", {}, [head]), drawn]);
  const subject = JSON.stringify([state.selected, state.file, state.line]);
  redraw(panel, table, subject, () => mark(ranked.find(isOfChosenLine) ?? hot[0]));

  const jump = (/** @type {Instruction} */ instruction) =>
    button(instruction.address, () => reveal(panel, mark(instruction), Infinity), {
      title: instruction.text,
    });
  const time = words.metricName(figures.measure ? "cpu" : figures.metric);
  return {
    tools: hot.length > 0 ? ["Hottest", ...hot.slice(0, 3).map(jump)] : [],
    hint: `Seconds of ${time}. A sample often lands just after the instruction that was slow.`,
  };
}
