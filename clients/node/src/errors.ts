/** The base of this package's errors. */
export class LockError extends Error {
  override name = this.constructor.name;
}

/** Someone else holds the lock. */
export class BusyError extends LockError {}

/** No proxy could be reached, had a quorum or had room. */
export class UnavailableError extends LockError {}

/** A wrong request or password, or an error from a fenced command. */
export class RefusedError extends LockError {}

/** The lease could not be kept. Someone else may hold the lock now, or soon. */
export class LostError extends LockError {}

/** The shard has seen a later holder, and did not run the fenced command. */
export class StaleError extends LostError {}

/** A fenced command may or may not have run. */
export class UncertainError extends LockError {}
