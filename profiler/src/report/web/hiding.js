// Where the calls that hidden code makes are shown, as `analysis::hide` has it for `--hide`.

import { measured, profile } from "#data";
import { sure } from "#dom";

/**
 * From where a hidden function is reached, by way of hidden functions alone. Its `site` is -1 if
 * that is from several places, and its `caller` is `profile.hiddenCode` if from several functions.
 * @typedef {{ caller: number, site: number }} Origin
 */

/** @type {Origin} */
export const UNKNOWN = { caller: profile.hiddenCode, site: -1 };

/** @param {number} location */
function functionAt(location) {
  return sure(measured.locations[location])[0];
}

/**
 * @param {Origin} one
 * @param {Origin} other
 */
function either(one, other) {
  if (one.caller !== other.caller) return UNKNOWN;
  return one.site === other.site ? one : { caller: one.caller, site: -1 };
}

/**
 * By hidden function. Samples can miss a caller, so one that was not counted has no known origin.
 * @param {(id: number) => boolean} isHidden
 * @param {import("#regions").Region | null} region
 */
export function originsOf(isHidden, region) {
  const arcs = measured.arcs.filter(([, , , , innermost]) => region?.hasCount(innermost) ?? true);
  const counted = new Set(arcs.map(([, , entry]) => functionAt(entry)));
  /** @type {[id: number, origin: Origin][]} */
  const waiting = profile.names.flatMap((_, id) =>
    isHidden(id) && !counted.has(id) ? [[id, UNKNOWN]] : [],
  );
  /** @type {Map<number, Set<number>>} */
  const callees = new Map();
  const add = (/** @type {number} */ site, /** @type {number} */ entry) => {
    const [caller, callee] = [functionAt(site), functionAt(entry)];
    if (!isHidden(callee)) return;
    if (isHidden(caller)) callees.set(caller, (callees.get(caller) ?? new Set()).add(callee));
    else waiting.push([callee, { caller, site }]);
  };
  for (const [, site, entry] of arcs) add(site, entry);
  for (const [location, caller] of measured.frames)
    if (caller >= 0) add(sure(measured.frames[caller])[0], location);

  /** @type {Map<number, Origin>} */
  const origins = new Map();
  for (const [id, found] of waiting) {
    const known = origins.get(id);
    const origin = either(known ?? found, found);
    if (known?.caller === origin.caller && known.site === origin.site) continue;
    origins.set(id, origin);
    for (const callee of callees.get(id) ?? []) waiting.push([callee, origin]);
  }
  return origins;
}
