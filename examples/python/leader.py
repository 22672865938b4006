"""Leader election: every candidate calls campaign(), and one at a time gets to work."""

import logging
from collections.abc import Callable
from threading import Event

from redis import RedisError

from lock import BusyError, Lease, Locks, LostError, NoQuorumError

TTL_MS = 10_000


def campaign(locks: Locks, name: str, step: Callable[[Lease], None], stop: Event) -> None:
    """Calls step again and again while leader. A step must end within lease.remaining_ms()."""
    while not stop.is_set():
        try:
            with locks.acquire(name, TTL_MS, wait_ms=5_000) as lease:
                while not stop.is_set():
                    if lease.remaining_ms() < TTL_MS / 2:
                        lease.extend(TTL_MS)
                    else:
                        step(lease)
        except BusyError:
            continue
        except (LostError, NoQuorumError, RedisError) as error:
            logging.getLogger(__name__).warning("not the leader of %s: %r", name, error)
            stop.wait(1)
