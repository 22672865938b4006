// When to renew a lease, and when to tell its holder to stop. Pure: it is handed the times.

const RENEW_SHARE = 0.25;
const GIVE_UP_SHARE = 0.75;
// With no renewal to wait for, the holder gets more of the lease.
const UNRENEWED_GIVE_UP_SHARE = 0.9;

/** Times by `performance.now()`. */
export interface Schedule {
  readonly start: number;
  readonly renew: number;
  readonly giveUp: number;
  readonly end: number;
}

/** Counts from the request: the only time known to be before the masters' own count. */
export function scheduleOf(sent: number, validity: number, isRenewed: boolean): Schedule {
  return {
    start: sent,
    renew: sent + validity * RENEW_SHARE,
    giveUp: sent + validity * (isRenewed ? GIVE_UP_SHARE : UNRENEWED_GIVE_UP_SHARE),
    end: sent + validity,
  };
}

/** A renewal that hardly moves the end, as at `max_hold`, must not put off the warning. */
export function afterRenewal(old: Schedule, renewal: Schedule): Schedule {
  const isCapped = Math.abs(renewal.end - old.end) < (renewal.start - old.start) / 4;
  return isCapped ? { ...old, renew: renewal.renew } : renewal;
}

/** Each proxy gets a turn even if all before it are frozen; a lone one gets two. */
export function patienceOf({ start, end }: Schedule, proxies: number): number {
  return ((end - start) * (GIVE_UP_SHARE - RENEW_SHARE)) / Math.max(proxies, 2);
}
