import { createInterface } from "node:readline";
import { BusyError, Locks, LostError, NoQuorumError } from "./lock.js";

const WORDS = new Map([
  [BusyError, "busy"],
  [NoQuorumError, "noquorum"],
  [LostError, "lost"],
]);
const locks = new Locks(process.env.REDLOCK_URL);
let lease;
let started;

async function serve(verb, ...args) {
  const acquire = () => locks.acquire(args[0], Number(args[1]), Number(args[2]));
  if (verb === "acquire") lease = await acquire();
  if (verb === "join") lease = await started;
  if (verb === "extend") await lease.extend(Number(args[0]));
  if (verb === "start") {
    started = acquire();
    return "started";
  }
  if (verb === "release") {
    await lease.release();
    return "released";
  }
  return `held ${lease.token} ${lease.fence} ${lease.remainingMs()}`;
}

const describe = (error) => WORDS.get(error.constructor) ?? `error ${error.message}`;
for await (const line of createInterface({ input: process.stdin })) {
  console.log(await serve(...line.split("\t")).catch(describe));
}
locks.close();
