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
  const [outer, kind] = [scopes, inner].map((all) => all.map((it) => `${it}::`).join(""));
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
    (tries.find((it) => it && it.length <= length) ?? cut(method || name, length)) + whole.number
  );
}

/**
 * A test of whether a function, or a line, has every word of a search. A word may be a part of
 * any of its texts, or of its name without types. A word, or the whole search, may also be a
 * pattern with `*` or `?` for a whole name, as on the command line.
 * @param {string} search
 * @returns {(name: string, ...others: string[]) => boolean}
 */
export function matcher(search) {
  const words = search.toLowerCase().split(" ").filter(Boolean);
  return (name, ...others) => {
    const texts = [name, ...others].map((text) => text.toLowerCase());
    const bare = withoutTypes(name.toLowerCase());
    const isNamed = (/** @type {string} */ pattern) => {
      if (!/[*?]/.test(pattern)) return false;
      const { outer, kind, method } = parts(bare);
      const qualified = (outer + kind).split(" ").at(-1) + method;
      return [...texts, qualified, kind + method, method].some((it) => isMatch(pattern, it));
    };
    const has = (/** @type {string} */ word) =>
      bare.includes(word) || texts.some((text) => text.includes(word)) || isNamed(word);
    return words.every(has) || (words.length > 1 && isNamed(words.join(" ")));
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
