import { createInterface } from "node:readline";
import { Redlock as Sesame } from "@sesamecare-oss/redlock";
import { Redis } from "ioredis";
import { Mutex } from "redis-semaphore";
import Redlock5 from "redlock";
import { createLock, IoredisAdapter, LockAcquisitionError } from "redlock-universal";
import Redlock4 from "redlock4";

const TTL_MS = 300_000;

/**
 * @typedef {Record<string, () => Promise<unknown>>} User
 * @param {any} Kind
 * @param {string} key
 * @returns {(redis: Redis) => User}
 */
function redlock(Kind, key) {
  return (redis) => {
    const manager = new Kind([redis], { retryCount: 0 });
    let lock;
    return {
      async acquire() {
        lock = await manager.acquire([key], TTL_MS).catch((error) => {
          if (!["LockError", "ExecutionError"].includes(error.name)) throw error;
        });
        return lock;
      },
      async extend() {
        lock = await lock.extend(TTL_MS);
        return true;
      },
      release: () => (lock.release ? lock.release() : lock.unlock()).then(() => true),
    };
  };
}

/** @type {(redis: Redis) => User} */
function semaphore(redis) {
  const mutex = new Mutex(redis, "semaphore", {
    lockTimeout: TTL_MS,
    acquireAttemptsLimit: 1,
    refreshInterval: 200,
    onLockLost() {},
  });
  return {
    acquire: () => mutex.tryAcquire(),
    // Its own timer does that.
    extend: async () => mutex.isAcquired,
    release: () => mutex.release().then(() => true),
  };
}

/** @type {(redis: Redis) => User} */
function universal(redis) {
  const adapter = new IoredisAdapter(redis);
  const lock = createLock({ adapter, key: "lock:universal", ttl: TTL_MS, retryAttempts: 0 });
  let handle;
  return {
    async acquire() {
      handle = await lock.acquire().catch((error) => {
        if (!(error instanceof LockAcquisitionError)) throw error;
      });
      return handle;
    },
    extend: () => lock.extend(handle, TTL_MS),
    release: () => lock.release(handle),
  };
}

const LIBRARIES = {
  "redlock-4": redlock(Redlock4, "lock:redlock-4"),
  "redlock-5": redlock(Redlock5, "lock:redlock-5"),
  sesamecare: redlock(Sesame, "lock:sesamecare"),
  "redis-semaphore": semaphore,
  "redlock-universal": universal,
};

// Without adoption, the timer of redis-semaphore meets the dead shard.
process.on("unhandledRejection", (error) => console.error(String(error)));

const users = {};
for await (const line of createInterface({ input: process.stdin })) {
  const [library, who, verb] = line.split(" ");
  users[library + who] ??= LIBRARIES[library](new Redis(process.env.REDLOCK_URL));
  const isDone = await users[library + who][verb === "contend" ? "acquire" : verb]();
  console.log(isDone ? "yes" : "no");
}
