// One acquisition, from its LOCK to its UNLOCK.
import type { Command, Grant, Request } from "./commands.js";
import {
  BusyError,
  LostError,
  RefusedError,
  StaleError,
  UnavailableError,
  UncertainError,
} from "./errors.js";
import { Failure } from "./pool.js";
import { BETWEEN_ROUNDS, type Proxies } from "./proxies.js";
import { afterRenewal, patienceOf, type Schedule, scheduleOf } from "./schedule.js";
import { MAX_DELAY, sleepUntil, unlessAborted, within } from "./timing.js";

/** Clocks drift over a longer wait, so the lease is renewed before it is used. */
const LONG_WAIT = 1000;
const FOR_EVER = 10 * 365 * 24 * 3600 * 1000;
/** Within the time for which a repeated UNLOCK is answered with 1. */
const RELEASE_TIME = 8000;
/** How long a failed or aborted acquisition holds up its caller. The rest is done behind it. */
const CANCEL_TIME = 1000;
/** The only replies to a fenced command that say it did not run, and may go to another proxy. */
const TURNED_AWAY = /^ERR (max number of clients reached|the proxy is shutting down;)/;

/** A held lock. */
export interface Lease extends AsyncDisposable {
  readonly names: readonly string[];
  /** Above that of every earlier holder. Send it with each write. */
  readonly fence: number;
  /** The secret with which any client can extend or release the lock. */
  readonly token: string;
  /** Aborts, with a LostError, when the work must stop. */
  readonly signal: AbortSignal;
  /** The milliseconds until the lease ends, unless it is renewed. */
  remaining(): number;
  /** Throws a LostError if the work must stop. Unlike `signal`, it needs no turn of the loop. */
  check(): void;
  /** Makes the lease last its ttl from now. Only needed with `renew: false`. */
  renew(): Promise<void>;
  /** Runs a Redis command unless its shard has seen a later holder. */
  fenced<T = unknown>(...command: Command): Promise<T>;
  /** Throws a LostError if the lock was lost meanwhile. */
  release(): Promise<void>;
}

export async function acquire(
  proxies: Proxies,
  request: Request,
  cancel?: AbortSignal,
): Promise<Lease> {
  cancel?.throwIfAborted();
  const until = performance.now() + request.wait;
  let [sent, mayBeGranted] = [0, false];
  try {
    const grant = await proxies.ask(
      (proxy, signal) => {
        sent = performance.now();
        const wait = Math.min(Math.max(0, until - sent), FOR_EVER);
        const line = { name: request.names[0], wait };
        const reply = proxies.callWaiting<Grant | null>(proxy, request.lock(wait), line, signal);
        return reply.catch((error: unknown) => {
          mayBeGranted ||= !(error instanceof Failure) || error.isUncertain;
          throw error;
        });
      },
      { until, signal: cancel },
    );
    if (grant === null) throw new BusyError(`${request} is busy`);
    mayBeGranted = true;
    return await Hold.start(proxies, request, sent, grant, cancel);
  } catch (error) {
    if (mayBeGranted) {
      const sending = insist(proxies, request.cancel(), proxies.timeout, request.ttl);
      const errand = proxies.addErrand(sending.then(ignore, ignore));
      await within(CANCEL_TIME, [], (signal) => unlessAborted(errand, signal)).catch(ignore);
    }
    throw error;
  }
}

class Hold implements Lease {
  readonly fence: number;
  readonly #token: string;
  readonly #proxies: Proxies;
  readonly #request: Request;
  readonly #loss = new AbortController();
  /** Aborts on a loss or a release. */
  readonly #upkeep = new AbortController();
  #schedule: Schedule;
  #trouble: string;
  #isGone = false;
  #alarm?: NodeJS.Timeout;
  #ending?: Promise<void>;

  static async start(
    proxies: Proxies,
    request: Request,
    sent: number,
    grant: Grant,
    cancel?: AbortSignal,
  ): Promise<Hold> {
    const hold = new Hold(proxies, request, sent, grant);
    const isOld = performance.now() >= Math.min(sent + LONG_WAIT, hold.#schedule.renew);
    if (isOld && !(await hold.#extend(cancel))) {
      throw new UnavailableError(`${request} was lost before it could be used`);
    }
    cancel?.throwIfAborted();
    proxies.closed.throwIfAborted();
    proxies.closed.addEventListener("abort", hold.#loseToClose);
    hold.#setAlarm();
    if (request.renew) hold.#keepRenewing().catch(ignore);
    return hold;
  }

  private constructor(proxies: Proxies, request: Request, sent: number, grant: Grant) {
    const [token, validity, fence, waited] = grant;
    this.fence = fence;
    this.#token = token;
    this.#proxies = proxies;
    this.#request = request;
    // The proxy's clock timed the wait, and may run faster than ours.
    const start = Math.min(performance.now(), sent + waited);
    this.#schedule = scheduleOf(start, validity, request.renew);
    this.#trouble = request.renew ? "no proxy renewed it in time" : "it was not renewed";
  }

  get names(): readonly string[] {
    return this.#request.names;
  }

  get token(): string {
    return this.#token;
  }

  get signal(): AbortSignal {
    return this.#loss.signal;
  }

  remaining(): number {
    if (this.#isGone || this.#ending) return 0;
    return Math.max(0, Math.floor(this.#schedule.end - performance.now()));
  }

  check(): void {
    // The timer is late if the event loop is blocked.
    if (!this.#ending && performance.now() >= this.#schedule.giveUp) this.#lose(this.#trouble);
    this.signal.throwIfAborted();
    if (this.#ending) throw new LostError(`${this.#request} has been released`);
  }

  async renew(): Promise<void> {
    this.check();
    try {
      const isHeld = await this.#extend(this.#upkeep.signal);
      if (this.#upkeep.signal.aborted) return;
      this.#isGone = !isHeld;
      if (isHeld) this.#setAlarm();
      else this.#lose("it ran out or was broken");
    } finally {
      this.check();
    }
  }

  async fenced<T = unknown>(...command: Command): Promise<T> {
    const request = this.#request.fenced(this.fence, command);
    return this.#proxies.ask(async (proxy, signal) => {
      this.check();
      try {
        return (await proxy.requests.call<T>([request], this.#proxies.timeout, signal))[0] as T;
      } catch (error) {
        const verdict = error instanceof Failure ? verdictOnFenced(error) : error;
        if (verdict instanceof StaleError) {
          this.#isGone = true;
          this.#lose("a shard has seen a later holder");
        }
        throw verdict;
      }
    });
  }

  async release(): Promise<void> {
    if (!this.#ending) {
      if (performance.now() >= this.#schedule.end) this.#lose(this.#trouble);
      this.#stop();
      // A listener of `signal` may have released it just now.
      this.#ending ??= this.#proxies.addErrand(this.#sendRelease());
    }
    await this.#ending;
    this.signal.throwIfAborted();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  async #extend(cancel?: AbortSignal): Promise<boolean> {
    let sent = 0;
    const validities = await this.#proxies.ask(
      (proxy, signal) => {
        sent = performance.now();
        return proxy.upkeep.call<number>(
          this.#request.extend(this.#token),
          this.#patience(),
          signal,
        );
      },
      { signal: cancel },
    );
    const validity = Math.min(...validities);
    if (validity > 0) {
      const renewal = scheduleOf(sent, validity, this.#request.renew);
      this.#schedule = afterRenewal(this.#schedule, renewal);
    }
    return validity > 0;
  }

  /** Its timers do not keep the process alive: a lease that is forgotten runs out. */
  async #keepRenewing(): Promise<void> {
    const { signal } = this.#upkeep;
    while (!signal.aborted) {
      await sleepUntil(this.#schedule.renew, signal, false);
      try {
        await this.renew();
      } catch (error) {
        this.#trouble = `it could not be renewed through ${(error as Error).message}`;
        const pause = Math.min(BETWEEN_ROUNDS, this.#patience());
        await sleepUntil(performance.now() + pause, signal, false);
      }
    }
  }

  #setAlarm(): void {
    clearTimeout(this.#alarm);
    const left = this.#schedule.giveUp - performance.now();
    if (left <= 0) this.#lose(this.#trouble);
    else this.#alarm = setTimeout(() => this.#setAlarm(), Math.min(left, MAX_DELAY)).unref();
  }

  async #sendRelease(): Promise<void> {
    const limit = Math.max(this.#schedule.end - performance.now(), CANCEL_TIME);
    try {
      const commands = this.#request.unlock(this.#token);
      const replies = await insist(this.#proxies, commands, this.#patience(), limit);
      // A later 0 may only mean that it ran out after the work had ended.
      if (replies.includes(0) && performance.now() < this.#schedule.end) {
        this.#lose("it was gone before it was released");
      }
    } catch (error) {
      const warning = `${this.#request} is left to run out: ${(error as Error).message}`;
      process.emitWarning(warning, "RedlockWarning");
    }
  }

  #patience(): number {
    return Math.min(this.#proxies.timeout, patienceOf(this.#schedule, this.#proxies.count));
  }

  readonly #loseToClose = (): void => this.#lose("its client was closed");

  /** It is not released yet, since the holder may still be working. */
  #lose(cause: string): void {
    this.#stop();
    this.#loss.abort(new LostError(`${this.#request} was lost: ${cause}`));
  }

  #stop(): void {
    this.#proxies.closed.removeEventListener("abort", this.#loseToClose);
    clearTimeout(this.#alarm);
    this.#upkeep.abort(null);
  }
}

function insist(
  proxies: Proxies,
  commands: Command[],
  patience: number,
  limit: number,
): Promise<number[]> {
  return within(Math.min(limit, RELEASE_TIME), [], (cancel) =>
    proxies.ask((proxy, signal) => proxy.upkeep.call<number>(commands, patience, signal), {
      until: Infinity,
      signal: cancel,
    }),
  );
}

/** A failure that is passed on leads to the next proxy, so it must be one where nothing ran. */
function verdictOnFenced(failure: Failure): Error {
  if (failure.isUncertain || failure.text.includes("may or may not have run")) {
    return new UncertainError(failure.message, { cause: failure.cause });
  }
  if (failure.text.startsWith("STALE fence ")) return new StaleError(failure.text);
  const isFinal = failure.isReply && !TURNED_AWAY.test(failure.text);
  return isFinal ? new RefusedError(failure.text) : failure;
}

function ignore(): void {}
