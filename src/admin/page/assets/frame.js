// What is around every view: the bar at the top, the pools, the tabs, and the login.

import { h } from "./dom.js";
import { duration, sentence } from "./format.js";
import { verdict } from "./overview.js";
import { empty, faint, notice } from "./parts.js";
import { link } from "./place.js";

const TABS = {
  overview: "Overview",
  locks: "Locks",
  hot: "Hot",
  slowlog: "Slow log",
  clients: "Clients",
};

/**
 * @param {Status | null} status
 * @param {Place} place
 * @param {boolean} isCutOff
 * @param {string | undefined} user
 */
export function top(status, place, isCutOff, user) {
  const bar = h(
    "div.bar",
    {},
    h(
      "a.brand",
      { href: "#" },
      h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }),
      "redlock-proxy",
    ),
    h(
      "span.faint.about",
      {},
      status &&
        `${status.host} · ${status.version} · up ${duration(status.uptime - (status.uptime % 1000))}`,
    ),
    h(`span.key.live.${isCutOff ? "bad" : "good"}`, {}, isCutOff ? "Offline" : "Live"),
    user !== undefined &&
      h("form", { "data-action": "log-out" }, h("button", { title: `You are ${user}` }, "Log out")),
  );
  const pools = status?.pools.map((pool) => {
    const { tone, title } = verdict(pool);
    const href = link({ pool: pool.name, view: place.view === "lock" ? "locks" : place.view });
    const attributes = {
      href,
      title: pool.listen,
      "aria-current": pool.name === place.pool && "true",
    };
    return h(
      "a",
      attributes,
      h(`span.key.pool.${isCutOff ? "plain" : tone}`, {}, pool.name),
      !isCutOff && faint(title),
    );
  });
  const tabs = Object.entries(TABS).map(([view, title]) => {
    const isCurrent = view === (place.view === "lock" ? "locks" : place.view);
    return h(
      "a",
      { href: link({ pool: place.pool, view }), "aria-current": isCurrent && "page" },
      title,
    );
  });
  const places = [
    h("nav.pools", { "aria-label": "Pools" }, pools),
    h("nav.tabs", { "aria-label": "Views" }, tabs),
  ];
  return h("header.top", {}, bar, h("div.places", {}, places));
}

/**
 * @param {Status | null} status
 * @param {boolean} isCutOff
 */
export function notices(status, isCutOff) {
  if (isCutOff) {
    const age = status && `What you see is from ${new Date(status.now).toLocaleTimeString()}. `;
    return notice("bad", "The proxy does not answer.", age, "This page keeps trying.");
  }
  return [
    status?.draining &&
      notice("warn", "This proxy is shutting down.", "It takes no new clients or locks."),
    status?.reload_failed &&
      notice("warn", "The last reload failed.", "The old settings carry on, and the log says why."),
  ];
}

/**
 * @param {Pool} pool
 * @param {string} fault why the last login failed or ended
 */
export function login(pool, fault) {
  if (!pool.has_admin) {
    const help = [
      "Names are shown only to a user with ",
      h("code", {}, "admin: true"),
      ". Add one under ",
      h("code", {}, "users"),
      ", and reload.",
    ];
    return h("section.card", {}, empty("This pool has no admin user", help));
  }
  const field = (
    /** @type {string} */ title,
    /** @type {import("./dom.js").Attributes} */ attributes,
  ) => {
    return h("label", {}, title, h("input", { required: true, ...attributes }));
  };
  return h(
    "form.card.login",
    { "data-action": "log-in" },
    h("h1", {}, "Log in"),
    h(
      "p.faint",
      {},
      `Locks, keys and clients are shown only to an admin user of the pool ${pool.name}.`,
    ),
    field("User", { name: "user", autocomplete: "username", autocapitalize: "off" }),
    field("Password", { name: "password", type: "password", autocomplete: "current-password" }),
    h("button.primary", {}, "Log in"),
    !isSecureContext &&
      notice(
        "warn",
        "This connection is not encrypted.",
        "Your password would cross the network in the clear. Give the proxy --admin-cert and --admin-key.",
      ),
    fault !== "" && notice("bad", sentence(fault)),
  );
}
