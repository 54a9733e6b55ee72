// Making elements. Text only ever becomes a text node, so no name can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function is a listener, and `false` is left out.
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, String(value));
  }
  fill(element, children);
  return element;
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, children = []) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, children = []) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} click
 * @param {Attributes} attributes
 */
export function button(label, click, attributes = {}) {
  return html("button", { type: "button", click, ...attributes }, [label]);
}

/**
 * For a click that puts something else under the pointer, on which a double click must not act.
 * @param {() => unknown} action
 */
export function once(action) {
  return (/** @type {MouseEvent} */ event) => event.detail < 2 && action();
}

/** @param {string} text What to say in place of a view that has nothing to show. */
export function blank(text) {
  return html("p", { class: "blank" }, [text]);
}

/** @param {Child[]} children What a reader must know, or the figures beside it would mislead. */
export function notice(children) {
  return html("p", { class: "notice" }, children);
}

/**
 * Scrolls a panel to something in it. `scrollIntoView` would scroll the document too.
 * @param {Element} panel
 * @param {Element | null} element
 * @param {number} margin The pixels to leave around it. With more than there are, it is centred.
 */
export function reveal(panel, element, margin) {
  if (!element) return;
  const [outer, inner] = [panel.getBoundingClientRect(), element.getBoundingClientRect()];
  /** @type {(start: number, size: number, room: number) => number} */
  const shift = (start, size, room) => {
    const gap = Math.min(margin, (room - size) / 2);
    return size > room ? 0 : Math.min(start - gap, Math.max(0, start + size + gap - room));
  };
  panel.scrollBy(
    shift(inner.left - outer.left, inner.width, panel.clientWidth),
    shift(inner.top - outer.top, inner.height, panel.clientHeight),
  );
}

/**
 * Puts a new table into a panel. While its subject stays the same, so does the reader's place.
 * @param {HTMLElement} panel
 * @param {Element} table
 * @param {string} subject
 * @param {() => Element | null} start Gives the row that a new subject starts at.
 */
export function redraw(panel, table, subject, start) {
  const { scrollLeft, scrollTop } = panel;
  const hadFocus = panel.contains(document.activeElement);
  fill(panel, [table]);
  const row = start();
  if (subject === panel.dataset.subject && scrollTop > 0) panel.scrollTo(scrollLeft, scrollTop);
  else {
    panel.scrollTo(0, 0);
    reveal(panel, row, Infinity);
  }
  panel.dataset.subject = subject;
  if (hadFocus) panel.focus({ preventScroll: true });
}

/**
 * Redraws something, and gives the keyboard back to the button that had it, or to the next best.
 * @param {HTMLElement} holder
 * @param {Child[]} children
 * @param {() => HTMLElement} fallback
 */
export function refill(holder, children, fallback) {
  const buttons = () => [...holder.querySelectorAll("button")];
  const focused = buttons().find((button) => button === document.activeElement);
  fill(holder, children);
  if (!focused) return;
  const same = buttons().find((button) => button.textContent === focused.textContent);
  (same && !same.disabled ? same : fallback()).focus({ preventScroll: true });
}

/**
 * For what is known to be there, such as a row that an index refers to.
 * @template T
 * @param {T | null | undefined} value
 */
export function sure(value) {
  if (value === null || value === undefined) throw new Error("the page is damaged");
  return value;
}

/** @param {string} id */
export function byId(id) {
  return sure(document.getElementById(id));
}

/**
 * Runs the action that a key has, in place of whatever the browser would do.
 * @param {KeyboardEvent} event
 * @param {Record<string, () => unknown>} actions
 */
export function onKey(event, actions) {
  const action = actions[event.key];
  if (!action || event.ctrlKey || event.altKey || event.metaKey) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}
