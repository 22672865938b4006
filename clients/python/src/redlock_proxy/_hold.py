"""One acquisition, from its LOCK to its UNLOCK. Both kinds of lease are built on it."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from ._commands import Command, Name, Request
from ._errors import (
    BusyError,
    LockError,
    LostError,
    RefusedError,
    StaleError,
    UnavailableError,
    UncertainError,
)
from ._pool import Failure
from ._proxies import BETWEEN_ROUNDS, Proxies, Proxy
from ._schedule import Schedule

# Clocks drift over a longer wait, so the lease is renewed before it is used.
LONG_WAIT = 1
FOR_EVER = 10 * 365 * 24 * 3600
# Within the time for which a repeated UNLOCK is answered with 1.
RELEASE_TIME = 8
# How long a failed or cancelled acquisition holds up its caller. The rest is done behind it.
CANCEL_TIME = 1

# The only replies to a fenced command that say it did not run, and may go to another proxy.
TURNED_AWAY = ("max number of clients reached", "the proxy is shutting down;")

log = logging.getLogger("redlock_proxy")


class Hold:
    """Only `remaining` and `check` may be called from outside its event loop."""

    token: str
    fence: int
    _schedule: Schedule

    def __init__(self, proxies: Proxies, request: Request) -> None:
        self.request = request
        self.on_loss: list[Callable[[], object]] = []
        self._proxies = proxies
        self._may_be_granted = False
        self._loss: str | None = None
        self._is_gone = False
        self._trouble = "no proxy renewed it in time" if request.renew else "it was not renewed"
        self._alarm: asyncio.TimerHandle | None = None
        self._renewer: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None

    async def acquire(self) -> None:
        try:
            await self._take()
            self._proxies.check_open()
        except BaseException as error:
            if self._may_be_granted or not isinstance(error, Exception):
                await self.cancel()
            raise
        self._proxies.at_close.add(self._lose_to_close)
        self._set_alarm()
        if self.request.renew:
            self._renewer = asyncio.create_task(self._keep_renewing())

    async def cancel(self) -> None:
        """Ends an acquisition whose caller will never get it, whether or not it was granted."""
        if self._ending is None:
            self._stop()
            self._ending = self._proxies.start_errand(self._send_cancel())
        await asyncio.wait([self._ending], timeout=CANCEL_TIME)

    def remaining(self) -> float:
        is_over = self._is_gone or self._ending
        return 0 if is_over else max(0, self._schedule.end - monotonic())

    def check(self) -> None:
        if self._ending and not self._loss:
            raise LostError(f"{self.request} has been released")
        # The alarm is late if the event loop is blocked.
        if self._loss or monotonic() >= self._schedule.give_up:
            raise self._lost_error()

    async def renew(self) -> None:
        self.check()
        is_held = await self._extend()
        if not (self._loss or self._ending):
            if is_held:
                self._set_alarm()
            else:
                self._is_gone = True
                self._lose("it ran out or was broken")
        self.check()

    async def fenced(self, command: Command) -> Any:
        request = self.request.fenced(self.fence, command)

        async def attempt(proxy: Proxy) -> Any:
            self.check()
            try:
                return (await proxy.requests.call([request], self._proxies.timeout))[0]
            except Failure as failure:
                if failure.is_uncertain or "may or may not have run" in failure.text:
                    raise UncertainError(str(failure)) from failure
                if failure.text.startswith("STALE fence "):
                    self._is_gone = True
                    self._lose("a shard has seen a later holder")
                    raise StaleError(failure.text) from None
                if failure.is_reply and not failure.text.startswith(TURNED_AWAY):
                    raise RefusedError(failure.text) from None
                raise

        return await self._proxies.ask(attempt)

    async def release(self) -> None:
        if self._ending is None:
            if monotonic() >= self._schedule.end:
                self._lose(self._trouble)
            self._stop()
            self._ending = self._proxies.start_errand(self._send_release())
        await asyncio.shield(self._ending)
        if self._loss:
            raise self._lost_error()

    async def _take(self) -> None:
        until = monotonic() + self.request.wait

        async def attempt(proxy: Proxy) -> tuple[float, Any]:
            sent = monotonic()
            wait = min(max(0, until - sent), FOR_EVER)
            command, name = self.request.lock(wait), self.request.names[0]
            try:
                return sent, await self._proxies.call_waiting(proxy, command, name, wait)
            except Failure as failure:
                self._may_be_granted |= failure.is_uncertain
                raise

        sent, grant = await self._proxies.ask(attempt, until)
        if grant is None:
            raise BusyError(f"{self.request} is busy")
        self._may_be_granted = True
        token, validity_ms, self.fence, waited_ms = grant[:4]
        self.token = token.decode()
        # The proxy's clock timed the wait, and may run faster than ours.
        start = min(monotonic(), sent + waited_ms / 1000)
        self._schedule = Schedule.of(start, validity_ms / 1000, self.request.renew)
        is_old = monotonic() >= min(sent + LONG_WAIT, self._schedule.renew)
        if is_old and not await self._extend():
            raise UnavailableError(f"{self.request} was lost before it could be used")

    async def _extend(self) -> bool:
        async def attempt(proxy: Proxy) -> tuple[float, list[int]]:
            sent = monotonic()
            return sent, await proxy.upkeep.call(self.request.extend(self.token), self._patience())

        sent, validities_ms = await self._proxies.ask(attempt)
        validity = min(validities_ms) / 1000
        if validity > 0 and not self._loss:
            self._schedule = self._schedule.after(Schedule.of(sent, validity, self.request.renew))
        return validity > 0

    async def _keep_renewing(self) -> None:
        """Until `_stop` cancels it."""
        while True:
            await asyncio.sleep(self._schedule.renew - monotonic())
            try:
                await self.renew()
            except LockError as error:
                if not isinstance(error, LostError):
                    self._trouble = f"it could not be renewed through {error}"
                await asyncio.sleep(min(BETWEEN_ROUNDS, self._patience()))

    async def _send_release(self) -> None:
        left = self._schedule.end - monotonic()
        try:
            replies = await self._insist(
                self.request.unlock(self.token), self._patience(), max(left, CANCEL_TIME)
            )
        except LockError as error:
            log.warning("%s is left to run out: %s", self.request, error)
        else:
            # A later 0 may only mean that it ran out after the work had ended.
            if not all(replies) and monotonic() < self._schedule.end:
                self._lose("it was gone before it was released")

    async def _send_cancel(self) -> None:
        with suppress(LockError):
            await self._insist(self.request.cancel(), self._proxies.timeout, self.request.ttl)

    async def _insist(self, commands: list[Command], patience: float, limit: float) -> list[int]:
        limit = min(limit, RELEASE_TIME)
        try:
            async with asyncio.timeout(limit):
                return await self._proxies.ask(
                    lambda proxy: proxy.upkeep.call(commands, patience), monotonic() + limit
                )
        except TimeoutError:
            raise UnavailableError("no proxy gave a verdict in time") from None

    def _patience(self) -> float:
        return min(self._proxies.timeout, self._schedule.patience(len(self._proxies)))

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        delay = self._schedule.give_up - monotonic()
        self._alarm = asyncio.get_running_loop().call_later(
            delay, lambda: self._lose(self._trouble)
        )

    def _lose_to_close(self) -> None:
        self._lose("its client was closed")

    def _lose(self, cause: str) -> None:
        """It is not released yet, since the holder may still be working."""
        if self._loss is None:
            self._loss = cause
            self._stop()
            for notify in self.on_loss:
                notify()

    def _stop(self) -> None:
        self._proxies.at_close.discard(self._lose_to_close)
        for running in (self._alarm, self._renewer):
            if running:
                running.cancel()

    def _lost_error(self) -> LostError:
        return LostError(f"{self.request} was lost: {self._loss or self._trouble}")


class BaseLease:
    """What the leases for threads and for asyncio have in common."""

    def __init__(self, hold: Hold) -> None:
        self._hold = hold
        self._pid = os.getpid()
        self._used = threading.Lock()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._hold.request}, fence {self.fence}>"

    @property
    def names(self) -> tuple[Name, ...]:
        return self._hold.request.names

    @property
    def fence(self) -> int:
        """Above that of every earlier holder. Send it with each write."""
        return self._hold.fence

    @property
    def token(self) -> str:
        """The secret with which any client can extend or release the lock."""
        return self._hold.token

    def remaining(self) -> float:
        """The seconds until the lease ends, unless it is renewed."""
        return self._own_hold().remaining()

    def check(self) -> None:
        """Raises LostError if the work must stop. It sends nothing."""
        self._own_hold().check()

    def _own_hold(self) -> Hold:
        """A forked child's copy would hear of no renewal, loss or release."""
        if self._pid != os.getpid():
            raise LockError("this lease belongs to the process that forked this one")
        return self._hold

    def _start_block(self) -> None:
        if not self._used.acquire(blocking=False):
            raise LockError("a lease is good for one with block, which releases it: take a new one")


def report_loss(loss: LostError, work_error: BaseException | None) -> None:
    """On leaving a block: the work's own error comes first, and carries the loss as a note."""
    if work_error is None:
        raise loss
    if not isinstance(work_error, LostError):
        work_error.add_note(f"Also, {loss}")
