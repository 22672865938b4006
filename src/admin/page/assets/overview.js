// A pool at a glance. It needs no login.

import { h } from "./dom.js";
import { counted, duration, sentence, short, whole } from "./format.js";
import { badge, card, faint, named, table } from "./parts.js";
import { plot } from "./plot.js";

/** @typedef {{ tone: Tone, title: string, text: string }} Verdict */

/** @type {Record<Tone, string>} */
const SIGNS = {
  good: "M7 12.5l3.5 3.5L17 9",
  warn: "M12 7v6M12 17v.01",
  bad: "M8 8l8 8M16 8l-8 8",
  info: "M12 11v6M12 7v.01",
  plain: "M8 12h8",
};

/** @param {Group} group */
const voters = (group) => group.masters.filter((master) => master.votes).length;

/** @param {Group} group */
const margin = (group) => voters(group) - group.needed;

/**
 * A pool is as safe as its weakest group.
 * @param {Pool} pool
 * @returns {Verdict}
 */
export function verdict(pool) {
  if (pool.mode === "off") {
    return { tone: "plain", title: "No locks", text: "This pool only forwards commands." };
  }
  if (pool.mode === "shards") {
    const down = pool.shards.filter((shard) => !shard.up).length;
    const text = "Each lock lives on one shard, whose crash can give it two holders.";
    return down > 0
      ? { tone: "bad", title: `${counted(down, "shard")} down`, text }
      : { tone: "info", title: "Single-master mode", text: `${text} It can take no failure.` };
  }
  const group = pool.groups?.toSorted((a, b) => margin(a) - margin(b))[0];
  if (!group) {
    return { tone: "warn", title: "Not known", text: "The pool's worker did not answer in time." };
  }
  const [spare, all] = [margin(group), group.masters.length];
  const of = group.name && ` of group ${group.name}`;
  const votes = `${voters(group)} of ${all} masters${of} vote, and a lock needs ${group.needed}.`;
  if (spare < 0) {
    const text = `${votes} No lock is granted or extended until ${-spare} more can vote.`;
    return { tone: "bad", title: "No quorum", text };
  }
  if (spare === 0) {
    return {
      tone: "warn",
      title: "Quorum at risk",
      text: `${votes} One more failure stops locks.`,
    };
  }
  const text = `${votes} It can take ${counted(spare, "more failure")}.`;
  return { tone: "good", title: "Quorum is safe", text };
}

/** @param {Pool} pool */
export function overview(pool) {
  const servers = [pool.groups?.map(masters), pool.shards.length > 0 && shards(pool.shards)];
  return [summary(pool), h("div.plots", {}, plots(pool)), h("div.columns", {}, servers)];
}

/** @param {Pool} pool */
function summary(pool) {
  const { tone, title, text } = verdict(pool);
  /** @type {[string, number][]} */
  const figures = [
    ["Clients", pool.clients],
    ["Waiting", pool.waiters],
    ["Kept alive", pool.keepalives],
    ["Slow requests", pool.slow_requests],
  ];
  const sign = h(
    "svg.sign",
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    h("path", { d: SIGNS[tone] }),
  );
  return h(
    `section.card.summary.${tone}`,
    {},
    h("div.verdict", { role: "status" }, sign, h("div", {}, h("h1", {}, title), h("p", {}, text))),
    h(
      "dl",
      {},
      figures.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, short(value)))),
    ),
  );
}

/** @param {Pool} pool */
function plots({ trend, mode, shards }) {
  /** @type {(field: Rate | Latency, label: string, tone: Tone) => import("./plot.js").Series} */
  const of = (field, label, tone) => ({ field, label, tone });
  const locks = [
    of("granted", "granted", "good"),
    of("busy", "busy", "warn"),
    of("no_quorum", "no quorum", "bad"),
  ];
  const requests = [of("requests", "received", "info"), of("errors", "failed at a shard", "bad")];
  const lockTimes = [of("lock_p50", "median", "info"), of("lock_p99", "p99", "plain")];
  const shardTimes = [of("shard_p50", "median", "info"), of("shard_p99", "p99", "plain")];
  return [
    mode !== "off" && plot("Locks a second", trend, locks, short),
    mode !== "off" && plot("LOCK latency", trend, lockTimes, duration),
    plot("Requests a second", trend, requests, short),
    shards.length > 0 && plot("Shard latency", trend, shardTimes, duration),
  ];
}

/** @param {Group} group */
function masters(group) {
  const title = group.name ? `Masters of ${group.name}` : "Masters";
  const aside = `${voters(group)} of ${group.masters.length} vote`;
  const list = h("ul.masters", {}, group.masters.map(master));
  return card(title, aside, list, group.change && change(group, group.change));
}

/** @param {Master} master */
function master({ name, votes, standing, reason, advice, wait, copied, round_trip }) {
  const isRejoining = !votes && copied !== null;
  const isComing = isRejoining || wait !== null || standing === "starting";
  const tone = votes ? "good" : isComing ? "warn" : "bad";
  const state = badge(tone, isRejoining ? "rejoining" : standing);
  const why = isRejoining
    ? "may have lost locks, so it is being given the live ones, and will then vote"
    : reason.replace(/(\d+) ms more/, (_, ms) => `${duration(Number(ms))} more`);
  const help = isRejoining ? "restart no other master meanwhile" : advice;
  const progress = isRejoining
    ? h("label", {}, h("progress"), `${counted(copied, "lock")} copied to it`)
    : wait && countdown(wait, "at most");
  return h(
    "li",
    {},
    h("div.row", {}, named(name), faint(votes && duration(round_trip)), state),
    !votes &&
      h(
        "div.detail",
        {},
        h("p", {}, `It ${why}.`),
        progress,
        help && h("p.faint", {}, sentence(help)),
      ),
  );
}

/**
 * @param {Group} group
 * @param {Countdown & { other: string[] }} change
 */
function change(group, change) {
  const own = group.masters.map(({ name }) => name);
  const differences = [
    ...own.filter((name) => !change.other.includes(name)).map((name) => `without ${name}`),
    ...change.other.filter((name) => !own.includes(name)).map((name) => `with ${name}`),
  ];
  return h(
    "div.detail.change",
    {},
    h(
      "p",
      {},
      h("strong", {}, "The list of masters is changing."),
      ` The list ${differences.join(" and ")} still counts.`,
    ),
    countdown(change, "once no proxy uses that list"),
  );
}

/**
 * @param {Countdown} countdown
 * @param {string} condition
 */
function countdown({ left, all }, condition) {
  const bar = h("progress", { max: Math.max(all, left, 1), value: Math.max(all - left, 0) });
  return h("label", {}, bar, `${duration(left)} left, ${condition}`);
}

/** @param {Shard[]} shards */
function shards(shards) {
  const rows = shards.map(({ name, up, requests, pending, errors, round_trip }) => [
    named(name),
    badge(up ? "good" : "bad", up ? "up" : "down"),
    short(requests),
    whole(pending),
    whole(errors),
    duration(up ? round_trip : null),
  ]);
  const columns = ["Shard", "State", "#Requests", "#Pending", "#Errors", "#Latency"];
  const aside = `${shards.filter((shard) => shard.up).length} of ${shards.length} up`;
  return card("Shards", aside, table(columns, rows));
}
