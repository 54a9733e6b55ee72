// A sortable table of any length. Only the rows in view are in the document.

import { fill, html, onKey, sure } from "#dom";

/**
 * @template T
 * @typedef {{
 *   slug: string, title: () => string, kind: string, key: (row: T) => number | string,
 *   show: (row: T) => import("#dom").Child[], style?: (row: T) => string,
 * }} Column `slug` is its name in the address, and `kind` a class of the style sheet. It is left out
 *   while it has no title.
 */

const ROW_HEIGHT = 24;
const SPARE_ROWS = 8;

/** @template T */
export class Grid {
  /** @type {T[]} */
  rows = [];
  cursor = -1;
  #order = "";
  #body = html("div", { class: "rows", role: "rowgroup" });

  /**
   * @param {string} id
   * @param {Column<T>[]} columns
   * @param {{
   *   point: (row: T, isByArrow: boolean) => void, open: (row: T) => void,
   *   tip: (row: T) => string, sort: (order: string) => void,
   * }} on
   */
  constructor(id, columns, on) {
    this.id = id;
    this.columns = columns;
    this.on = on;
    this.headers = columns.map(({ slug, kind }) =>
      html("div", { role: "columnheader", class: kind }, [
        html("button", { type: "button", click: () => this.#sortBy(slug) }),
      ]),
    );
    const head = html("div", { class: "row head", role: "row" }, this.headers);
    const attributes = { class: `grid ${id}`, role: "grid", tabindex: 0, "aria-label": id };
    this.element = html("div", attributes, [head, this.#body]);
    this.element.addEventListener("scroll", () => this.#draw());
    this.element.addEventListener("keydown", (event) => this.#onKey(event));
    this.#body.addEventListener("dblclick", () => this.#open());
    new ResizeObserver(() => this.#draw()).observe(this.element);
  }

  /**
   * @param {T[]} rows
   * @param {string} order The column to sort by, after a minus if that is to be in reverse.
   */
  show(rows, order) {
    this.#order = order;
    const isNamed = (/** @type {Column<T>} */ { slug, title }) =>
      slug === order.replace("-", "") && title() !== "";
    const sorted = Math.max(0, this.columns.findIndex(isNamed));
    const { key } = sure(this.columns[sorted]);
    const keyed = rows.map((row) => ({ row, key: key(row) }));
    // Numbers start from the greatest, and names from the least.
    const isDescending = (typeof keyed[0]?.key !== "string") !== order.startsWith("-");
    const sign = isDescending ? -1 : 1;
    keyed.sort((a, b) => (a.key < b.key ? -sign : a.key > b.key ? sign : 0));
    const current = this.rows[this.cursor];
    this.rows = keyed.map(({ row }) => row);
    this.cursor = current === undefined ? -1 : this.rows.indexOf(current);
    for (const [index, header] of this.headers.entries()) {
      const title = sure(this.columns[index]).title();
      sure(header.firstChild).textContent = title;
      header.hidden = title === "";
      const direction = isDescending ? "descending" : "ascending";
      header.ariaSort = index === sorted ? direction : null;
    }
    this.element.ariaRowCount = String(rows.length + 1);
    this.#body.style.height = `${rows.length * ROW_HEIGHT}px`;
    this.element.scrollTop = 0;
    this.#draw();
  }

  /** @param {number} index The row to mark and bring into view, or -1. */
  mark(index) {
    this.cursor = index;
    const { element } = this;
    if (index >= 0 && element.clientHeight > 0) {
      const least = this.#body.offsetTop + (index + 1) * ROW_HEIGHT - element.clientHeight;
      element.scrollTop = Math.min(Math.max(element.scrollTop, least), index * ROW_HEIGHT);
    }
    this.#draw();
  }

  /** @param {number} index */
  moveTo(index, isByArrow = false) {
    if (this.rows.length === 0) return;
    this.mark(Math.max(0, Math.min(index, this.rows.length - 1)));
    this.on.point(sure(this.rows[this.cursor]), isByArrow);
  }

  /** @param {string} column */
  #sortBy(column) {
    this.on.sort(column === this.#order ? `-${column}` : column);
  }

  #open() {
    const row = this.rows[this.cursor];
    if (row !== undefined) this.on.open(row);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (event.target !== this.element) return;
    const page = Math.floor(this.element.clientHeight / ROW_HEIGHT) - 2;
    const by = (/** @type {number} */ step) => () => this.moveTo(this.cursor + step, true);
    onKey(event, {
      ArrowDown: by(1),
      ArrowUp: by(-1),
      PageDown: by(page),
      PageUp: by(-page),
      Home: by(-Infinity),
      End: by(Infinity),
      Enter: () => this.#open(),
    });
  }

  /**
   * @param {T} row
   * @param {number} index
   */
  #row(row, index) {
    const shown = this.columns.filter(({ title }) => title() !== "");
    const cells = shown.map(({ kind, show, style }) =>
      html("div", { role: "gridcell", class: kind, style: style?.(row) ?? false }, show(row)),
    );
    const attributes = {
      id: `${this.id}-${index}`,
      class: "row",
      role: "row",
      title: this.on.tip(row),
      style: `top: ${index * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px`,
      "aria-rowindex": index + 2,
      "aria-selected": String(index === this.cursor),
      // The first click of two has already drawn this row afresh.
      click: () => index !== this.cursor && this.moveTo(index),
    };
    return html("div", attributes, cells);
  }

  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS;
    const drawn = this.rows.slice(first, end).map((row, at) => this.#row(row, first + at));
    fill(this.#body, drawn);
    this.element.setAttribute("aria-activedescendant", `${this.id}-${this.cursor}`);
  }
}
