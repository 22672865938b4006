import assert from "node:assert/strict";
import { createClient } from "redis";

const connect = () => createClient({ url: process.env.REDLOCK_URL }).connect();
const [redis, other] = [await connect(), await connect()];
const keys = Array.from({ length: 20 }, (_, index) => `node-redis:${index}`);

await Promise.all(keys.map((key) => redis.set(key, key)));
assert.deepEqual(await redis.mGet(keys), keys);
const scanned = new Set();
for await (const page of redis.scanIterator({ MATCH: "node-redis:*", COUNT: 5 })) {
  for (const key of page) scanned.add(key);
}
assert.deepEqual(scanned, new Set(keys));

await redis.zAdd("node-redis-zset", { value: "a", score: 1.5 });
assert.deepEqual(await redis.zRangeWithScores("node-redis-zset", 0, -1), [
  { value: "a", score: 1.5 },
]);
assert.deepEqual(await redis.multi().incr("node-redis-n").incr("node-redis-n").exec(), [1, 2]);

const popped = other.blPop("node-redis-list", 0);
await redis.rPush("node-redis-list", "item");
assert.equal((await popped).element, "item");

// In RESP3 a subscriber goes on sending other commands.
let hear;
const message = new Promise((resolve) => {
  hear = resolve;
});
await other.subscribe("node-redis-news", hear);
assert.equal(await other.get(keys[0]), keys[0]);
assert.equal(await redis.publish("node-redis-news", "hello"), 1);
assert.equal(await message, "hello");

const [token] = await redis.sendCommand(["LOCK", "node-redis", "60000"]);
assert.equal(await redis.sendCommand(["LOCK", "node-redis", "60000"]), null);
assert.equal(await redis.sendCommand(["UNLOCK", "node-redis", token]), 1);

await Promise.all([redis.close(), other.close()]);
console.log("done");
