// Usage: bullmq.mjs [PREFIX]
import assert from "node:assert/strict";
import { Queue, QueueEvents, Worker } from "bullmq";

const { hostname: host, port } = new URL(process.env.REDLOCK_URL);
const prefix = process.argv[2];
const options = { connection: { host, port: Number(port) }, ...(prefix && { prefix }) };

const queue = new Queue("sums", options);
const plain = await queue.add("plain", { terms: [1, 2] });
const retried = await queue.add("retried", { terms: [3, 4] }, { attempts: 2, delay: 50 });

// From the first event, or a job could finish before the reading starts.
const events = new QueueEvents("sums", { ...options, lastEventId: "0" });
await events.waitUntilReady();
const worker = new Worker(
  "sums",
  async ({ name, data, attemptsMade }) => {
    if (name === "retried" && attemptsMade === 0) throw new Error("the first attempt fails");
    return data.terms[0] + data.terms[1];
  },
  options,
);
assert.equal(await plain.waitUntilFinished(events), 3);
assert.equal(await retried.waitUntilFinished(events), 7);

// By now the worker has nothing to do, so this one has to wake it.
const late = await queue.add("late", { terms: [5, 6] });
assert.equal(await late.waitUntilFinished(events), 11);
assert.equal(await queue.getCompletedCount(), 3);

await Promise.all([worker.close(), events.close(), queue.close()]);
console.log("done");
