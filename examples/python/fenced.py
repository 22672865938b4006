"""A read-modify-write that a paused holder cannot spoil."""

import logging
from collections.abc import Callable

from redis import Redis, RedisError

from lock import Locks, LostError, NoQuorumError


def update(locks: Locks, data: Redis, key: str, change: Callable[[bytes | None], bytes]) -> None:
    """Raises a ResponseError that starts with STALE, and writes nothing, if it was overtaken.

    Make `data` with Redis.from_url, which never sends a command twice.
    """
    lease = locks.acquire(key, 10_000, wait_ms=30_000)
    fenced = ("FENCED", lease.name, lease.fence)
    try:
        old = data.execute_command(*fenced, "GET", key)
        data.execute_command(*fenced, "SET", key, change(old))
    finally:
        # The reply to the fenced write is the verdict: a failed release does not undo it.
        try:
            lease.release()
        except (LostError, NoQuorumError, RedisError) as error:
            logging.getLogger(__name__).warning("could not release %s: %r", key, error)
