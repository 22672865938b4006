// Locks through redlock-proxy, with ioredis. All tasks may share one Locks.
// This is one file to paste. The package in clients/node also renews, and moves between proxies.
//
//   const lease = await locks.acquire("orders", 10_000, 30_000);
//   try { await work(lease.fence); } finally { await lease.release(); }
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { Redis, ReplyError } from "ioredis";

const TIMEOUT_MS = 5000;

/** Someone else holds the lock. */
export class BusyError extends Error {}
/** Too few masters answered to decide. */
export class NoQuorumError extends Error {}
/** The lease ran out or was broken: someone else may have held the lock since. */
export class LostError extends Error {}

type Grant = [token: string, validity: number, fence: number, waited: number];

/** One acquisition. */
export class Lease {
  readonly name: string;
  readonly token: string;
  readonly fence: number;
  readonly #client: Redis;
  #deadline: number;

  constructor(client: Redis, name: string, sent: number, [token, validity, fence, waited]: Grant) {
    this.name = name;
    this.token = token;
    this.fence = fence;
    this.#client = client;
    this.#deadline = sent + waited + validity;
  }

  /** Stop before this reaches 0. */
  remainingMs(): number {
    return Math.max(0, Math.floor(this.#deadline - performance.now()));
  }

  /** Makes the lease last at least ttlMs from now. */
  async extend(ttlMs: number): Promise<void> {
    const sent = performance.now();
    const args = [this.name, this.token, ttlMs, "RESET"];
    const validity = await call<number>(this.#client, "EXTEND", args);
    this.#deadline = sent + validity;
    if (validity === 0) throw new LostError(this.name);
  }

  async release(): Promise<void> {
    this.#deadline = 0;
    const released = await call<number>(this.#client, "UNLOCK", [this.name, this.token]);
    if (released === 0) throw new LostError(this.name);
  }
}

export class Locks {
  readonly #url: string;
  readonly #shared: Redis;

  constructor(url: string) {
    this.#url = url;
    this.#shared = connect(url, TIMEOUT_MS);
  }

  async acquire(name: string, ttlMs: number, waitMs = 0): Promise<Lease> {
    // On the shared connection, a WAIT would hold back every other task's reply.
    const own = waitMs > 0 ? connect(this.#url, TIMEOUT_MS + waitMs) : undefined;
    const sent = performance.now();
    const owner = `${hostname()}:${process.pid}`;
    const args = [name, ttlMs, "WAIT", waitMs, "ID", randomUUID(), "OWNER", owner];
    const reply = call<Grant | null>(own ?? this.#shared, "LOCK", args);
    const grant = await reply.finally(() => own?.disconnect());
    if (grant === null) throw new BusyError(name);
    const lease = new Lease(this.#shared, name, sent, grant);
    // Clocks drift over a long wait, so take a fresh deadline.
    if (performance.now() - sent > 1000) await lease.extend(ttlMs);
    return lease;
  }

  close(): void {
    this.#shared.disconnect();
  }
}

function connect(url: string, commandTimeout: number): Redis {
  return new Redis(url, {
    commandTimeout,
    // When the connection drops, fail its commands: `call` decides what to send again.
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    retryStrategy: () => 200,
  });
}

/** Sends it again if the connection fails. The lock's ID makes that safe. */
async function call<T>(client: Redis, command: string, args: (string | number)[]): Promise<T> {
  try {
    const again = (error: Error) =>
      error instanceof ReplyError ? Promise.reject(error) : client.call(command, args);
    return (await client.call(command, args).catch(again)) as T;
  } catch (error) {
    const noQuorum = error instanceof Error && error.message.startsWith("NOQUORUM");
    throw noQuorum ? new NoQuorumError(error.message) : error;
  }
}
