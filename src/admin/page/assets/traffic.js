// Hot names, the slow log, and the clients.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, duration, short, size, whole } from "./format.js";
import { badge, card, empty, faint, heading, named, table } from "./parts.js";
import { linkToLock } from "./place.js";

/** @type {View} */
export const hot = {
  head: () => heading("Hot locks and keys", "Estimates for the last minute, on this proxy."),

  async load(place, signal) {
    /** @type {{ locks: HotNames, keys: HotNames }} */
    const { locks, keys } = await get("hot", place.pool, signal);
    const lockLink = (/** @type {Name} */ name) =>
      h("a", { href: linkToLock(place, name.id) }, named(name.text));
    return h(
      "div.columns",
      {},
      card(
        "Locks",
        "by refusals and waits",
        ranking(locks, lockLink) ?? empty("No contention", "No LOCK was refused or had to wait."),
      ),
      card(
        "Keys",
        "by requests",
        ranking(keys, (name) => named(name.text)) ??
          empty("No traffic", "No command has named a key."),
      ),
    );
  },
};

/**
 * @param {HotNames} names
 * @param {(name: Name) => Child} show
 */
function ranking(names, show) {
  const items = names.map(({ name, count }) => {
    const bar = h("progress", { max: names[0].count, value: count, "aria-hidden": "true" });
    return h("li", {}, h("div.row", {}, show(name), h("span", {}, short(count))), bar);
  });
  return items.length > 0 ? h("ol.ranking", {}, items) : null;
}

/** @type {View} */
export const slowlog = {
  head: () =>
    heading(
      "Slow log",
      "Newest first, on this proxy. Of a run of entries for one shard, the oldest is the likely cause.",
    ),

  async load(place, signal) {
    /** @type {{ threshold: number, count: number, entries: SlowEntry[] }} */
    const { threshold, count, entries } = await get("slowlog", place.pool, signal);
    const rows = entries.map((entry) => [
      named(entry.arguments.join(" ")),
      duration(entry.took),
      entry.shard ? named(entry.shard) : "–",
      client(entry.name, entry.address, `${entry.user} · client ${entry.client}`),
      clock(entry.at),
    ]);
    const body =
      rows.length > 0
        ? table(["Command", "#Took", "Shard", "Client", "#At"], rows)
        : empty(
            "Nothing has been slow",
            `A request that takes ${duration(threshold)} or longer will show here.`,
          );
    return card(`${duration(threshold)} or longer`, shown(rows.length, count), body);
  },
};

/** @type {View} */
export const clients = {
  head: () =>
    heading("Clients", [
      "Connected to this proxy. ",
      h("code", {}, "CLIENT KILL ID id"),
      " disconnects one.",
    ]),

  async load(place, signal) {
    /** @type {{ count: number, clients: Connected[] }} */
    const { count, clients } = await get("clients", place.pool, signal);
    const rows = clients.map((it) => [
      client(it.name, it.address, `client ${it.id}`),
      it.user,
      [
        it.command?.toUpperCase().replace("|", " ") ?? "–",
        " ",
        it.blocked && badge("warn", "waiting"),
      ],
      it.idle > 0 ? duration(it.idle) : "–",
      it.age > 0 ? duration(it.age) : "just now",
      size(it.bytes),
    ]);
    const body =
      rows.length > 0
        ? table(["Client", "User", "Last command", "#Idle", "#Connected", "#Buffers"], rows)
        : empty("Nobody is connected", "Clients show here as soon as they connect.");
    return card("Connected now", shown(rows.length, count), body);
  },
};

/**
 * @param {string} name
 * @param {string} address
 * @param {string} more
 */
function client(name, address, more) {
  return [named(name || address), h("br"), faint(name && `${address} · `, more)];
}

/**
 * @param {number} rows
 * @param {number} all
 */
function shown(rows, all) {
  return rows < all ? `${rows} of ${whole(all)}` : whole(all);
}
