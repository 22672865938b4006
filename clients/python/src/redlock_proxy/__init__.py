"""Distributed locks through redlock-proxy.

with Client("redis://127.0.0.1:22121").lock("orders", ttl=10, wait=30) as lease:
    write(fence=lease.fence)
"""

from ._asyncio import AsyncClient, AsyncLease
from ._commands import LockInfo, LockOptions
from ._errors import (
    BusyError,
    LockError,
    LostError,
    RefusedError,
    StaleError,
    UnavailableError,
    UncertainError,
)
from ._threads import Client, Lease

__all__ = [
    "AsyncClient",
    "AsyncLease",
    "BusyError",
    "Client",
    "Lease",
    "LockError",
    "LockInfo",
    "LockOptions",
    "LostError",
    "RefusedError",
    "StaleError",
    "UnavailableError",
    "UncertainError",
]
