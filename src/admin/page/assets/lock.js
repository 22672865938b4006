// One lock: who holds it and waits for it now, and its history as a timeline.

import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, counted, duration, sentence } from "./format.js";
import { badge, card, empty, faint, heading, named, notice, pageLink, table } from "./parts.js";
import { link } from "./place.js";

/** @typedef {{ from: number, to: number }} Span */

/** As many as the proxy sends. */
const PAGE_GRANTS = 30;
const MAX_ROWS = 20;

/** @type {Record<Ending, Tone>} */
const TONES = { held: "info", released: "good", expired: "warn", broken: "bad", lost: "bad" };

/** @type {View} */
export const lock = {
  head: (place) => h("a.back", { href: link({ pool: place.pool, view: "locks" }) }, "← Held locks"),

  async load(place, signal) {
    /** @type {OneLock} */
    const { name, now, info, history } = await get("lock", place.pool, signal, {
      name: place.name,
      until: place.until,
    });
    const input = h("input", {
      type: "datetime-local",
      name: "until",
      step: 1,
      required: true,
      "aria-label": "Show grants until",
    });
    const jump = h("form", { "data-action": "until" }, input, h("button", {}, "Go to time"));
    const line = ("value" in info && !place.until && info.value?.line) || [];
    return [
      heading(named(name.text), null, history && jump),
      "error" in info
        ? notice("bad", "The masters cannot say who holds it.", info.error)
        : present(info.value),
      past(place, history, line, now),
    ];
  },
};

/** @param {Party} party */
function origin({ user, proxy, client }) {
  return proxy ? `${user} · ${proxy} · client ${client}` : "through another proxy";
}

/** @param {FullInfo | null} info */
function present(info) {
  if (!info) return card("Now", null, empty("Nobody holds this lock", "It is free to take."));
  const holds = info.holders.slice(0, MAX_ROWS).map((hold) => {
    return [
      named(hold.owner),
      badge("info", "holds"),
      faint(origin(hold)),
      duration(hold.age),
      duration(hold.ttl),
    ];
  });
  const waiters = info.line.slice(0, MAX_ROWS).map((waiter) => {
    return [
      named(waiter.owner),
      badge("warn", "waits"),
      faint(origin(waiter)),
      duration(waiter.waited),
      "–",
    ];
  });
  const foreign = [
    [
      named(info.owner),
      badge("info", "holds"),
      faint("not through a proxy"),
      "–",
      duration(info.ttl < 0 ? null : info.ttl),
    ],
  ];
  const unlisted =
    Math.max(info.holders.length - holds.length, 0) + Math.max(info.waiters - waiters.length, 0);
  return card(
    "Now",
    `${info.kind} · ${counted(info.holds, "hold")} · ${info.waiters} waiting · on ${counted(info.masters, "master")}`,
    table(
      ["Owner", "State", "From", "#For", "#Lease left"],
      [...(holds.length > 0 ? holds : foreign), ...waiters],
    ),
    unlisted > 0 &&
      h(
        "footer",
        {},
        faint(`${unlisted} more are not listed, such as those that wait at other proxies.`),
      ),
  );
}

/**
 * @param {Place} place
 * @param {OneLock["history"]} history
 * @param {Waiter[]} line
 * @param {number} now
 */
function past(place, history, line, now) {
  if (!history) {
    const help = [
      "Set ",
      h("code", {}, "locks.history"),
      " to see who held a lock, and how each hold ended.",
    ];
    return card("History", null, empty("This pool keeps no history", help));
  }
  if ("error" in history) return notice("bad", "No history just now.", sentence(history.error));
  const grants = history.value;
  const [newest, oldest] = [grants[0]?.granted_at, grants.at(-1)?.granted_at ?? 0];
  // The pages overlap, since several grants may share a millisecond.
  const older =
    grants.length === PAGE_GRANTS &&
    link({ ...place, until: `${oldest - Number(oldest === newest)}` });
  const key = (/** @type {Tone | "wait"} */ tone, /** @type {string} */ text) =>
    h(`span.key.${tone}`, {}, text);
  const keys = [
    key("wait", "waited"),
    key("info", "held"),
    key("good", "released"),
    key("warn", "expired"),
    key("bad", "broken or lost"),
  ];
  return card(
    "History",
    place.until ? `until ${clock(Number(place.until))}` : "newest first",
    grants.length > 0
      ? timeline(grants, line.slice(0, MAX_ROWS), now)
      : empty("No grant is on record", "History is kept for a limited time and size."),
    h(
      "footer",
      {},
      h("span.keys", {}, keys),
      pageLink("Newest", place.until !== "" && link({ ...place, until: "" })),
      pageLink("Older", older),
    ),
  );
}

/**
 * @param {Grant[]} grants
 * @param {Waiter[]} line
 * @param {number} now
 */
function timeline(grants, line, now) {
  const waits = line.map((waiter) => ({ from: now - waiter.waited, to: now }));
  const spans = [
    ...waits,
    ...grants.map((it) => ({ from: it.granted_at - it.waited, to: it.granted_at + it.held })),
  ];
  const all = {
    from: Math.min(...spans.map((it) => it.from)),
    to: Math.max(...spans.map((it) => it.to)),
  };
  const ticks = [all.from, (all.from + all.to) / 2, all.to].map((time) =>
    h("span", {}, clock(time)),
  );
  const waiting = line.map((waiter, index) => {
    return row(
      waiter,
      [bar("wait", waits[index], all)],
      badge("plain", "waiting"),
      `for ${duration(waiter.waited)} so far`,
    );
  });
  const granted = grants.map((grant) => {
    const { granted_at: at, waited, held, ended } = grant;
    const bars = [
      waited > 0 && bar("wait", { from: at - waited, to: at }, all),
      bar(TONES[ended], { from: at, to: at + held }, all),
    ];
    return row(grant, bars, badge(TONES[ended], ended), story(grant));
  });
  return [
    h("div.axis", { "aria-hidden": "true" }, h("div", {}, ticks)),
    h("ol.timeline", {}, waiting.toReversed(), granted),
  ];
}

/**
 * @param {Party} party
 * @param {Child} bars
 * @param {Child} state
 * @param {Child} text
 */
function row(party, bars, state, text) {
  return h(
    "li.grant",
    {},
    h("div.who", {}, named(party.owner)),
    h("svg", { "aria-hidden": "true" }, h("rect.track", { width: "100%", y: 8, height: 2 }), bars),
    state,
    h("p.origin", {}, origin(party)),
    h("p.story", {}, text),
  );
}

/**
 * @param {Tone | "wait"} tone
 * @param {Span} span
 * @param {Span} all
 */
function bar(tone, span, all) {
  const share = (/** @type {number} */ ms) =>
    `${((ms / Math.max(all.to - all.from, 1)) * 100).toFixed(2)}%`;
  const [y, height] = tone === "wait" ? [6, 6] : [2, 14];
  return h(`rect.${tone}`, {
    x: share(span.from - all.from),
    width: share(Math.max(span.to - span.from, (all.to - all.from) / 300, 0.01)),
    y,
    height,
    rx: 3,
  });
}

/** @param {Grant} grant */
function story({ granted_at, waited, no_quorum, held, broken_by, stale, fence }) {
  const wait = `waited ${duration(waited)}${no_quorum > 0 ? ` (${duration(no_quorum)} for a quorum)` : ""}`;
  const parts = [
    clock(granted_at),
    waited > 0 && wait,
    `held ${duration(held)}`,
    broken_by !== "" && ["broken by ", h("bdi", {}, broken_by)],
    stale > 0 && h("strong", {}, `${counted(stale, "stale write")} refused`),
    `fence ${fence}`,
  ];
  return parts.filter((part) => part).flatMap((part, index) => [index > 0 && " · ", part]);
}
