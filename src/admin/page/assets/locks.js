// The locks that are held now, a page at a time.

import { get } from "./api.js";
import { h } from "./dom.js";
import { counted, duration } from "./format.js";
import { badge, empty, faint, heading, named, pageLink, table } from "./parts.js";
import { link, linkToLock } from "./place.js";

/** The proxy ends a request when it has this many, or has searched for a while. */
const PAGE_LOCKS = 25;

/** @type {View} */
export const locks = {
  head(place) {
    const input = h("input", {
      type: "search",
      name: "search",
      value: place.search,
      placeholder: "Part of a name, or a glob",
      "aria-label": "Search locks",
      autocomplete: "off",
      spellcheck: "false",
    });
    const form = h(
      "form",
      { role: "search", "data-action": "search" },
      input,
      h("button", {}, "Search"),
    );
    return heading("Held locks", "Through any proxy, as the masters have them.", form);
  },

  async load(place, signal, draw) {
    const match = encodeURIComponent(globOf(place.search));
    /** @type {LockPage} */
    const page = { cursor: place.cursors.split(",").at(-1) || "0", locks: [] };
    for (;;) {
      /** @type {LockPage} */
      const more = await get("locks", place.pool, signal, { match, cursor: page.cursor });
      page.cursor = more.cursor;
      page.locks.push(...more.locks);
      if (page.cursor === "0" || page.locks.length >= PAGE_LOCKS) return list(place, page, false);
      draw(list(place, page, true));
    }
  },
};

/** @param {string} search */
function globOf(search) {
  return search.includes("*") ? search : `*${search.replace(/[?[\\]/g, "\\$&")}${search && "*"}`;
}

/**
 * @param {Place} place
 * @param {LockPage} page
 * @param {boolean} isSearching
 */
function list(place, page, isSearching) {
  const rows = page.locks.map((lock) => [
    h("a", { href: linkToLock(place, lock.name.id) }, named(lock.name.text)),
    [named(lock.owner), lock.holds > 1 && faint(` and ${lock.holds - 1} more`)],
    lock.kind,
    lock.waiters > 0 ? badge("warn", `${lock.waiters} waiting`) : faint("0"),
    lock.ttl < 0 ? "no expiry" : duration(lock.ttl),
  ]);
  const cursors = place.cursors ? place.cursors.split(",") : [];
  const to = (/** @type {string[]} */ cursors) => link({ ...place, cursors: cursors.join(",") });
  const state = isSearching
    ? "Still searching…"
    : `Page ${cursors.length + 1} · ${counted(rows.length, "lock")}`;
  const pager = h(
    "footer",
    {},
    faint(state),
    pageLink("Previous", cursors.length > 0 && to(cursors.slice(0, -1))),
    pageLink("Next", !isSearching && page.cursor !== "0" && to([...cursors, page.cursor])),
  );
  const body =
    rows.length > 0
      ? table(["Lock", "Owner", "Kind", "#Waiters", "#Lease left"], rows)
      : !isSearching && nothing(place);
  return h("section.card", {}, h("div", {}, body), pager);
}

/** @param {Place} place */
function nothing(place) {
  if (place.cursors) return empty("No more locks", "The earlier pages have them all.");
  if (!place.search) {
    return empty(
      "No lock is held",
      "Take one with ",
      h("code", {}, "LOCK orders 60000"),
      ", and it will show here.",
    );
  }
  const href = linkToLock(place, encodeURIComponent(place.search));
  return empty(
    "No held lock matches",
    "A free lock may still have a past: ",
    h("a", { href }, "see the history of ", named(place.search)),
    ".",
  );
}
