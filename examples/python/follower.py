"""Keeps track of who leads, without polling."""

from collections.abc import Iterator

from redis import Redis


def leaders(proxy: Redis, name: str) -> Iterator[bytes | None]:
    """Yields the OWNER of each new leader, and None when there no longer is one."""
    known = 0
    while True:
        reply = proxy.execute_command("LOCKWATCH", name, known, 3_000) or []
        # RESP3 gives a map, and RESP2 a list.
        info = reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))
        fence = int(info.get(b"fence", 0))
        if fence != known:
            known = fence
            yield info.get(b"owner")
