// Asks the proxy. A login's token is kept for this tab only, and the password not at all.

/** @typedef {{ user: string, token: string }} Session */

const TIMEOUT_MS = 9000;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} url
 * @param {string | null} authorization
 * @param {AbortSignal[]} signals
 */
async function request(url, authorization, ...signals) {
  const response = await fetch(url, {
    headers: authorization ? { authorization } : {},
    signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...signals]),
  });
  const body = await response.json();
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}

/** @returns {Promise<Status>} */
export function getStatus() {
  return request("api/status", null);
}

/**
 * @param {string} route
 * @param {string} pool
 * @param {AbortSignal} signal
 * @param {Record<string, string>} encoded parameters that are percent-encoded already
 */
export function get(route, pool, signal, encoded = {}) {
  const parameters = Object.entries({ pool: encodeURIComponent(pool), ...encoded });
  const query = parameters.filter(([, value]) => value).map((pair) => pair.join("="));
  const session = sessionOf(pool);
  return request(`api/${route}?${query.join("&")}`, session && `Bearer ${session.token}`, signal);
}

/**
 * @param {string} pool
 * @returns {Session | null}
 */
export function sessionOf(pool) {
  return JSON.parse(sessionStorage.getItem(`session ${pool}`) ?? "null");
}

/**
 * @param {string} pool
 * @param {string} user
 * @param {string} password
 */
export async function logIn(pool, user, password) {
  const login = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
  const session = await request(`api/session?pool=${encodeURIComponent(pool)}`, `Basic ${login}`);
  sessionStorage.setItem(`session ${pool}`, JSON.stringify(session));
}

/** @param {string} pool */
export function logOut(pool) {
  sessionStorage.removeItem(`session ${pool}`);
}
