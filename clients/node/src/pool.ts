// Connections to one proxy. A call has one to itself, so no reply queues behind another's.
import { Redis, type RedisOptions, ReplyError } from "ioredis";
import type { Command } from "./commands.js";
import { unlessAborted, within } from "./timing.js";

const MAX_IDLE = 32;
/** So that a client which is dropped without `close` leaks nothing. */
const IDLE_TIME = 60_000;
const PASSING_ERRORS = /^(NOQUORUM|ERR (max number of|too many|the proxy is shutting down))/;
/** This package does its own reconnecting and repeating, and reads RESP2. */
const OWN_OPTIONS = {
  protocol: 2,
  lazyConnect: true,
  enableReadyCheck: false,
  disableClientInfo: true,
  retryStrategy: null,
  autoResendUnfulfilledCommands: false,
  stringNumbers: false,
  disconnectTimeout: 0,
} as const;

/** Why one proxy gave no verdict. */
export class Failure extends Error {
  readonly text: string;
  readonly isReply: boolean;
  readonly isRefusal: boolean;
  isUncertain: boolean;

  constructor(address: string, cause: Error, wasSent: boolean) {
    const text = cause.message || String((cause as NodeJS.ErrnoException).code);
    super(`${address}: ${text}`, { cause });
    const isReply = cause instanceof ReplyError;
    this.text = text;
    this.isReply = isReply;
    this.isRefusal = isReply && !PASSING_ERRORS.test(text);
    this.isUncertain = wasSent && !isReply;
  }
}

export class Pool {
  readonly #address: string;
  readonly #connect: () => Redis;
  readonly #idle = new Map<Redis, NodeJS.Timeout>();
  readonly #queue = new Set<() => void>();
  #freeTurns: number;

  constructor(url: string, options: RedisOptions, limit: number) {
    this.#connect = () => new Redis(url, { ...options, ...OWN_OPTIONS });
    const { path, host, port } = this.#connect().options;
    this.#address = path ?? `${host}:${port}`;
    this.#freeTurns = limit;
  }

  /** Sends them once, in one pipeline. An error reply to any is a Failure. */
  async call<T>(commands: Command[], timeout: number, cancel: AbortSignal): Promise<T[]> {
    let wasSent = false;
    try {
      return await within(timeout, [cancel], async (signal) => {
        await this.#takeTurn(signal);
        const connection = this.#takeIdle() ?? this.#connect();
        let isClean = false;
        try {
          if (connection.status !== "ready") await unlessAborted(open(connection), signal);
          signal.throwIfAborted();
          wasSent = true;
          const replies = commands.map(([verb, ...words]) => connection.call(verb, words));
          await unlessAborted(Promise.allSettled(replies), signal);
          isClean = connection.status === "ready";
          return (await Promise.all(replies)) as T[];
        } finally {
          this.#giveBack(connection, isClean);
          this.#passTurn();
        }
      });
    } catch (error) {
      cancel.throwIfAborted();
      throw new Failure(this.#address, error as Error, wasSent);
    }
  }

  closeIdle(): void {
    for (const connection of this.#idle.keys()) this.#drop(connection);
  }

  #takeTurn(signal: AbortSignal): Promise<void> {
    if (this.#freeTurns > 0) {
      this.#freeTurns -= 1;
      return Promise.resolve();
    }
    return new Promise((resolve, reject) => {
      this.#queue.add(resolve);
      signal.addEventListener("abort", () => this.#queue.delete(resolve) && reject(signal.reason));
    });
  }

  #passTurn(): void {
    const [next] = this.#queue;
    if (next) {
      this.#queue.delete(next);
      next();
    } else {
      this.#freeTurns += 1;
    }
  }

  #takeIdle(): Redis | undefined {
    for (const [connection, timer] of this.#idle) {
      if (connection.status === "ready" && connection.stream.writable) {
        clearTimeout(timer);
        this.#idle.delete(connection);
        return connection;
      }
      this.#drop(connection);
    }
    return undefined;
  }

  #giveBack(connection: Redis, isClean: boolean): void {
    if (isClean && this.#idle.size < MAX_IDLE) {
      // A call's own timer keeps the process alive while it runs.
      connection.stream.unref();
      this.#idle.set(connection, setTimeout(() => this.#drop(connection), IDLE_TIME).unref());
    } else {
      this.#drop(connection);
    }
  }

  #drop(connection: Redis): void {
    clearTimeout(this.#idle.get(connection));
    this.#idle.delete(connection);
    connection.disconnect();
  }
}

/** `connect` itself fails only with "Connection is closed": the cause is in the error event. */
function open(connection: Redis): Promise<void> {
  return new Promise((resolve, reject) => {
    connection.on("error", reject);
    connection.connect().then(resolve, reject);
  });
}
