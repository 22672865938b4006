import { types } from "node:util";
import type { RedisOptions } from "ioredis";
import { type Command, type LockInfo, type LockOptions, Request, readInfo } from "./commands.js";
import { LostError } from "./errors.js";
import { acquire, type Lease } from "./lease.js";
import { type Bounds, Proxies, readUrls } from "./proxies.js";

const DEFAULT_URL = "redis://127.0.0.1:22121";
const WATCH_TIME = 10_000;
/** A watch rides out an outage of at least this long. */
const OUTAGE_TIME = 20_000;

type Names = string | readonly string[];
type Work<T> = (lease: Lease) => T | Promise<T>;

export interface ClientOptions extends Pick<RedisOptions, "username" | "password" | "db" | "tls"> {
  /** A proxy that is silent for this many milliseconds is passed over. Default: 2,000. */
  timeout?: number;
}

/** Takes locks through one or more proxies. All tasks may share it. */
export class Client implements AsyncDisposable {
  readonly #proxies: Proxies;

  /**
   * `urls` is a list, or one string with commas. It defaults to $REDLOCK_URL, or else
   * redis://127.0.0.1:22121.
   */
  constructor(urls?: string | readonly string[], options: ClientOptions = {}) {
    const { timeout = 2000, ...connection } = options;
    const listed = readUrls(urls ?? (process.env.REDLOCK_URL || DEFAULT_URL));
    this.#proxies = new Proxies(listed, timeout, connection);
  }

  /**
   * Holds the lock, or all of several, while `work` runs, and gives its result. If the lock was lost
   * this throws a LostError; or an AggregateError of both, if the work had an error of its own.
   */
  lock<T>(names: Names, work: Work<T>): Promise<T>;
  lock<T>(names: Names, options: LockOptions, work: Work<T>): Promise<T>;
  async lock<T>(names: Names, ...rest: [Work<T>] | [LockOptions, Work<T>]): Promise<T> {
    const [options, work] = rest.length === 1 ? [{}, rest[0]] : rest;
    if (typeof work !== "function") throw new TypeError("lock needs a function; or use acquire");
    if (types.isGeneratorFunction(work)) {
      throw new TypeError("a generator would run after the release: use acquire inside it");
    }
    const lease = await this.acquire(names, options);
    let result: T;
    try {
      lease.check();
      result = await work(lease);
    } catch (error) {
      await lease.release().catch((loss: LostError) => {
        throw combine(error, loss);
      });
      throw error;
    }
    await lease.release();
    return result;
  }

  /** Holds the lock until the lease is released, as by `await using`. */
  async acquire(names: Names, options: LockOptions = {}): Promise<Lease> {
    return acquire(this.#proxies, new Request(names, options), options.signal);
  }

  /** Who holds the lock; null if it is free. */
  info(name: string, { signal }: { signal?: AbortSignal } = {}): Promise<LockInfo | null> {
    return this.#askInfo(["LOCKINFO", name], name, 0, { signal });
  }

  /** Yields `info` now, and again whenever the holder has changed. */
  async *watch(
    name: string,
    { signal }: { signal?: AbortSignal } = {},
  ): AsyncGenerator<LockInfo | null, never> {
    let last = await this.info(name, { signal });
    yield last;
    for (;;) {
      const command: Command = ["LOCKWATCH", name, last?.fence ?? 0, WATCH_TIME];
      const until = performance.now() + WATCH_TIME + OUTAGE_TIME;
      const info = await this.#askInfo(command, name, WATCH_TIME, { until, signal });
      if (info?.fence !== last?.fence) {
        last = info;
        yield info;
      }
    }
  }

  /** Leases that are still held count as lost, and are left to run out. */
  close(): Promise<void> {
    return this.#proxies.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #askInfo(
    command: Command,
    name: string,
    wait: number,
    bounds: Bounds,
  ): Promise<LockInfo | null> {
    const proxies = this.#proxies;
    const reply = await proxies.ask(
      (proxy, signal) =>
        proxies.callWaiting<string[] | null>(proxy, command, { name, wait }, signal),
      bounds,
    );
    return reply && readInfo(reply);
  }
}

function combine(error: unknown, loss: LostError): unknown {
  if (error instanceof LostError) return error;
  // Node.js's own functions wrap the reason of the signal that aborted them.
  if (error instanceof Error && error.cause === loss) return loss;
  return new AggregateError([error, loss], `${String(error)}. Also, ${loss.message}`);
}
