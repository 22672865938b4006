// What is sent, and how replies are read.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";

export type Word = string | number | Buffer;
export type Command = [verb: string, ...words: Word[]];
export type Grant = [token: string, validity: number, fence: number, waited: number];

/** Times are in milliseconds. */
export interface LockOptions {
  /** How long the lock stays taken if this process dies. Default: 10,000. */
  ttl?: number;
  /** How long to wait in line; `Infinity` for ever. Default: 0. */
  wait?: number;
  /** Whether to renew the lease until it is released. Default: true. */
  renew?: boolean;
  /** Hold it together with other shared holders. */
  shared?: boolean;
  /** Hold one of this many permits. */
  permits?: number;
  /** A secret id. Whoever holds the lock under the same id is granted it again at once. */
  holder?: string;
  /** The label that LOCKINFO shows. Default: host:pid. */
  owner?: string;
  /** Gives up the wait. It has no effect once the lock is held. */
  signal?: AbortSignal;
}

const OPTION_TYPES: Record<string, string> = {
  ttl: "number",
  wait: "number",
  renew: "boolean",
  shared: "boolean",
  permits: "number",
  holder: "string",
  owner: "string",
  signal: "object",
} satisfies Record<keyof LockOptions, string>;

/** In plain JavaScript, "false" would ask for a shared lock, and all objects would be one holder. */
function checkOptions(options: LockOptions): void {
  if (typeof options !== "object" || options === null) {
    throw new TypeError("the options must be an object, such as { ttl: 10_000 }");
  }
  for (const [option, value] of Object.entries(options)) {
    const type = OPTION_TYPES[option];
    if (!type) throw new TypeError(`unknown option: ${option}`);
    if (value !== undefined && typeof value !== type) {
      throw new TypeError(`${option} must be of type ${type}, not ${typeof value}`);
    }
  }
}

/** ioredis would store undefined as "", and an object as "[object Object]". */
function isWord(word: unknown): boolean {
  if (typeof word === "number") return !Number.isNaN(word);
  return typeof word === "string" || typeof word === "bigint" || Buffer.isBuffer(word);
}

/** A held lock. With several holds, `owner`, `fence` and `ttl` are those of the latest. */
export interface LockInfo {
  owner: string;
  fence: number;
  /** The milliseconds that are left. */
  ttl: number;
  kind: "exclusive" | "shared" | "permits";
  holds: number;
  waiters: number;
}

/** One acquisition. Its id makes each of its commands safe to repeat, through any proxy. */
export class Request {
  readonly names: readonly [string, ...string[]];
  readonly ttl: number;
  readonly wait: number;
  readonly renew: boolean;
  readonly #options: LockOptions;
  readonly #id = randomUUID();

  constructor(names: string | readonly string[], options: LockOptions) {
    const [first, ...rest] = new Set([names].flat());
    if (typeof first !== "string" || rest.some((name) => typeof name !== "string")) {
      throw new TypeError("give a name, or a list of names, as strings");
    }
    checkOptions(options);
    this.names = [first, ...rest];
    this.ttl = Math.ceil(options.ttl ?? 10_000);
    this.wait = options.wait ?? 0;
    this.renew = options.renew ?? true;
    this.#options = { ...options };
    if (!(this.ttl > 0 && this.ttl < Infinity && this.wait >= 0)) {
      throw new RangeError("ttl must be above 0, and wait must not be below it");
    }
    if (options.permits !== undefined && (options.shared || rest.length > 0)) {
      throw new TypeError("permits go with neither shared nor several names");
    }
  }

  toString(): string {
    return `lock ${this.names.map((name) => JSON.stringify(name)).join(", ")}`;
  }

  lock(wait: number): Command {
    const { shared, permits, holder, owner = `${hostname()}:${process.pid}` } = this.#options;
    const command: Command = this.names.length === 1 ? ["LOCK"] : ["LOCKALL", this.names.length];
    command.push(...this.names, this.ttl, "WAIT", Math.ceil(wait), "ID", this.#id, "OWNER", owner);
    if (shared) command.push("SHARED");
    if (permits !== undefined) command.push("PERMITS", permits);
    if (holder !== undefined) command.push("HOLDER", holder);
    return command;
  }

  extend(token: string): Command[] {
    return this.names.map((name) => ["EXTEND", name, token, this.ttl, "RESET"]);
  }

  unlock(token: string): Command[] {
    return this.names.map((name) => ["UNLOCK", name, token]);
  }

  cancel(): Command[] {
    return this.names.map((name) => ["UNLOCK", name, "ID", this.#id]);
  }

  fenced(fence: number, command: Command): Command {
    const { shared, permits } = this.#options;
    if (permits !== undefined || (shared && this.names.length > 1)) {
      throw new TypeError("fenced commands need an exclusive lock, or one shared name");
    }
    const wrong = command.findIndex((word) => !isWord(word));
    if (wrong >= 0) {
      throw new TypeError(`word ${wrong + 1} of the command is not a string, a number or a Buffer`);
    }
    const pairs = this.names.flatMap((name) => [name, fence]);
    if (this.names.length > 1) return ["FENCEDALL", this.names.length, ...pairs, ...command];
    return [shared ? "FENCED_RO" : "FENCED", ...pairs, ...command];
  }
}

export function readInfo(reply: string[]): LockInfo {
  const field = (name: string): string =>
    reply.find((_, index) => index % 2 === 1 && reply[index - 1] === name) ?? "";
  const ttl = Number(field("ttl"));
  return {
    owner: field("owner"),
    fence: Number(field("fence")),
    ttl: ttl < 0 ? Infinity : ttl,
    kind: field("kind") as LockInfo["kind"],
    holds: Number(field("holds")),
    waiters: Number(field("waiters")),
  };
}
