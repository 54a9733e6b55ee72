// Why a search does not list some of the functions that it matches, and how to get them back.

import { about, measured, moduleName, profile } from "#data";
import { button, html, once } from "#dom";
import { fit, SEARCH_HELP } from "#names";
import { figures, finder, go, state, toHidden } from "#state";
import { functionsAt } from "#tree";
import * as words from "#words";

const MOST_BUTTONS = 3;

/** @type {number[] | undefined} */
let ran;

/** The functions that were sampled, called or counted in any part of the recording. */
function functionsThatRan() {
  if (ran) return ran;
  const sampled = measured.frames.map(([location]) => location);
  const called = measured.arcs.flatMap(([, site, entry]) => [site, entry]);
  const counted = measured.blocks.flat();
  ran = [...new Set([...new Set([...sampled, ...called, ...counted])].flatMap(functionsAt))];
  return ran;
}

/**
 * @param {number} id A hidden function.
 * @returns {[label: string, changes: Partial<import("#state").State>]}
 */
function wayBack(id) {
  const { short, module } = about(id);
  if (figures.hiddenFunctions.has(id))
    return [`Show ${fit(short, 28)}`, toHidden("hide", id, false)];
  if (figures.hiddenModules.has(module))
    return [`Show ${moduleName(module)}`, toHidden("libraries", module, false)];
  return ["Show all code", { mine: false }];
}

/**
 * @param {number} listed How many rows the search has found.
 * @returns {import("#dom").Child[]}
 */
export function whyUnlisted(listed) {
  if (listed > 0 && !figures.hides) return [];
  const absent = functionsThatRan()
    .filter((id) => !figures.rows.has(id) && id !== profile.hiddenCode)
    .filter(finder());
  const hidden = absent.filter((id) => figures.isHidden(id));
  if (hidden.length > 0) {
    const buttons = [...new Map(hidden.map(wayBack))].slice(0, MOST_BUTTONS).map(([label, undo]) =>
      button(
        label,
        once(() => go(undo)),
      ),
    );
    const text = `The search finds ${words.quantity(hidden.length, "hidden function")}.`;
    return [html("span", {}, [text]), ...buttons];
  }
  if (listed > 0) return [];
  if (absent.length > 0)
    return [
      `The search finds ${words.quantity(absent.length, "function")} outside what is chosen.`,
    ];
  return [`No ${state.list === "lines" ? "line with a cost" : "function"} matches. ${SEARCH_HELP}`];
}
