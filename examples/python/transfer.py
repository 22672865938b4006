"""Moves money between two accounts. Their keys must be on one shard, as with a common hash tag."""

from contextlib import suppress
from uuid import uuid4

from redis import Redis, RedisError


def transfer(proxy: Redis, source: str, target: str, amount: int) -> None:
    """Make `proxy` with Redis.from_url, which never sends a write twice."""
    if source == target:
        raise ValueError("the accounts are the same")
    attempt = uuid4().hex
    try:
        lock = ("LOCKALL", 2, source, target, 10_000, "WAIT", 30_000, "ID", attempt)
        grant = proxy.execute_command(*lock)
        if grant is None:
            raise TimeoutError("the accounts are busy")
        fenced = ("FENCEDALL", 2, source, grant[2], target, grant[2])
        had, has = (int(it or 0) for it in proxy.execute_command(*fenced, "MGET", source, target))
        if had < amount:
            raise ValueError("too little money")
        proxy.execute_command(*fenced, "MSET", source, had - amount, target, has + amount)
    finally:
        # By the id, in case the grant's reply was lost. If this fails, the lease runs out.
        for account in (source, target):
            with suppress(RedisError):
                proxy.execute_command("UNLOCK", account, "ID", attempt)
