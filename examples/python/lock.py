"""Locks through redlock-proxy, with redis-py. Threads may share one Locks.

This is one file to paste. The package in clients/python also renews, and moves between proxies.

with Locks("redis://127.0.0.1:22121").acquire("orders", 10_000, wait_ms=30_000) as lease:
    work(lease.fence)
"""

import os
import secrets
import socket
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Self

import redis
from redis import Redis, ResponseError

TIMEOUT_S = 5


class BusyError(Exception):
    """Someone else holds the lock."""


class NoQuorumError(Exception):
    """Too few masters answered to decide."""


class LostError(Exception):
    """The lease ran out or was broken: someone else may have held the lock since."""


@dataclass
class Lease:
    """One acquisition. Any thread may use it, one at a time."""

    client: Redis = field(repr=False)
    name: str
    token: bytes = field(repr=False)
    fence: int
    deadline: float

    def remaining_ms(self) -> int:
        """Stop before this reaches 0."""
        return max(0, int((self.deadline - monotonic()) * 1000))

    def extend(self, ttl_ms: int) -> None:
        """Makes the lease last at least ttl_ms from now."""
        sent = monotonic()
        validity = _call(self.client, "EXTEND", self.name, self.token, ttl_ms, "RESET")
        self.deadline = sent + validity / 1000
        if validity == 0:
            raise LostError(self.name)

    def release(self) -> None:
        self.deadline = monotonic()
        if _call(self.client, "UNLOCK", self.name, self.token) == 0:
            raise LostError(self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.release()
        except (LostError, NoQuorumError, redis.RedisError) as failure:
            if error is None:
                raise
            error.add_note(f"Also, the release failed: {failure!r}")


class Locks:
    def __init__(self, url: str) -> None:
        self._url = url
        self._pooled = self._connect(TIMEOUT_S)

    def acquire(self, name: str, ttl_ms: int, wait_ms: int = 0) -> Lease:
        sent = monotonic()
        options = "ID", secrets.token_hex(16), "OWNER", f"{socket.gethostname()}:{os.getpid()}"
        if wait_ms == 0:
            reply = _call(self._pooled, "LOCK", name, ttl_ms, *options)
        else:
            with self._connect(TIMEOUT_S + wait_ms / 1000) as patient:
                reply = _call(patient, "LOCK", name, ttl_ms, "WAIT", wait_ms, *options)
        if reply is None:
            raise BusyError(name)
        token, validity, fence, waited = reply
        lease = Lease(self._pooled, name, token, fence, sent + (waited + validity) / 1000)
        if monotonic() - sent > 1:  # Clocks drift over a long wait, so take a fresh deadline.
            lease.extend(ttl_ms)
        return lease

    def _connect(self, timeout_s: float) -> Redis:
        return Redis.from_url(self._url, socket_timeout=timeout_s, socket_connect_timeout=TIMEOUT_S)


def _call(client: Redis, *command: str | bytes | int) -> Any:
    """Sends it again if the connection fails. The lock's ID makes that safe."""
    try:
        try:
            return client.execute_command(*command)
        except (redis.ConnectionError, redis.TimeoutError):
            return client.execute_command(*command)
    except ResponseError as error:
        if str(error).startswith("NOQUORUM"):
            raise NoQuorumError(str(error)) from None
        raise
