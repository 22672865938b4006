"""The client for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager
from types import TracebackType
from typing import Any, Self, Unpack

from ._commands import LockInfo, LockOptions, Name, Request, Word
from ._errors import LostError
from ._hold import BaseLease, Hold, report_loss
from ._proxies import Proxies, read_urls
from ._watch import current_info, next_info


class AsyncLease(BaseLease):
    """A held lock. As a context manager, it cancels the block on a loss, and releases after it."""

    def __init__(self, hold: Hold) -> None:
        super().__init__(hold)
        self.lost = asyncio.Event()
        """Set when the work must stop."""
        self._task: asyncio.Task[Any] | None = None
        self._has_cancelled = False
        self._earlier_cancellations = 0
        hold.on_loss.append(self._interrupt_soon)

    async def renew(self) -> None:
        """Makes the lease last its ttl from now. Only needed with `renew=False`."""
        await self._hold.renew()

    async def fenced(self, *command: Word) -> Any:
        """Runs a Redis command unless its shard has seen a later holder. Strings come as bytes."""
        return await self._hold.fenced(command)

    async def release(self) -> None:
        """Raises LostError if the lock was lost meanwhile."""
        self._task = None
        await self._hold.release()

    async def __aenter__(self) -> Self:
        self._start_block()
        try:
            self.check()
        except LostError:
            await self.release()
            raise
        self._task = asyncio.current_task()
        self._earlier_cancellations = self._task.cancelling() if self._task else 0
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # As in asyncio.timeout: take our cancellation back, and leave anyone else's standing.
        task = asyncio.current_task()
        if self._has_cancelled and task:
            is_only_ours = task.uncancel() <= self._earlier_cancellations
            if is_only_ours and isinstance(error, asyncio.CancelledError):
                error = None
        try:
            await self.release()
        except LostError as loss:
            report_loss(loss, error)

    def _interrupt_soon(self) -> None:
        self.lost.set()
        # Not now: the loss may have been found by that very task, on its way out of the block.
        asyncio.get_running_loop().call_soon(self._interrupt)

    def _interrupt(self) -> None:
        if self._task:
            self._has_cancelled = self._task.cancel()


class AsyncClient:
    """Takes locks through one or more proxies. All tasks of one event loop may share it.

    Its arguments are those of `Client`.
    """

    def __init__(
        self, urls: str | Sequence[str] | None = None, *, timeout: float = 2, **options: Any
    ) -> None:
        self._proxies = Proxies(read_urls(urls), timeout, options)

    @asynccontextmanager
    async def lock(
        self, names: Name | Sequence[Name], **options: Unpack[LockOptions]
    ) -> AsyncGenerator[AsyncLease, None]:
        """Holds the lock, or all of several, for an `async with` block."""
        async with await self.acquire(names, **options) as lease:
            yield lease

    async def acquire(
        self, names: Name | Sequence[Name], **options: Unpack[LockOptions]
    ) -> AsyncLease:
        """Holds the lock until the lease is released."""
        hold = Hold(self._proxies, Request(names, options))
        lease = AsyncLease(hold)
        await hold.acquire()
        return lease

    async def info(self, name: Name) -> LockInfo | None:
        """Who holds the lock; None if it is free."""
        return await current_info(self._proxies, name)

    async def watch(self, name: Name) -> AsyncGenerator[LockInfo | None, None]:
        """Yields `info` now, and again whenever the holder has changed."""
        info = await self.info(name)
        while True:
            yield info
            info = await next_info(self._proxies, name, info)

    async def aclose(self) -> None:
        """Leases that are still held count as lost, and are left to run out."""
        await self._proxies.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
