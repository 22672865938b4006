"""What is sent, and how replies are read."""

import math
import os
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypedDict

Name = str | bytes
Word = str | bytes | int | float
Command = Sequence[Word]


class LockOptions(TypedDict, total=False):
    """The keywords of `lock` and `acquire`. Times are in seconds."""

    ttl: float
    """How long the lock stays taken if this process dies. Default: 10."""
    wait: float
    """How long to wait in line; `math.inf` for ever. Default: 0."""
    renew: bool
    """Whether to renew the lease until it is released. Default: True."""
    shared: bool
    """Hold it together with other shared holders."""
    permits: int
    """Hold one of this many permits."""
    holder: Name
    """A secret id. Whoever holds the lock under the same id is granted it again at once."""
    owner: str
    """The label that LOCKINFO shows. Default: host:pid."""


class Request:
    """One acquisition. Its id makes each of its commands safe to repeat, through any proxy."""

    def __init__(self, names: Name | Sequence[Name], options: LockOptions) -> None:
        if unknown := options.keys() - LockOptions.__optional_keys__:
            raise TypeError(f"unknown options: {', '.join(sorted(unknown))}")
        listed = [names] if isinstance(names, str | bytes) else names
        self.names = tuple(dict.fromkeys(listed))
        self.ttl = options.get("ttl", 10)
        self.wait = options.get("wait", 0)
        self.renew = options.get("renew", True)
        self._shared = options.get("shared", False)
        self._permits = options.get("permits")
        self._holder = options.get("holder")
        self._owner = options.get("owner", f"{socket.gethostname()}:{os.getpid()}")
        self._id = secrets.token_hex(16)
        if not self.names or not all(isinstance(name, str | bytes) for name in self.names):
            raise ValueError("give a name, or a list of names, as str or bytes")
        for name in self.names:
            if isinstance(name, str):
                name.encode()  # A lone surrogate is an error now, before anything is sent.
        check_seconds("ttl", self.ttl)
        check_seconds("wait", self.wait)
        # The text "false" would ask for a shared lock.
        if not (isinstance(self._shared, bool) and isinstance(self.renew, bool)):
            raise TypeError("shared and renew must be True or False")
        if not (0 < self.ttl < math.inf and self.wait >= 0):
            raise ValueError("ttl must be above 0, and wait must not be below it")
        if self._permits is not None and (self._shared or len(self.names) > 1):
            raise ValueError("permits go with neither shared nor several names")

    def __str__(self) -> str:
        return "lock " + ", ".join(map(repr, self.names))

    def lock(self, wait: float) -> Command:
        verb: Command = ["LOCK"] if len(self.names) == 1 else ["LOCKALL", len(self.names)]
        command = [*verb, *self.names, milliseconds(self.ttl), "WAIT", milliseconds(wait)]
        command += ["ID", self._id, "OWNER", self._owner]
        if self._shared:
            command.append("SHARED")
        if self._permits is not None:
            command += ["PERMITS", self._permits]
        if self._holder is not None:
            command += ["HOLDER", self._holder]
        return command

    def extend(self, token: str) -> list[Command]:
        return [["EXTEND", name, token, milliseconds(self.ttl), "RESET"] for name in self.names]

    def unlock(self, token: str) -> list[Command]:
        return [["UNLOCK", name, token] for name in self.names]

    def cancel(self) -> list[Command]:
        return [["UNLOCK", name, "ID", self._id] for name in self.names]

    def fenced(self, fence: int, command: Command) -> Command:
        if self._permits is not None or (self._shared and len(self.names) > 1):
            raise ValueError("fenced commands need an exclusive lock, or one shared name")
        if len(self.names) == 1:
            return ["FENCED_RO" if self._shared else "FENCED", self.names[0], fence, *command]
        pairs: list[Word] = []
        for name in self.names:
            pairs += [name, fence]
        return ["FENCEDALL", len(self.names), *pairs, *command]


@dataclass(frozen=True)
class LockInfo:
    """A held lock. With several holds, `owner`, `fence` and `ttl` are those of the latest."""

    owner: str
    fence: int
    ttl: float
    """The seconds that are left."""
    kind: str
    """`exclusive`, `shared` or `permits`."""
    holds: int
    waiters: int


def read_info(reply: list[bytes]) -> LockInfo:
    fields = dict(zip(reply[::2], reply[1::2], strict=True))
    ttl_ms = int(fields[b"ttl"])
    return LockInfo(
        owner=fields[b"owner"].decode(errors="replace"),
        fence=int(fields[b"fence"]),
        ttl=math.inf if ttl_ms < 0 else ttl_ms / 1000,
        kind=fields[b"kind"].decode(),
        holds=int(fields[b"holds"]),
        waiters=int(fields[b"waiters"]),
    )


def check_seconds(option: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{option} must be a number of seconds, and is {value!r}")


def milliseconds(seconds: float) -> int:
    # Rounded first, since 4.03 * 1000 is a little over 4030.
    return math.ceil(round(seconds * 1000, 3))
