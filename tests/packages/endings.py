"""Cases of test_python.py that need a process of their own. Each prints `done`, and exits."""

import gc
import sys
import threading
from collections.abc import Iterator

from redlock_proxy import Client
from redlock_proxy._background import current_loop

case, url = sys.argv[1:]
client = Client(url, timeout=30)


def rows() -> Iterator[None]:
    with Client(url, timeout=30) as own, own.lock(case, ttl=60):
        yield


def lock_after_the_main_thread() -> None:
    threading.main_thread().join()
    with client.lock(case):
        print("done")


if case == "after_the_main_thread":
    threading.Thread(target=lock_after_the_main_thread).start()
else:
    gc.disable()
    cycle: list[object] = [generator := rows()]
    next(generator)
    if case == "collected":
        cycle.append(cycle)
        del cycle, generator
        current_loop().call_soon_threadsafe(gc.collect)
        client.acquire(case, wait=30).release()
    print("done")
