"""The list of proxies, and moving from one to the next."""

import asyncio
import itertools
import os
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from time import monotonic
from typing import Any, TypeVar

from redis.asyncio.connection import Connection, parse_url

from ._commands import Command, Name, check_seconds
from ._errors import LockError, RefusedError, UnavailableError
from ._pool import Failure, Pool

DEFAULT_URL = "redis://127.0.0.1:22121"
BETWEEN_ROUNDS = 0.1
MAX_CALLS = 32

T = TypeVar("T")


def read_urls(urls: str | Sequence[str] | None) -> list[str]:
    if urls is None:
        urls = os.environ.get("REDLOCK_URL") or DEFAULT_URL
    # Not at a comma in a password.
    listed = list(re.split(r",(?![^/]*@)", urls) if isinstance(urls, str) else urls)
    if not all(isinstance(url, str) for url in listed):
        raise TypeError("each URL must be a str")
    return [url.strip() for url in listed if url.strip()]


class Proxy:
    """It has three pools, so that renewals and releases wait for neither a line nor a shard."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        settings = {**options, **parse_url(url)}
        # Calls have time limits of their own, and replies are read as RESP2's bytes.
        settings.update(protocol=2, decode_responses=False, socket_timeout=None)
        kind = settings.pop("connection_class", Connection)
        kind(**settings)  # A wrong option is an error now, and not at the first lock.
        host, port = settings.get("host", "localhost"), settings.get("port", 6379)
        address = settings.get("path") or f"{host}:{port}"
        self.upkeep, self.requests, self.waits = (
            Pool(address, lambda: kind(**settings), limit) for limit in (MAX_CALLS, MAX_CALLS, None)
        )


class Proxies:
    def __init__(self, urls: list[str], timeout: float, options: Mapping[str, Any]) -> None:
        check_seconds("timeout", timeout)
        self._all = [Proxy(url, options) for url in urls]
        if not self._all or not timeout > 0:
            raise ValueError("give at least one URL, and a timeout above 0")
        self.timeout = timeout
        self.at_close: set[Callable[[], None]] = set()
        self._current = 0
        self._is_closed = False
        self._user: tuple[int, asyncio.AbstractEventLoop] | None = None
        self._errands: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._all)

    async def ask(self, attempt: Callable[[Proxy], Awaitable[T]], until: float = 0) -> T:
        """Gives each proxy a turn, and more turns up to the time `until`."""
        failures: dict[int, Failure] = {}
        index = self._current
        for tries in itertools.count(1):
            self.check_open()
            try:
                return await attempt(self._all[index])
            except Failure as failure:
                failures[index] = failure
            failed, index = index, (index + 1) % len(self)
            if self._current == failed:
                self._current = index
            if sum(failure.is_refusal for failure in failures.values()) == len(self):
                raise RefusedError("; ".join(map(str, failures.values())))
            # One more than there are proxies, so that a lone one is asked again for a lost reply.
            if tries > len(self):
                if monotonic() >= until:
                    break
                await asyncio.sleep(BETWEEN_ROUNDS)
        raise UnavailableError("; ".join(map(str, failures.values())))

    async def call_waiting(self, proxy: Proxy, command: Command, name: Name, wait: float) -> Any:
        """For a command that may rightly be silent for `wait` seconds."""
        if wait == 0:
            return (await proxy.requests.call([command], self.timeout))[0]
        call = asyncio.create_task(proxy.waits.call([command], wait + self.timeout))
        probe = asyncio.create_task(self._watch_for_trouble(proxy, name))
        try:
            await asyncio.wait([call, probe], return_when=asyncio.FIRST_COMPLETED)
            if call.done():
                return call.result()[0]
            raise probe.result()
        finally:
            call.cancel()
            probe.cancel()
            await asyncio.gather(call, probe, return_exceptions=True)

    async def _watch_for_trouble(self, proxy: Proxy, name: Name) -> Failure:
        # With nowhere else to go, the place in line is worth keeping through a loss of quorum.
        probe: Command = ["PING"] if len(self) == 1 else ["LOCKINFO", name]
        while True:
            await asyncio.sleep(self.timeout)
            try:
                await proxy.upkeep.call([probe], self.timeout)
            except Failure as failure:
                if not failure.is_refusal:
                    failure.is_uncertain = True
                    return failure

    def start_errand(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Work that goes on if its caller is cancelled. `close` waits for it."""
        errand = asyncio.create_task(work)
        self._errands.add(errand)
        errand.add_done_callback(self._errands.discard)
        return errand

    def check_open(self) -> None:
        if self._is_closed:
            raise LockError("the client is closed")
        # Its connections would send a LOCK, and never deliver the reply.
        user = os.getpid(), asyncio.get_running_loop()
        self._user = self._user or user
        if self._user != user:
            raise LockError("this client was used in another event loop or process: make a new one")

    async def close(self) -> None:
        if self._errands:
            await asyncio.wait(self._errands)
        self._is_closed = True
        for notify in list(self.at_close):
            notify()
        await self._close_pools(busy_too=True)

    def stop_pooling(self) -> None:
        """For a client that was dropped without `close`. Its leases go on."""
        self.start_errand(self._close_pools(busy_too=False))

    async def _close_pools(self, busy_too: bool) -> None:
        for proxy in self._all:
            for pool in (proxy.upkeep, proxy.requests, proxy.waits):
                await pool.close(busy_too)
