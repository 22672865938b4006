// Pieces that several views use.

import { h } from "./dom.js";

/**
 * @param {Tone} tone
 * @param {Child} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/**
 * A name that a client chose.
 * @param {string} text
 */
export const named = (text) => h("bdi.name", {}, text);

/** @param {Child[]} text */
export const faint = (...text) => h("span.faint", {}, text);

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} body
 */
export function card(title, aside, ...body) {
  const head = h("header", {}, h("h2", {}, title), aside && faint(aside));
  return h("section.card", { "aria-label": title }, head, body);
}

/**
 * @param {string} title
 * @param {Child[]} help
 */
export function empty(title, ...help) {
  return h("div.empty", {}, h("strong", {}, title), h("p", {}, help));
}

/**
 * @param {Tone} tone
 * @param {string} title
 * @param {Child[]} text
 */
export function notice(tone, title, ...text) {
  return h(`p.notice.${tone}`, { role: "alert" }, h("strong", {}, title), " ", text);
}

/**
 * @param {Child} title
 * @param {Child} text
 * @param {Child[]} tools
 */
export function heading(title, text, ...tools) {
  const words = h("div", {}, h("h1", {}, title), text && h("p.faint", {}, text));
  return h("div.heading", {}, words, tools);
}

/**
 * A column whose title starts with `#` holds numbers. On a phone each row becomes a block.
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const titles = columns.map((column) => column.replace("#", ""));
  const kind = (/** @type {number} */ index) => (columns[index].startsWith("#") ? ".number" : "");
  const head = titles.map((title, index) => h(`th${kind(index)}`, { scope: "col" }, title));
  const body = rows.map((row) => {
    const cells = row.map((cell, index) => {
      return h(`td${kind(index)}`, { "data-title": titles[index] }, cell);
    });
    return h("tr", {}, cells);
  });
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/**
 * @param {string} text
 * @param {string | false} href
 */
export function pageLink(text, href) {
  return h("a.button", { href, "aria-disabled": !href && "true" }, text);
}
