"""Connections to one proxy. A call has one to itself, so no reply queues behind another's."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import redis.exceptions
from redis.asyncio.connection import AbstractConnection

from ._commands import Command

MAX_IDLE = 32
# redis-py takes "ERR " off.
PASSING_ERRORS = ("NOQUORUM", "max number of", "too many", "the proxy is shutting down")


class Failure(Exception):
    """Why one proxy gave no verdict."""

    def __init__(self, address: str, cause: Exception, was_sent: bool) -> None:
        self.text = "no answer in time" if isinstance(cause, TimeoutError) else str(cause)
        super().__init__(f"{address}: {self.text}")
        self.is_reply = isinstance(
            cause, redis.exceptions.ResponseError | redis.exceptions.AuthenticationError
        )
        self.is_refusal = self.is_reply and not self.text.startswith(PASSING_ERRORS)
        self.is_uncertain = was_sent and not self.is_reply


class Pool:
    def __init__(
        self, address: str, connect: Callable[[], AbstractConnection], limit: int | None
    ) -> None:
        self._address = address
        self._connect = connect
        self._turn: AbstractAsyncContextManager[None] = (
            asyncio.Semaphore(limit) if limit else nullcontext()
        )
        self._max_idle = MAX_IDLE
        self._idle: list[AbstractConnection] = []
        self._busy: set[AbstractConnection] = set()

    async def call(self, commands: Sequence[Command], timeout: float) -> list[Any]:
        """Sends them once, in one pipeline. An error reply to any is a Failure."""
        was_sent = False
        try:
            async with asyncio.timeout(timeout), self._turn:
                connection = await self._borrow()
                is_clean = False
                try:
                    await connection.connect()
                    request = connection.pack_commands(commands)
                    was_sent = True
                    await connection.send_packed_command(request, check_health=False)
                    replies = [await _read(connection) for _ in commands]
                    is_clean = True
                finally:
                    await self._give_back(connection, is_clean)
        except redis.exceptions.DataError as error:
            raise TypeError(str(error)) from None
        except (redis.exceptions.RedisError, OSError) as error:
            raise Failure(self._address, error, was_sent) from error
        for reply in replies:
            if isinstance(reply, Exception):
                raise Failure(self._address, reply, was_sent) from reply
        return replies

    async def close(self, busy_too: bool) -> None:
        """From now on, a connection is closed when its call ends."""
        closing = [*self._idle, *(self._busy if busy_too else ())]
        self._max_idle, self._idle = 0, []
        for connection in closing:
            await connection.disconnect(nowait=True)

    async def _borrow(self) -> AbstractConnection:
        connection = self._idle.pop() if self._idle else self._connect()
        if connection.is_connected and await _has_closed(connection):
            await connection.disconnect(nowait=True)
        self._busy.add(connection)
        return connection

    async def _give_back(self, connection: AbstractConnection, is_clean: bool) -> None:
        self._busy.discard(connection)
        if is_clean and len(self._idle) < self._max_idle:
            self._idle.append(connection)
        else:
            await connection.disconnect(nowait=True)


async def _read(connection: AbstractConnection) -> Any:
    try:
        return await connection.read_response()
    except redis.exceptions.ResponseError as error:
        return error


async def _has_closed(connection: AbstractConnection) -> bool:
    # redis-py 8 renamed it.
    can_read = getattr(connection, "can_read", None) or connection.can_read_destructive
    try:
        # redis-py 5.0 answers with what it read, which is b"" at the end.
        return await can_read() is not False
    except (redis.exceptions.RedisError, OSError):
        return True
