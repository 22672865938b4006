"""The Python side of holders.py. It never closes its client, as in the shortest use."""

import asyncio
import json
import select
import signal
import sys

from redlock_proxy import AsyncClient, Client, LockError

options = json.loads(sys.argv[2])
urls, name, timeout = options.pop("urls"), options.pop("name"), options.pop("timeout") / 1000
options.update(ttl=options["ttl"] / 1000, wait=options["wait"] / 1000)


def say(*words):
    print(*words, flush=True)


def must_leave():
    return bool(select.select([sys.stdin], [], [], 0)[0])


def hold_in_a_thread():
    with Client(urls, timeout=timeout).lock(name, **options) as lease:
        say("held", lease.fence)
        while not must_leave():
            if lease.lost.wait(0.05):
                return say("told", int(lease.remaining() * 1000))


async def hold_in_a_task():
    async with AsyncClient(urls, timeout=timeout).lock(name, **options) as lease:
        say("held", lease.fence)
        try:
            while not must_leave():
                await asyncio.sleep(0.05)
        except asyncio.CancelledError:
            say("told", int(lease.remaining() * 1000))
            raise


# A shell has its background jobs ignore it.
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    hold_in_a_thread() if sys.argv[1] == "threads" else asyncio.run(hold_in_a_task())
    say("released")
except KeyboardInterrupt:
    say("cancelled")
except LockError as error:
    say(type(error).__name__, error)
