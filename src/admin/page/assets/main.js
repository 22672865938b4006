// Keeps the page current: it asks for the status every second, and for the open view less often.

import { getStatus, logIn, logOut, Refusal, sessionOf } from "./api.js";
import { h, update } from "./dom.js";
import { sentence } from "./format.js";
import { login, notices, top } from "./frame.js";
import { lock } from "./lock.js";
import { locks } from "./locks.js";
import { overview, verdict } from "./overview.js";
import { empty, notice } from "./parts.js";
import { currentPlace, link } from "./place.js";
import { clients, hot, slowlog } from "./traffic.js";

const STATUS_PAUSE_MS = 1000;
const VIEW_PAUSE_MS = 2000;
/** A view that is slow to load, such as a search, leaves the masters alone for this much longer. */
const VIEW_REST_FACTOR = 10;
const VIEWS = new Map(Object.entries({ locks, lock, hot, slowlog, clients }));

const state = {
  /** @type {Status | null} */
  status: null,
  isCutOff: false,
  loginFault: "",
  /** @type {Child} */
  body: null,
  loading: new AbortController(),
  /** What `body` is for. */
  opened: "",
};

function whereWeAre() {
  const [place, pools] = [currentPlace(), state.status?.pools ?? []];
  const pool = place.pool ? pools.find(({ name }) => name === place.pool) : pools.at(0);
  place.pool = pool?.name ?? place.pool;
  const user = sessionOf(place.pool)?.user;
  const mayLook = user !== undefined || state.status?.needs_login === false;
  return { place, pool, user, mayLook, view: VIEWS.get(place.view) };
}

function draw() {
  const { place, pool, user, mayLook, view } = whereWeAre();
  const opened = pool && mayLook && view ? link(place) : "";
  if (opened !== state.opened) {
    state.loading.abort();
    Object.assign(state, { opened, loading: new AbortController(), body: null });
    if (opened && view) keepLoading(view, place, state.loading.signal);
  }
  const content = () => {
    if (!state.status) return null;
    if (state.status.pools.length === 0)
      return empty("Starting", "The pools will show in a moment.");
    if (!pool)
      return empty("There is no such pool", "A reload may have removed it. Choose one above.");
    if (!view) return overview(pool);
    if (!mayLook) return login(pool, state.loginFault);
    return [view.head(place), state.body ?? h("p.empty.faint", { role: "status" }, "Loading…")];
  };
  const key = [place.pool, place.view, mayLook].join();
  update(document.getElementById("page") ?? document.body, [
    top(state.status, place, state.isCutOff, user),
    h(
      "main",
      {},
      h("div.notices", {}, notices(state.status, state.isCutOff)),
      h(`div.view${state.isCutOff ? ".old" : ""}`, { "data-key": key }, content()),
    ),
  ]);
  const news = state.isCutOff ? "Offline" : pool && `${pool.name}: ${verdict(pool).title}`;
  document.title = news ? `${news} · redlock-proxy` : "redlock-proxy";
}

/**
 * Also waits for a hidden tab to be looked at again.
 * @param {number} ms
 */
async function pause(ms) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  await new Promise(requestAnimationFrame);
}

async function keepStatus() {
  for (;;) {
    const status = await getStatus().catch(() => null);
    Object.assign(state, { status: status ?? state.status, isCutOff: !status });
    draw();
    await pause(STATUS_PAUSE_MS);
  }
}

/**
 * @param {View} view
 * @param {Place} place
 * @param {AbortSignal} signal
 */
async function keepLoading(view, place, signal) {
  const show = (/** @type {Child} */ body) => {
    if (signal.aborted) return;
    state.body = body;
    draw();
  };
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    const began = performance.now();
    let restFactor = VIEW_REST_FACTOR;
    try {
      show(await view.load(place, signal, isFirst ? show : () => {}));
    } catch (error) {
      restFactor = 0;
      if (error instanceof Refusal && error.status === 401 && !signal.aborted) {
        logOut(place.pool);
        state.loginFault = error.message;
      }
      show(notice("bad", "This cannot be shown just now.", sentence(faultOf(error))));
    }
    await pause(Math.max(VIEW_PAUSE_MS, (performance.now() - began) * restFactor));
  }
}

/** @param {unknown} error */
function faultOf(error) {
  return error instanceof Refusal ? error.message : "the proxy did not answer";
}

/** @param {HTMLFormElement} form */
async function submit(form) {
  const [{ place }, fields] = [whereWeAre(), new FormData(form)];
  const field = (/** @type {string} */ name) => `${fields.get(name)}`;
  switch (form.dataset.action) {
    case "search":
      location.hash = link({ ...place, search: field("search"), cursors: "" });
      break;
    case "until":
      location.hash = link({ ...place, until: `${new Date(field("until")).getTime() + 999}` });
      break;
    case "log-in":
      state.loginFault = await logIn(place.pool, field("user"), field("password")).then(
        () => "",
        faultOf,
      );
      break;
    case "log-out":
      logOut(place.pool);
      break;
  }
  draw();
}

addEventListener("hashchange", draw);
addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target instanceof HTMLFormElement) submit(event.target);
});
keepStatus();
