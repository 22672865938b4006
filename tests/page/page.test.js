// The status page in Chromium. The tests run in order, on one set of servers.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, afterEach, before, test } from "node:test";
import {
  Client,
  freePort,
  PATIENCE_MS,
  REMOTE_NAME,
  startBrowser,
  startProxy,
  startRedis,
  stopAll,
} from "./rig.js";

const TTL = 600_000;
const MANY = 100_000;
const MARKUP = `<img src=x onerror="document.title='taken'">`;

const servers = await Promise.all(Array.from({ length: 5 }, startRedis));
const [masters, [shard, history]] = [servers.slice(0, 3), servers.slice(3)];
const [port, otherPort] = [await freePort(), await freePort()];

/** @param {{ address: string }[]} masters */
const settings = (masters) => ({
  main: {
    listen: `127.0.0.1:${port}`,
    servers: [`${shard.address}:1 shard-a`],
    users: {
      ops: { passwords: [{ password: "pässword" }], admin: true },
      app: { passwords: [{ password: "app-pw" }] },
    },
    locks: {
      masters: masters.map(({ address }, index) => `${address} master-${index + 1}`),
      max_ttl: TTL,
      timeout: "4s",
      history: { server: history.address },
    },
  },
  cache: { listen: `127.0.0.1:${otherPort}`, servers: [shard.address], locks: false },
});
const proxy = await startProxy(settings(masters));
const browser = await startBrowser();
const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
/** @type {string[]} */
const faults = [];

before(() => {
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(`${error}`));
  page.on(
    "console",
    (line) => line.text().includes("Content Security") && faults.push(line.text()),
  );
  page.on(
    "request",
    (request) =>
      new URL(request.url()).port === new URL(proxy.url).port || faults.push(request.url()),
  );
});
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close().finally(stopAll));

let hasFailed = false;

/**
 * After one failure the rest fail at once, and do not each wait for what cannot come.
 * @param {string} name
 * @param {() => Promise<void>} body
 */
function step(name, body) {
  test(name, async () => {
    assert(!hasFailed, "an earlier step failed");
    hasFailed = true;
    await body();
    hasFailed = false;
  });
}

/** @param {string} name */
async function client(name) {
  const client = new Client(port);
  await client.call("AUTH", "app", "app-pw");
  await client.call("CLIENT", "SETNAME", name);
  return client;
}

/** @param {string | RegExp} text */
const shows = (text) => page.getByRole("main").getByText(text).first().waitFor();

/** @param {string} name */
const follow = (name) => page.getByRole("link", { name, exact: true }).first().click();

/** @param {string} text */
async function search(text) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
}

/**
 * Also checks that nothing is wider than the window.
 * @param {string} name
 */
async function look(name) {
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), name);
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true });
}

step("anybody sees each pool's quorum, and no name", async () => {
  await page.goto(proxy.url);
  await shows("3 of 3 masters vote, and a lock needs 2. It can take 1 more failure.");
  assert.match(
    await page.getByRole("navigation", { name: "Pools" }).innerText(),
    /main\s+Quorum is safe\s+cache\s+No locks/,
  );
  await (await client("early")).call("GET", "secret-key");
  await page.getByRole("img", { name: /Requests a second.* at most [1-9]/ }).waitFor();
  await look("overview");
  await follow("Hot");
  await page.getByRole("heading", { name: "Log in" }).waitFor();
  assert.doesNotMatch(await page.content(), /secret-key|early|not encrypted/);
  await follow("cache No locks");
  await shows("This pool has no admin user");
});

step("the login warns of a connection that is not encrypted", async () => {
  await page.goto(`${proxy.url.replace("127.0.0.1", REMOTE_NAME)}#view=locks`);
  await shows("This connection is not encrypted.");
});

step("an admin logs in by keyboard alone, and stays so", async () => {
  await page.goto(proxy.url);
  await shows("Quorum is safe");
  const tabTo = async (/** @type {string} */ selector) => {
    for (let presses = 0; (await page.locator(`${selector}:focus`).count()) === 0; presses++) {
      assert(presses < 20, `cannot reach ${selector}`);
      await page.keyboard.press("Tab");
    }
  };
  await tabTo(".tabs [href*=locks]");
  await page.keyboard.press("Enter");
  await page.getByLabel("Password").waitFor();
  await tabTo("[name=user]");
  await page.keyboard.type("ops");
  await page.keyboard.press("Tab");
  await page.keyboard.type("wrong\n");
  await shows("Wrong user or password.");
  await look("login");
  await page.keyboard.press("Control+A");
  await page.keyboard.type("pässword");
  await page.waitForResponse(/api\/status/);
  await page.keyboard.press("Enter");
  await shows("No lock is held");
  await look("no-locks");
  await page.reload();
  await shows("No lock is held");
  assert.doesNotMatch(await page.evaluate(() => JSON.stringify(sessionStorage)), /ssword/);
});

step("names and owners are text, whatever bytes they hold", async () => {
  const [odd, name] = [await client("odd"), `${MARKUP}&%#+\xff\n\xe2\x80\xae${"long".repeat(40)}`];
  const { token } = await odd.lock(name, TTL, "OWNER", `</td>${MARKUP}`);
  await follow(`${MARKUP}&%#+\\xff\\n\\u{202e}${"long".repeat(40)}`);
  await page.locator(".timeline").getByText(`</td>${MARKUP}`).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  await look("odd-name");
  await odd.call("UNLOCK", name, token);
  await shows("Nobody holds this lock");
});

step("a lock's timeline shows who held it, who waited, and how each hold ended", async () => {
  const [web, cron, batch] = await Promise.all(["web-1", "cron-2", "batch-3"].map(client));
  const ops = new Client(port);
  await ops.call("AUTH", "ops", "p\xc3\xa4ssword");
  const first = await web.lock("invoices", TTL);
  const waiting = cron.lock("invoices", 1500, "WAIT", TTL);
  await follow("Locks");
  await shows("1 waiting");
  await look("locks");
  await web.call("UNLOCK", "invoices", first.token);
  const sleeper = await waiting;
  const stuck = await batch.lock("invoices", TTL, "WAIT", TTL);
  for (const { fence } of [stuck, sleeper])
    await web.call("FENCED", "invoices", fence, "SET", "total", 1);
  await follow("invoices");
  await shows("1 stale write refused");
  await ops.call("LOCKBREAK", "invoices");
  await web.lock("invoices", TTL, "WAIT", TTL);
  cron.call("LOCK", "invoices", 1000, "WAIT", TTL);
  await page.locator(".timeline").getByText("waiting", { exact: true }).waitFor();
  assert.deepEqual(await page.locator(".timeline .who").allInnerTexts(), [
    "cron-2",
    "web-1",
    "batch-3",
    "cron-2",
    "web-1",
  ]);
  assert.deepEqual(await page.locator(".timeline .badge").allInnerTexts(), [
    "waiting",
    "held",
    "broken",
    "expired",
    "released",
  ]);
  await shows(/broken by ops/);
  await look("timeline");
  await page.locator("[name=until]").fill("2001-01-01T03:12");
  await page.getByRole("button", { name: "Go to time" }).click();
  await shows("No grant is on record");
});

step("hot names, the slow log and the clients are listed, on a dark phone too", async () => {
  const stall = "local from = redis.call('TIME')[1] while redis.call('TIME')[1] - from < 2 do end";
  await (await client("reports")).call("EVAL", stall, 1, "report:7");
  for (const [size, colorScheme] of /** @type {const} */ ([
    [360, "dark"],
    [1280, "light"],
  ])) {
    await page.setViewportSize({ width: size, height: 860 });
    await page.emulateMedia({ colorScheme });
    for (const [link, text] of [
      ["Slow log", "EVAL local from"],
      ["Clients", "cron-2"],
      ["Hot", "report:7"],
      ["invoices", "broken by"],
      ["Locks", "1 waiting"],
      ["Overview", "shard-a"],
    ]) {
      await follow(link);
      await shows(text);
      await look(`${size}-${colorScheme}-${link.toLowerCase().replace(" ", "-")}`);
    }
    const red = await page.evaluate(
      () => getComputedStyle(document.body).backgroundColor.match(/\d+/)?.[0],
    );
    assert.equal(Number(red) < 128, colorScheme === "dark");
  }
});

step("it follows a master's failure and return, and the loss of the quorum", async () => {
  const third = page.locator(".masters li", { hasText: "master-3" });
  await masters[2].kill();
  await shows("One more failure stops locks.");
  await third.getByText(/It is unreachable/).waitFor();
  await look("master-down");
  await masters[2].start();
  await third.getByText("rejoining").waitFor();
  await look("master-rejoining");
  await shows("It can take 1 more failure.");

  for (const { child } of masters.slice(1)) child?.kill("SIGSTOP");
  await shows("No lock is granted or extended until 1 more can vote.");
  await look("no-quorum");
  for (const { child } of masters.slice(1)) child?.kill("SIGCONT");
  await shows("It can take 1 more failure.");
});

step("100,000 held locks are paged and searched", async () => {
  const fleet = await client("fleet");
  for (let first = 0; first < MANY; first += 50 * 20) {
    const grants = Array.from({ length: 20 }, (_, batch) => {
      const names = Array.from({ length: 50 }, (_, index) => `order:${first + batch * 50 + index}`);
      return fleet.call("LOCKALL", names.length, ...names, TTL);
    });
    for (const grant of await Promise.all(grants)) assert(Array.isArray(grant), `${grant}`);
  }
  const names = () => page.locator("tbody a").allInnerTexts();
  await follow("Locks");
  await shows("Page 1 ·");
  const first = await names();
  assert(first.length >= 25 && first.length < 200, `${first.length}`);
  await look("many-locks");
  await follow("Next");
  await shows("Page 2 ·");
  assert((await names()).every((name) => !first.includes(name)));
  await follow("Previous");
  await shows("Page 1 ·");
  assert.deepEqual(await names(), first);

  await search("der:9999");
  await shows("Page 1 · 11 locks");
  await search("order:1?*");
  await shows(/Page 1 · [2-9]\d locks/);
  await search("no-such-lock");
  await shows("No held lock matches");
});

step("it shows a change of the list, a dead history server and a dead proxy", async () => {
  await history.kill();
  await follow("see the history of no-such-lock");
  await shows("No history just now.");
  await follow("Overview");
  proxy.reload(settings(masters.slice(0, 2)));
  await shows("The list with master-3 still counts.");
  await look("changing");
  await proxy.kill();
  await shows("The proxy does not answer.");
  await look("offline");
  await proxy.start();
  await page.getByText("Live", { exact: true }).waitFor();
  await follow("Clients");
  await shows("Your session has ended.");
});
