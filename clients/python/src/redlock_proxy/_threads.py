"""The client for threads."""

import asyncio
import os
import threading
import weakref
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from functools import partial
from types import TracebackType
from typing import Any, Self, Unpack

from ._background import current_loop, run
from ._commands import LockInfo, LockOptions, Name, Request, Word
from ._errors import LockError, LostError
from ._hold import BaseLease, Hold, report_loss
from ._proxies import Proxies
from ._watch import current_info, next_info


class Lease(BaseLease):
    """A held lock, which any thread may use. As a context manager, it releases after the block."""

    def __init__(self, hold: Hold, client: "Client") -> None:
        super().__init__(hold)
        self.lost = threading.Event()
        """Set when the work must stop."""
        self._client = client  # Its connections close when it is collected.
        self._pid = os.getpid()
        hold.on_loss.append(self.lost.set)

    def renew(self) -> None:
        """Makes the lease last its ttl from now. Only needed with `renew=False`."""
        run(self._own_hold().renew())

    def fenced(self, *command: Word) -> Any:
        """Runs a Redis command unless its shard has seen a later holder. Strings come as bytes."""
        return run(self._own_hold().fenced(command))

    def release(self) -> None:
        """Raises LostError if the lock was lost meanwhile."""
        run(self._own_hold().release())

    def __enter__(self) -> Self:
        if self.lost.is_set():
            self.release()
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

    def _own_hold(self) -> Hold:
        if self._pid != os.getpid():
            raise LockError("this lease belongs to the process that forked this one")
        return self._hold


class Client:
    """Takes locks through one or more proxies. Threads and forked children may share it.

    `urls` defaults to $REDLOCK_URL, split at commas, or else redis://127.0.0.1:22121. A proxy that
    is silent for `timeout` seconds is passed over. `options` go to redis-py's connections.
    """

    def __init__(
        self, urls: str | Sequence[str] | None = None, *, timeout: float = 2, **options: Any
    ) -> None:
        self._new_proxies = partial(Proxies, urls, timeout, options)
        self._new_proxies()  # A wrong URL is an error now, and not at the first lock.
        self._by_loop: dict[asyncio.AbstractEventLoop, Proxies] = {}
        weakref.finalize(self, _close_idle_connections, self._by_loop)

    @contextmanager
    def lock(
        self, names: Name | Sequence[Name], **options: Unpack[LockOptions]
    ) -> Generator[Lease, None, None]:
        """Holds the lock, or all of several, for a `with` block."""
        with self.acquire(names, **options) as lease:
            yield lease

    def acquire(self, names: Name | Sequence[Name], **options: Unpack[LockOptions]) -> Lease:
        """Holds the lock until the lease is released."""
        hold = Hold(self._proxies(), Request(names, options))
        lease = Lease(hold, self)
        try:
            run(hold.acquire())
        except LockError:
            raise
        except BaseException:
            run(hold.cancel())  # Ctrl-C may have come just after the grant.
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
        run(self._proxies().close())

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
