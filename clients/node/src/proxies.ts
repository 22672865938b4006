// The list of proxies, and moving from one to the next.
import { setMaxListeners } from "node:events";
import type { RedisOptions } from "ioredis";
import type { Command } from "./commands.js";
import { LockError, RefusedError, UnavailableError } from "./errors.js";
import { Failure, Pool } from "./pool.js";
import { sleepUntil, within } from "./timing.js";

export const BETWEEN_ROUNDS = 100;
const MAX_CALLS = 32;

/** It has three pools, so that renewals and releases wait for neither a line nor a shard. */
export type Proxy = Record<"upkeep" | "requests" | "waits", Pool>;

export interface Bounds {
  /** After each proxy has had a turn, they get more up to this time. */
  until?: number;
  signal?: AbortSignal;
}

/** ioredis would take an empty URL for localhost:6379, and `tls://` for plain TCP. */
export function readUrls(urls: string | readonly string[]): string[] {
  // Not at a comma in a password.
  const listed = typeof urls === "string" ? urls.split(/,(?![^/]*@)/) : [urls].flat();
  if (
    listed.some((url) => typeof url !== "string" || /^\s*(?!rediss?:|unix:)\w+:\/\//i.test(url))
  ) {
    throw new TypeError(
      "each URL must be a string, such as redis://host:port or rediss://host:port",
    );
  }
  return listed.map((url) => url.trim()).filter((url) => url !== "");
}

export class Proxies {
  readonly timeout: number;
  readonly #all: Proxy[];
  readonly #closing = new AbortController();
  readonly #errands = new Set<Promise<void>>();
  #current = 0;

  constructor(urls: readonly string[], timeout: number, options: RedisOptions) {
    if (typeof timeout !== "number") throw new TypeError("timeout must be of type number");
    if (urls.length === 0 || !(timeout > 0)) {
      throw new RangeError("give at least one URL, and a timeout above 0");
    }
    this.timeout = timeout;
    this.#all = urls.map((url) => ({
      upkeep: new Pool(url, options, MAX_CALLS),
      requests: new Pool(url, options, MAX_CALLS),
      waits: new Pool(url, options, Infinity),
    }));
    setMaxListeners(0, this.closed);
  }

  get count(): number {
    return this.#all.length;
  }

  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  ask<T>(
    attempt: (proxy: Proxy, signal: AbortSignal) => Promise<T>,
    { until = 0, signal: cancel }: Bounds = {},
  ): Promise<T> {
    return within(Infinity, [cancel, this.closed], async (signal) => {
      const failures = new Map<number, Failure>();
      const causes = (): string => [...failures.values()].map(({ message }) => message).join("; ");
      for (let tries = 1, index = this.#current; ; tries += 1) {
        try {
          return await attempt(this.#all[index] as Proxy, signal);
        } catch (error) {
          if (!(error instanceof Failure)) throw error;
          failures.set(index, error);
        }
        const next = (index + 1) % this.count;
        if (this.#current === index) this.#current = next;
        index = next;
        const refusals = [...failures.values()].filter(({ isRefusal }) => isRefusal);
        if (refusals.length === this.count) throw new RefusedError(causes());
        // One more than there are proxies, so that a lone one is asked again for a lost reply.
        if (tries > this.count) {
          if (performance.now() >= until) throw new UnavailableError(causes());
          await sleepUntil(performance.now() + BETWEEN_ROUNDS, signal);
        }
      }
    });
  }

  /** For a command that may rightly be silent for `wait` ms. */
  async callWaiting<T>(
    proxy: Proxy,
    command: Command,
    { name, wait }: { name: string; wait: number },
    cancel: AbortSignal,
  ): Promise<T> {
    const [reply] = await (wait === 0
      ? proxy.requests.call<T>([command], this.timeout, cancel)
      : within(Infinity, [cancel], (signal) =>
          Promise.race([
            proxy.waits.call<T>([command], wait + this.timeout, signal),
            this.#watchForTrouble(proxy, name, signal),
          ]),
        ));
    return reply as T;
  }

  /** Work that goes on behind its caller. `close` waits for it. */
  addErrand(errand: Promise<void>): Promise<void> {
    this.#errands.add(errand);
    return errand.finally(() => this.#errands.delete(errand));
  }

  async close(): Promise<void> {
    await Promise.allSettled(this.#errands);
    this.#closing.abort(new LockError("the client is closed"));
    for (const pool of this.#all.flatMap(Object.values<Pool>)) pool.closeIdle();
  }

  async #watchForTrouble(proxy: Proxy, name: string, signal: AbortSignal): Promise<never> {
    // With nowhere else to go, the place in line is worth keeping through a loss of quorum.
    const probe: Command = this.count === 1 ? ["PING"] : ["LOCKINFO", name];
    for (;;) {
      await sleepUntil(performance.now() + this.timeout, signal);
      try {
        await proxy.upkeep.call([probe], this.timeout, signal);
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        error.isUncertain = true;
        if (!error.isRefusal) throw error;
      }
    }
  }
}
