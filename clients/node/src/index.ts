export { Client, type ClientOptions } from "./client.js";
export type { LockInfo, LockOptions, Word } from "./commands.js";
export * from "./errors.js";
export type { Lease } from "./lease.js";
