// node-redis with its client-side cache.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";

const url = process.env.REDLOCK_URL;
const reader = await createClient({ url, RESP: 3, clientSideCache: { ttl: 0 } }).connect();
const writer = await createClient({ url }).connect();
const keys = Array.from({ length: 20 }, (_, n) => `key-${n}`);

for (const key of keys) await writer.set(key, "first");
for (let round = 0; round < 5; round++) {
  for (const key of keys) assert.equal(await reader.get(key), "first");
}

for (const key of keys) {
  await writer.set(key, "second");
  while ((await reader.get(key)) !== "second") await sleep(1);
}

await Promise.all([reader.close(), writer.close()]);
console.log("done");
