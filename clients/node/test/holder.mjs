// The Node.js side of tests/packages/holders.py. It never closes its client, as in the shortest use.
import { once } from "node:events";
import { Client } from "redlock-proxy";

const { urls, name, timeout, ...options } = JSON.parse(process.argv[2]);
const interrupt = new AbortController();
process.on("SIGINT", () => interrupt.abort());

async function hold(lease) {
  console.log(`held ${lease.fence}`);
  try {
    await once(process.stdin, "data", { signal: lease.signal });
  } finally {
    if (lease.signal.aborted) console.log(`told ${lease.remaining()}`);
    process.stdin.destroy();
  }
}

try {
  await new Client(urls, { timeout }).lock(name, { ...options, signal: interrupt.signal }, hold);
  console.log("released");
} catch (error) {
  console.log(error === interrupt.signal.reason ? "cancelled" : `${error.name} ${error.message}`);
}
