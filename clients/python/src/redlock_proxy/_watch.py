"""Finding out who holds a lock."""

from time import monotonic

from ._commands import Command, LockInfo, Name, milliseconds, read_info
from ._proxies import Proxies

WATCH_TIME = 10
# A watch rides out an outage of at least this long.
OUTAGE_TIME = 20


async def current_info(proxies: Proxies, name: Name) -> LockInfo | None:
    return await _ask(proxies, ["LOCKINFO", name], name, wait=0, until=0)


async def next_info(proxies: Proxies, name: Name, last: LockInfo | None) -> LockInfo | None:
    command: Command = ["LOCKWATCH", name, last.fence if last else 0, milliseconds(WATCH_TIME)]
    while True:
        until = monotonic() + WATCH_TIME + OUTAGE_TIME
        info = await _ask(proxies, command, name, WATCH_TIME, until)
        if (info and info.fence) != (last and last.fence):
            return info


async def _ask(
    proxies: Proxies, command: Command, name: Name, wait: float, until: float
) -> LockInfo | None:
    reply = await proxies.ask(lambda proxy: proxies.call_waiting(proxy, command, name, wait), until)
    return None if reply is None else read_info(reply)
