"""Lets only so many callers, over all machines, use a service at once."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from redis import Redis, RedisError


@contextmanager
def permit(proxy: Redis, service: str, most: int) -> Iterator[None]:
    """The call must end within the ttl of a minute, so give it a timeout below that."""
    attempt = uuid4().hex
    try:
        lock = ("LOCK", service, 60_000, "PERMITS", most, "WAIT", 30_000, "ID", attempt)
        if proxy.execute_command(*lock) is None:
            raise TimeoutError(f"{service} is busy")
        yield
    finally:
        with suppress(RedisError):
            proxy.execute_command("UNLOCK", service, "ID", attempt)
