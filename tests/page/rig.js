// Real servers, a real proxy and a browser, all on loopback.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** @typedef {string | number | null | Error | Reply[]} Reply */

export const PATIENCE_MS = 60_000;
/** The browser takes it for another machine, though it leads to this one. */
export const REMOTE_NAME = "proxy.test";

const folder = mkdtempSync(join(tmpdir(), "redlock-page-"));
/** @type {Set<import("node:child_process").ChildProcess>} */
const children = new Set();

process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(folder, { recursive: true, force: true });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** @param {string[]} names */
function onPath(...names) {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = names.flatMap((name) => folders.map((it) => join(it, name))).find(existsSync);
  if (!found) throw new Error(`${names[0]} is not on the PATH`);
  return found;
}

/** Below the ports that the system gives to outgoing connections, so that a restart finds it free. */
export async function freePort() {
  for (;;) {
    const port = 10_000 + Math.floor(Math.random() * 10_000);
    const server = createServer().listen(port, "127.0.0.1");
    if (await once(server, "listening").catch(() => false)) {
      await once(server.close(), "close");
      return port;
    }
  }
}

export class Program {
  log = "";
  /** @type {import("node:child_process").ChildProcess | null} */
  child = null;

  /**
   * @param {string} path
   * @param {string[]} args
   * @param {string} ready what it logs once it serves
   */
  constructor(path, args, ready) {
    this.command = { path, args, ready };
  }

  async start() {
    const { path, args, ready } = this.command;
    const child = spawn(path, args, { cwd: folder, stdio: ["ignore", "pipe", "pipe"] });
    children.add(child);
    [this.child, this.log] = [child, ""];
    for (const output of [child.stdout, child.stderr]) {
      output.on("data", (text) => {
        this.log += text;
      });
    }
    for (const deadline = Date.now() + PATIENCE_MS; !this.log.includes(ready); await sleep(20)) {
      if (child.exitCode !== null || Date.now() > deadline) throw new Error(`${path}: ${this.log}`);
    }
    return this;
  }

  async kill() {
    if (this.child?.kill("SIGKILL")) await once(this.child, "exit");
  }
}

export async function startRedis() {
  const port = await freePort();
  const path = process.env.TEST_REDIS_SERVER ?? onPath("redis-server", "valkey-server");
  const args = ["--port", `${port}`, "--bind", "127.0.0.1", "--save", "", "--maxmemory", "256mb"];
  const program = await new Program(path, args, "Ready to accept connections").start();
  return Object.assign(program, { address: `127.0.0.1:${port}` });
}

/** @param {object} pools the settings file */
export async function startProxy(pools) {
  const port = await freePort();
  const file = join(folder, `${port}.yml`);
  writeFileSync(file, JSON.stringify(pools));
  const args = [
    "-c",
    file,
    "-s",
    "0",
    "--admin-addr",
    `127.0.0.1:${port}`,
    "--max-memory",
    "256MiB",
  ];
  const program = await new Program(
    process.env.REDLOCK_PROXY ?? onPath("redlock-proxy"),
    args,
    "started",
  ).start();
  const reload = (/** @type {object} */ pools) => {
    writeFileSync(file, JSON.stringify(pools));
    program.child?.kill("SIGHUP");
  };
  return Object.assign(program, { url: `http://127.0.0.1:${port}/`, reload });
}

export function startBrowser() {
  const onlyLoopback = `MAP ${REMOTE_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`;
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? onPath("chromium", "chromium-browser"),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-proxy-server",
      `--host-resolver-rules=${onlyLoopback}`,
    ],
  });
}

export async function stopAll() {
  for (const child of children) child.kill("SIGKILL");
}

/** Enough of RESP2 for these tests. Text is in Latin-1, so that a character is a byte. */
export class Client {
  /** @type {((reply: Reply) => void)[]} */
  #waiting = [];
  #input = "";

  /** @param {number} port */
  constructor(port) {
    this.socket = connect(port, "127.0.0.1").setEncoding("latin1").unref();
    this.socket.on("error", () => {});
    this.socket.on("data", (text) => {
      this.#input += text;
      for (let found = parse(this.#input, 0); found; found = parse(this.#input, 0)) {
        this.#input = this.#input.slice(found.end);
        this.#waiting.shift()?.(found.reply);
      }
    });
  }

  /**
   * @param {(string | number)[]} args
   * @returns {Promise<Reply>}
   */
  call(...args) {
    const bulks = args.map((arg) => `$${`${arg}`.length}\r\n${arg}\r\n`);
    this.socket.write(`*${args.length}\r\n${bulks.join("")}`, "latin1");
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  /** @param {(string | number)[]} args */
  async lock(...args) {
    const reply = await this.call("LOCK", ...args);
    if (!Array.isArray(reply)) throw new Error(`LOCK ${args}: ${reply}`);
    return { token: `${reply[0]}`, fence: `${reply[2]}` };
  }
}

/**
 * @param {string} input
 * @param {number} start
 * @returns {{ reply: Reply, end: number } | null}
 */
function parse(input, start) {
  let end = input.indexOf("\r\n", start) + 2;
  if (end < 2) return null;
  const [kind, line] = [input[start], input.slice(start + 1, end - 2)];
  const number = Number(line);
  if (kind === "+" || kind === "-") return { reply: kind === "+" ? line : new Error(line), end };
  if (kind === ":" || number < 0) return { reply: kind === ":" ? number : null, end };
  if (kind === "$") {
    const reply = input.slice(end, end + number);
    return end + number + 2 <= input.length ? { reply, end: end + number + 2 } : null;
  }
  const members = [];
  while (members.length < number) {
    const member = parse(input, end);
    if (!member) return null;
    members.push(member.reply);
    end = member.end;
  }
  return { reply: members, end };
}
