"""The thread on which `Client` does its work: one event loop for the whole process."""

import asyncio
import os
import selectors
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_guard = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def current_loop() -> asyncio.AbstractEventLoop:
    """A forked child gets a new one, since it inherits no threads."""
    global _loop
    with _guard:
        if _loop is None:
            # A child would share an epoll set with its parent, and could take sockets out of it.
            selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
            _loop = asyncio.SelectorEventLoop(selector)
            threading.Thread(target=_loop.run_forever, name="redlock-proxy", daemon=True).start()
        return _loop


def run(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, current_loop())
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C.


def _forget_loop() -> None:
    global _guard, _loop
    _guard, _loop = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loop)
