import assert from "node:assert/strict";
import { once } from "node:events";
import { Redis } from "ioredis";

const connect = () => new Redis(process.env.REDLOCK_URL);
const [redis, other] = [connect(), connect()];
const keys = Array.from({ length: 20 }, (_, index) => `ioredis:${index}`);

await Promise.all(keys.map((key) => redis.set(key, key)));
assert.deepEqual(await redis.mget(keys), keys);
const scanned = await redis.scanStream({ match: "ioredis:*", count: 5 }).toArray();
assert.deepEqual(new Set(scanned.flat()), new Set(keys));

await redis.hset("ioredis-hash", { a: "1" });
assert.deepEqual(await redis.hgetall("ioredis-hash"), { a: "1" });
assert.deepEqual(await redis.multi().incr("ioredis-n").incr("ioredis-n").exec(), [
  [null, 1],
  [null, 2],
]);
redis.defineCommand("peek", { numberOfKeys: 1, lua: "return redis.call('GET', KEYS[1])" });
for (const key of keys) assert.equal(await redis.peek(key), key);

const popped = other.blpop("ioredis-list", 0);
await redis.rpush("ioredis-list", "item");
assert.deepEqual(await popped, ["ioredis-list", "item"]);

// BullMQ ends its blocked reads this way, and takes any other error for a fault.
const leaver = connect();
await leaver.ping();
const abandoned = leaver.blpop("ioredis-list", 0);
leaver.disconnect();
await assert.rejects(abandoned, { message: "Connection is closed." });

await other.subscribe("ioredis-news");
const message = once(other, "message");
assert.equal(await redis.publish("ioredis-news", "hello"), 1);
assert.deepEqual(await message, ["ioredis-news", "hello"]);

const [token] = await redis.call("LOCK", "ioredis", 60000);
assert.equal(await redis.call("LOCK", "ioredis", 60000), null);
assert.equal(await redis.call("UNLOCK", "ioredis", token), 1);

await Promise.all([redis.quit(), other.quit()]);
console.log("done");
