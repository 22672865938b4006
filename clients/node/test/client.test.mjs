// tests/packages/test_node.py starts the servers, and runs this.
import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Redis } from "ioredis";
import {
  BusyError,
  Client,
  LostError,
  RefusedError,
  StaleError,
  UnavailableError,
  UncertainError,
} from "redlock-proxy";
import { readUrls } from "../dist/proxies.js";
import { afterRenewal, scheduleOf } from "../dist/schedule.js";

const { REDLOCK_URL, LOSSY_URL, ABSENT_URL } = process.env;
const client = new Client(undefined, { timeout: 60_000 });
const redis = new Redis(REDLOCK_URL);
after(() => Promise.all([client.close(), redis.quit()]));

test("a lock excludes, and gives the work's result", async ({ name }) => {
  const result = await client.lock(name, { owner: "fence" }, async (lease) => {
    const { owner, fence, kind, holds } = await client.info(name);
    assert.deepEqual([owner, fence, kind, holds], ["fence", lease.fence, "exclusive", 1]);
    assert.ok(lease.remaining() > 0 && !JSON.stringify(lease).includes(lease.token));
    for (const wait of [0, 50]) await assert.rejects(client.acquire(name, { wait }), BusyError);
    return 7;
  });
  assert.deepEqual([result, await client.info(name)], [7, null]);

  const lease = await client.acquire(name);
  await lease[Symbol.asyncDispose]();
  await lease.release();
  assert.deepEqual([lease.remaining(), lease.signal.aborted], [0, false]);
  await assert.rejects(lease.fenced("GET", name), /has been released/);
});

test("shared locks, permits and holders", async ({ name }) => {
  for (const options of [{ shared: true }, { permits: 2 }, { holder: "me" }]) {
    const leases = [await client.acquire(name, options), await client.acquire(name, options)];
    assert.equal((await client.info(name)).holds, 2);
    await assert.rejects(client.acquire(name, options.permits ? options : {}), BusyError);
    for (const lease of leases) await lease.release();
    assert.equal(await client.info(name), null);
  }
});

test("several names are taken, renewed, fenced and released together", async ({ name }) => {
  const names = [name, `${name} too`];
  const fences = () => Promise.all(names.map(async (each) => (await client.info(each))?.fence));
  await client.lock(names[1], () => assert.rejects(client.acquire(names), BusyError));
  await client.lock(names, { wait: Infinity }, async (lease) => {
    await lease.renew();
    assert.equal(await lease.fenced("INCR", name), 1);
    assert.deepEqual(await fences(), [lease.fence, lease.fence]);
  });
  const breakOne = (lease) => redis.call("LOCKBREAK", names[1]).then(() => lease.renew());
  await assert.rejects(client.lock(names, breakOne), LostError);
  assert.deepEqual(await fences(), [undefined, undefined]);
});

test("a holder that was overtaken writes nothing", async ({ name }) => {
  const old = await client.acquire(name, { ttl: 60_000 });
  await redis.call("LOCKBREAK", name);
  await client.lock(name, async (lease) => {
    await lease.fenced("SET", name, "new");
    await assert.rejects(lease.fenced("LPOP", name), RefusedError);
  });
  await assert.rejects(old.fenced("SET", name, "old"), StaleError);
  assert.deepEqual([old.signal.aborted, old.remaining()], [true, 0]);
  await client.lock(name, { shared: true }, async (reader) => {
    assert.equal(await reader.fenced("GET", name), "new");
    await assert.rejects(reader.fenced("DEL", name), RefusedError);
  });
});

test("a fenced command is never sent twice", async ({ name }) => {
  const work = (lease) => lease.fenced("INCR", "uncertain");
  await assert.rejects(new Client([LOSSY_URL, REDLOCK_URL]).lock(name, work), UncertainError);
  assert.equal(await redis.get("uncertain"), "1");
});

test("a script's own error is not taken for the proxy's", async ({ name }) => {
  const script = "redis.call('INCR', KEYS[1]) return redis.error_reply(KEYS[1])";
  await client.lock(name, async (lease) => {
    for (const text of ["ERR too many requests", "NOQUORUM of voters", "STALE price"]) {
      await assert.rejects(lease.fenced("EVAL", script, 1, text), RefusedError);
      assert.equal(await redis.get(text), "1");
    }
  });
});

test("the work does not start once the lease is over", async ({ name }) => {
  class Delayed extends Client {
    async acquire(...request) {
      const lease = await super.acquire(...request);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, lease.remaining());
      return lease;
    }
  }
  await assert.rejects(new Delayed().lock(name, { ttl: 2000 }, assert.fail), LostError);
});

test("values of the wrong type are refused, and nothing is sent", async ({ name }) => {
  const wrong = [{ shared: "false" }, { holder: {} }, { wait: "5" }, { permit: 3 }, 5000, () => {}];
  for (const options of wrong) await assert.rejects(client.acquire(name, options), TypeError);
  await assert.rejects(
    client.lock(name, async function* () {}),
    /after the release/,
  );
  await client.lock(name, { wait: undefined }, async (lease) => {
    for (const value of [undefined, null, {}, Number.NaN]) {
      await assert.rejects(lease.fenced("SET", name, value), /TypeError: word 3/);
    }
  });
  assert.equal(await redis.exists(name), 0);
  assert.throws(() => new Client(REDLOCK_URL, { timeout: "2000" }), TypeError);
});

test("URLs are a list, or a string with commas", async ({ name }) => {
  assert.equal(await new Client(`${ABSENT_URL}, ${REDLOCK_URL},`).info(name), null);
  assert.deepEqual(readUrls("redis://:a,b@c, d:1,redis://e@f"), [
    "redis://:a,b@c",
    "d:1",
    "redis://e@f",
  ]);
  for (const urls of ["", [undefined], { url: REDLOCK_URL }, "tls://127.0.0.1:1"]) {
    assert.throws(() => new Client(urls), /URL/);
  }
});

test("the work's error and the loss are both seen", async ({ name }) => {
  const failure = new Error("the work's");
  const fail = () => Promise.reject(failure);
  await assert.rejects(client.lock(name, fail), (error) => error === failure);
  const failLate = (lease) => once(lease.signal, "abort").then(fail);
  await assert.rejects(client.lock(name, { ttl: 2000, renew: false }, failLate), (error) => {
    assert.match(error.message, /the work's.*was lost/);
    return error.errors[0] === failure && error.errors[1] instanceof LostError;
  });
});

test("a blocked event loop does not hide a loss", async ({ name }) => {
  const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2000);
  await assert.rejects(client.lock(name, { ttl: 2000 }, block), LostError);
});

test("many waiting tasks all finish", async ({ name }) => {
  const addOne = async (lease) =>
    lease.fenced("SET", name, Number(await lease.fenced("GET", name)) + 1);
  await Promise.all(Array.from({ length: 50 }, () => client.lock(name, { wait: 60_000 }, addOne)));
  assert.equal(await redis.get(name), "50");
});

test("more leases than connections are taken and released at once", async ({ name }) => {
  const names = Array.from({ length: 200 }, (_, index) => `${name} ${index}`);
  const leases = await Promise.all(names.map((each) => client.acquire(each, { ttl: 60_000 })));
  await Promise.all(leases.map((lease) => lease.release()));
  assert.equal(await client.info(names.at(-1)), null);
});

test("a wait that is aborted at any step leaves no lock", async ({ name }) => {
  for (let pause = 0, lease; !lease; pause = pause * 1.25 + 0.5) {
    const abort = new AbortController();
    const asking = client.acquire(name, { ttl: 60_000, wait: 60_000, signal: abort.signal });
    const outcome = asking.catch((error) => assert.equal(error, abort.signal.reason));
    if (pause > 0) await setTimeout(pause);
    abort.abort();
    lease = await outcome;
    await lease?.release();
    assert.deepEqual(getEventListeners(abort.signal, "abort"), []);
    await client.lock(name, { wait: 10_000 }, () => {});
  }
});

test("a watch follows the holder until it is aborted", async ({ name }) => {
  const abort = new AbortController();
  const changes = client.watch(name, { signal: abort.signal });
  assert.equal((await changes.next()).value, null);
  const change = changes.next();
  await client.lock(name, async ({ fence }) => assert.equal((await change).value.fence, fence));
  assert.equal((await changes.next()).value, null);
  const last = changes.next();
  abort.abort();
  await assert.rejects(last, { name: "AbortError" });
});

test("wrong requests say what is wrong", async ({ name }) => {
  await assert.rejects(client.acquire(name, { ttl: Number.NaN }), RangeError);
  await assert.rejects(client.acquire([]), TypeError);
  await assert.rejects(client.acquire(name, { permits: 2, shared: true }), TypeError);
  await assert.rejects(client.lock(name, {}), /needs a function/);
  await assert.rejects(client.acquire(name, { ttl: 1e7, wait: Infinity }), /RefusedError.*max_ttl/);
  await assert.rejects(new Client(ABSENT_URL).acquire(name), UnavailableError);
  assert.throws(() => new Client([]), RangeError);
  const write = (lease) => lease.fenced("SET", name, 1);
  await assert.rejects(client.lock(name, { permits: 2 }, write), /exclusive/);
});

test("closing tells holders and ends waits", async ({ name }) => {
  const own = new Client();
  const lease = await own.acquire(name, { ttl: 60_000 });
  const waiting = assert.rejects(own.acquire(name, { wait: Infinity }), /closed/);
  while ((await client.info(name)).waiters === 0) await setTimeout(10);
  await own.close();
  await waiting;
  assert.ok(lease.signal.reason instanceof LostError && (await client.info(name)));
});

test("renewals that gain no time do not put off the warning", () => {
  let schedule = scheduleOf(0, 10_000, true);
  while (schedule.renew < schedule.giveUp) {
    schedule = afterRenewal(schedule, scheduleOf(schedule.renew, 10_050 - schedule.renew, true));
  }
  assert.equal(schedule.giveUp, 7500);
  // After max_ttl is lowered, the shorter lease sets the pace.
  assert.equal(afterRenewal(schedule, scheduleOf(2500, 2000, true)).giveUp, 4000);
});
