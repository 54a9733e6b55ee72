// Matching and shortening the names of functions, for the page and for the flame graph's own file.

/**
 * Divides text where a separator stands outside all brackets. An operator's signs are no brackets.
 * @param {string} text
 * @param {string} separator
 */
function divide(text, separator) {
  const pieces = [""];
  let depth = 0;
  for (const [token] of text.matchAll(/\boperator\b(?:\(\)|[-<>=]+(?!…)| [\w: ]+)?|::|->|./gs)) {
    if (depth === 0 && token === separator) pieces.push("");
    else pieces[pieces.length - 1] += token;
    if ("<({[".includes(token)) depth++;
    else if (">)}]".includes(token)) depth = Math.max(0, depth - 1);
  }
  return pieces;
}

/**
 * The parts of a name, which together are all of it. `kind` and `method` are its `Class::method`,
 * and `number` tells it from other functions that have the same.
 * @param {string} name
 */
export function parts(name) {
  const [number = ""] = name.match(/ #\d+$/) ?? [];
  const scopes = divide(name.slice(0, name.length - number.length), "::");
  const last = scopes.pop() ?? "";
  const method = divide(last, "(")[0] || last;
  // A lambda's number means nothing without the function that it is in.
  const inner = scopes.splice(scopes.at(-1)?.startsWith("{") ? -2 : -1);
  const [outer, kind] = [scopes, inner].map((all) => all.map((scope) => `${scope}::`).join(""));
  return { outer: outer ?? "", kind: kind ?? "", method, rest: last.slice(method.length), number };
}

/** @param {string} text */
function withoutTypes(text) {
  let [before, after] = ["", text];
  while (before !== after)
    [before, after] = [
      after,
      after.replace(/(?<!\boperator<?)<[^<>]*>|(?<!\boperator)\([^()]*\)/g, ""),
    ];
  return after;
}

/**
 * @param {string} text
 * @param {number} length
 */
function cut(text, length) {
  const characters = [...text];
  return characters.length <= length ? text : `${characters.slice(0, length - 1).join("")}…`;
}

/**
 * Shortens a name to so many characters. `Class::method` is the last to go.
 * @param {string} name
 * @param {number} room
 */
export function fit(name, room) {
  if (name.length <= room) return name;
  const whole = parts(name);
  const length = Math.floor(room) - whole.number.length;
  if (length < 3) return "";
  const [outer, kind, method] = [
    withoutTypes(whole.outer),
    withoutTypes(whole.kind),
    withoutTypes(whole.method),
  ];
  const tries = [whole.outer + whole.kind + whole.method, outer + kind + method, kind + method];
  const spare = length - method.length - "::".length;
  if (kind && spare >= 4) tries.push(`${cut(kind.slice(0, -2), spare)}::${method}`);
  return (
    (tries.find((form) => form && form.length <= length) ?? cut(method || name, length)) +
    whole.number
  );
}

/** With more repetitions and groups, or a longer text, a regular expression could take minutes. */
const [MOST_REPETITIONS, MOST_GROUPS, LONGEST_TEXT] = [3, 4, 120];

/**
 * The search as a regular expression, if it has a sign that no name and no pattern would have.
 * @param {string} search
 */
function expression(search) {
  const outsideNames = search.replace(/\boperator[|^]+=?(?!\w)|\[abi:\w*\]/g, "");
  if (!/[|^\\]|\$$|\.[*+]|\w\[[^\]]+\]/.test(outsideNames)) return null;
  const signs = search.replace(/\\./g, "");
  const count = (/** @type {RegExp} */ sign) => signs.match(sign)?.length ?? 0;
  if (count(/[*+?{]/g) > MOST_REPETITIONS || count(/\(/g) > MOST_GROUPS || /\)[*+{]/.test(signs))
    return null;
  try {
    // While `malloc|free` is being typed, `malloc|` would match everything.
    const compiled = new RegExp(search.replace(/(?<![\\|])\|$/, ""), "i");
    return compiled.test("") ? null : compiled;
  } catch {
    return null;
  }
}

/** What to say when a search finds nothing. */
export const SEARCH_HELP =
  "A search takes parts of a name, a pattern such as luaH_*, or a simple regular expression such as malloc|free.";

/** @param {string} name The ways to write it without types and parameters, the longest first. */
function plainNames(name) {
  const { outer, kind, method } = parts(withoutTypes(name));
  return [(outer + kind).split(" ").at(-1) + method, kind + method, method];
}

/**
 * Whether a search spells out this name, and not just a part of it.
 * @param {string} search
 * @param {string} name
 */
export function isExactly(search, name) {
  return [name, ...plainNames(name)].includes(search.trim());
}

/**
 * A test of whether a function, or a line, has every word of a search. A word may be a part of
 * any of its texts, or of its name without types. A word, or the whole search, may also be a
 * pattern with `*` or `?` for a whole name, as on the command line. Or the search is a regular
 * expression, as in other flame graphs.
 * @param {string} search
 * @returns {(name: string, ...others: string[]) => boolean}
 */
export function matcher(search) {
  const words = search.toLowerCase().split(" ").filter(Boolean);
  const regular = expression(search.trim());
  return (name, ...others) => {
    const texts = [name, ...others].map((text) => text.toLowerCase());
    const bare = withoutTypes(name.toLowerCase());
    const wholes = () => [...texts, ...plainNames(bare)];
    const isNamed = (/** @type {string} */ pattern) =>
      /[*?]/.test(pattern) && wholes().some((whole) => isMatch(pattern, whole));
    const has = (/** @type {string} */ word) =>
      bare.includes(word) || texts.some((text) => text.includes(word)) || isNamed(word);
    if (words.every(has) || (words.length > 1 && isNamed(words.join(" ")))) return true;
    if (!regular) return false;
    return [bare, ...wholes()].some((text) => text.length <= LONGEST_TEXT && regular.test(text));
  };
}

/**
 * A regular expression could take minutes over a pattern with many stars.
 * @param {string} pattern
 * @param {string} text
 */
function isMatch(pattern, text) {
  let [at, star, resumed] = [0, -1, 0];
  for (let next = 0; next < text.length; ) {
    if (pattern[at] === "*") [star, resumed] = [++at, next];
    else if (pattern[at] === "?" || pattern[at] === text[next]) [at, next] = [at + 1, next + 1];
    else if (star >= 0) [at, next] = [star, ++resumed];
    else return false;
  }
  return /^\**$/.test(pattern.slice(at));
}
