"""The client for threads."""

import asyncio
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Generator, Sequence
from functools import partial, wraps
from types import TracebackType
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from ._background import current_loop, finish, run
from ._commands import LockInfo, LockOptions, Name, Request, Word
from ._errors import LockError, LostError
from ._hold import BaseLease, Hold, report_loss
from ._proxies import Proxies, read_urls
from ._watch import current_info, next_info

P = ParamSpec("P")
T = TypeVar("T")


class Lease(BaseLease):
    """A held lock, which any thread may use. As a context manager, it releases after the block."""

    def __init__(self, hold: Hold, client: "Client") -> None:
        super().__init__(hold)
        self._lost = threading.Event()
        self._client = client  # Its connections close when it is collected.
        hold.on_loss.append(self._lost.set)

    @property
    def lost(self) -> threading.Event:
        """Set when the work must stop."""
        self._own_hold()
        return self._lost

    def renew(self) -> None:
        """Makes the lease last its ttl from now. Only needed with `renew=False`."""
        run(self._own_hold().renew())

    def fenced(self, *command: Word) -> Any:
        """Runs a Redis command unless its shard has seen a later holder. Strings come as bytes."""
        return run(self._own_hold().fenced(command))

    def release(self) -> None:
        """Raises LostError if the lock was lost meanwhile."""
        finish(self._own_hold().release())

    def __enter__(self) -> Self:
        self._start_block()
        try:
            self.check()
        except LostError:
            self.release()
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._pid != os.getpid():
            return  # A child that was forked in the block must not release its parent's lock.
        try:
            self.release()
        except LostError as loss:
            report_loss(loss, error)


class Block:
    """What `Client.lock` gives: good for one `with` block, or as a plain function's decorator."""

    def __init__(self, acquire: Callable[[], Lease]) -> None:
        self._acquire = acquire
        self._used = threading.Lock()

    def __enter__(self) -> Lease:
        if not self._used.acquire(blocking=False):
            raise LockError("call lock() again for each with block")
        self._lease = self._acquire()
        return self._lease.__enter__()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._lease.__exit__(kind, error, traceback)

    def __call__(self, work: Callable[P, T]) -> Callable[P, T]:
        kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
        if any(is_kind(work) for is_kind in kinds):
            raise TypeError("its body would run after the release: take the lock inside it")

        @wraps(work)
        def locked(*args: P.args, **keywords: P.kwargs) -> T:
            with self._acquire():
                return work(*args, **keywords)

        return locked


class Client:
    """Takes locks through one or more proxies. Threads and forked children may share it.

    `urls` is a list, or one string with commas. It defaults to $REDLOCK_URL, or else
    redis://127.0.0.1:22121. A proxy that is silent for `timeout` seconds is passed over. `options`
    go to redis-py's connections.
    """

    def __init__(
        self, urls: str | Sequence[str] | None = None, *, timeout: float = 2, **options: Any
    ) -> None:
        self._new_proxies = partial(Proxies, read_urls(urls), timeout, options)
        self._new_proxies()  # A wrong URL is an error now, and not at the first lock.
        self._by_loop: dict[asyncio.AbstractEventLoop, Proxies] = {}
        weakref.finalize(self, _close_idle_connections, self._by_loop)

    def lock(self, names: Name | Sequence[Name], **options: Unpack[LockOptions]) -> Block:
        """Holds the lock, or all of several, for a `with` block."""
        return Block(partial(self.acquire, names, **options))

    def acquire(self, names: Name | Sequence[Name], **options: Unpack[LockOptions]) -> Lease:
        """Holds the lock until the lease is released."""
        hold = Hold(self._proxies(), Request(names, options))
        lease = Lease(hold, self)
        try:
            run(hold.acquire())
        except LockError:
            raise
        except BaseException:
            finish(hold.cancel())  # Ctrl-C may have come just after the grant.
            raise
        return lease

    def info(self, name: Name) -> LockInfo | None:
        """Who holds the lock; None if it is free."""
        return run(current_info(self._proxies(), name))

    def watch(self, name: Name) -> Generator[LockInfo | None, None, None]:
        """Yields `info` now, and again whenever the holder has changed."""
        info = self.info(name)
        while True:
            yield info
            info = run(next_info(self._proxies(), name, info))

    def close(self) -> None:
        """Leases that are still held count as lost, and are left to run out."""
        finish(self._proxies().close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _proxies(self) -> Proxies:
        """A forked child has a loop of its own, and leaves its parent's connections alone."""
        loop = current_loop()
        if loop not in self._by_loop:
            self._by_loop.setdefault(loop, self._new_proxies())
        return self._by_loop[loop]


def _close_idle_connections(by_loop: dict[asyncio.AbstractEventLoop, Proxies]) -> None:
    for loop, proxies in by_loop.items():
        loop.call_soon_threadsafe(proxies.stop_pooling)
