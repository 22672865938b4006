// Timers and cancellation.
import { setTimeout } from "node:timers/promises";

/** Node.js runs a timer that is longer than this at once. */
export const MAX_DELAY = 2 ** 31 - 1;

/** Rejects with the signal's reason. `time` is by `performance.now()`. */
export async function sleepUntil(time: number, signal?: AbortSignal, ref = true): Promise<void> {
  for (let left = time - performance.now(); left > 0; left = time - performance.now()) {
    await setTimeout(Math.min(Math.ceil(left), MAX_DELAY), null, { signal, ref }).catch(() => {});
    signal?.throwIfAborted();
  }
}

/**
 * Runs work with a signal that aborts after `timeout` ms, with one of `parents`, or when the work
 * ends. Unlike `AbortSignal.any`, it leaves nothing behind on a parent that lives long.
 */
export async function within<T>(
  timeout: number,
  parents: readonly (AbortSignal | undefined)[],
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const scope = new AbortController();
  const follow = (event: Event): void => scope.abort((event.target as AbortSignal).reason);
  for (const parent of parents) parent?.throwIfAborted();
  for (const parent of parents) parent?.addEventListener("abort", follow);
  sleepUntil(performance.now() + timeout, scope.signal).then(
    () => scope.abort(new Error("no answer in time")),
    () => {},
  );
  try {
    return await work(scope.signal);
  } finally {
    for (const parent of parents) parent?.removeEventListener("abort", follow);
    scope.abort(null);
  }
}

/** Stops waiting for work that cannot itself be aborted. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
