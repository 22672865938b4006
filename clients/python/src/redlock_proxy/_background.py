"""The thread on which `Client` does its work: one event loop for the whole process."""

import asyncio
import os
import selectors
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ._errors import LockError

T = TypeVar("T")


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        # A child would share an epoll set with its parent, and could take sockets out of it.
        super().__init__(getattr(selectors, "PollSelector", selectors.SelectSelector)())
        self._lookups: dict[object, asyncio.Future[Any]] = {}
        self.thread = threading.Thread(target=self.run_forever, name="redlock-proxy", daemon=True)

    async def getaddrinfo(self, *query: Any, **options: Any) -> Any:
        """asyncio's own uses an executor, which takes no work once the main thread has ended."""
        key = (query, *options.items())
        if key not in self._lookups:
            lookup = _in_new_thread(partial(socket.getaddrinfo, *query, **options))
            self._lookups[key] = asyncio.wrap_future(lookup)
            self._lookups[key].add_done_callback(lambda _: self._lookups.pop(key).exception())
        return await asyncio.shield(self._lookups[key])


def _in_new_thread(work: Callable[[], T]) -> Future[T]:
    outcome: Future[T] = Future()

    def report() -> None:
        try:
            outcome.set_result(work())
        except (OSError, ValueError) as error:
            outcome.set_exception(error)

    threading.Thread(target=report, daemon=True).start()
    return outcome


_guard = threading.Lock()
_loop: _Loop | None = None


def current_loop() -> _Loop:
    """A forked child gets a new one, since it inherits no threads."""
    global _loop
    if _loop is None:
        with _guard:
            if _loop is None:
                loop = _Loop()
                loop.thread.start()
                _loop = loop
    return _loop


def run(work: Coroutine[Any, Any, T]) -> T:
    if not _can_wait():
        work.close()
        raise LockError("a finalizer can only release or close")
    # Not a Future: a signal handler or a finalizer may come here while its thread has one's mutex.
    ended: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
    loop, tasks = current_loop(), []

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(ended.put)

    try:
        loop.call_soon_threadsafe(start)
        task = ended.get()
    except BaseException:  # Ctrl-C.
        loop.call_soon_threadsafe(lambda: tasks and tasks[0].cancel())
        raise
    return task.result()


def finish(work: Coroutine[Any, Any, None]) -> None:
    """Like `run`, but where waiting would hang, it only starts the work."""
    if _can_wait():
        run(work)
    elif sys.is_finalizing():
        work.close()
    else:
        asyncio.run_coroutine_threadsafe(work, current_loop())


def _can_wait() -> bool:
    """A dropped generator leaves its `with` blocks when it is collected. That can be on the loop's
    own thread, or at exit, when that thread no longer runs."""
    return not sys.is_finalizing() and current_loop().thread.ident != threading.get_ident()


def _forget_loop() -> None:
    global _guard, _loop
    _guard, _loop = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loop)
