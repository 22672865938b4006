"""Commands and scripts with the effects of the libraries that these tests do not install."""

import os
import uuid
from typing import Any

from lines import TTL_MS, URL, serve
from redis import Redis

IF_MINE = "if redis.call('get', KEYS[1]) == ARGV[1] then return {} end return 0"
DELETE = IF_MINE.format("redis.call('del', KEYS[1])")
EXPIRE = IF_MINE.format("redis.call('pexpire', KEYS[1], ARGV[2])")
EXPIRE_OR_TAKE = """
    local holder = redis.call('get', KEYS[1])
    if holder == ARGV[1] then return redis.call('pexpire', KEYS[1], ARGV[2]) end
    return not holder and redis.call('set', KEYS[1], ARGV[1], 'nx', 'px', ARGV[2]) and 1"""
SET_IF_ABSENT_OR_MINE = """
    local may_take = ARGV[3] == 'new' and redis.call('exists', KEYS[1]) == 0
    if may_take or redis.call('get', KEYS[1]) == ARGV[1] then
        return redis.call('set', KEYS[1], ARGV[1], 'PX', ARGV[2])
    end"""
TAKE_THEN_EXPIRE = """
    if redis.call('msetnx', KEYS[1], ARGV[1]) == 0 then
        if redis.call('getrange', KEYS[1], 0, 21) ~= string.sub(ARGV[1], 1, 22) then
            return false
        end
        redis.call('mset', KEYS[1], ARGV[1])
    end
    for _, key in ipairs(KEYS) do redis.call('pexpire', key, tonumber(ARGV[2])) end
    return redis.status_reply('OK')"""
IF_ALL_MINE = """
    for _, value in ipairs(redis.call('mget', unpack(KEYS))) do
        if value ~= ARGV[1] then return 0 end
    end
    return {}"""
UNLINK_AND_PUBLISH = IF_MINE.format(
    "redis.call('unlink', KEYS[1]) == 1 and redis.call('publish', 'unlocked', KEYS[1]) and true"
)


class Checked:
    """DistributedLock.Redis, and ShedLock with safeUpdate."""

    def __init__(self, name: str) -> None:
        self.redis, self.key = Redis.from_url(URL), f"lock:{name}"
        self.value: str | bytes = uuid.uuid4().hex

    def run(self, script: str, *more: str) -> Any:
        return self.redis.register_script(script)([self.key], [self.value, TTL_MS, *more])

    def acquire(self) -> Any:
        return self.redis.set(self.key, self.value, nx=True, px=TTL_MS)

    def extend(self) -> Any:
        return self.run(EXPIRE)

    def release(self) -> Any:
        return self.run(DELETE)


class Redsync(Checked):
    """RedLock.net too."""

    def extend(self) -> Any:
        return self.run(EXPIRE_OR_TAKE)


class RubyRedlock(Checked):
    def acquire(self) -> Any:
        return self.run(SET_IF_ABSENT_OR_MINE, "new")

    def extend(self) -> Any:
        return self.run(SET_IF_ABSENT_OR_MINE, "old")


class BsmRedislock(Checked):
    def acquire(self) -> Any:
        return self.run(TAKE_THEN_EXPIRE)

    def extend(self) -> Any:
        return self.run(IF_ALL_MINE.format("redis.call('pexpire', KEYS[1], ARGV[2])"))

    def release(self) -> Any:
        return self.run(IF_ALL_MINE.format("redis.call('del', unpack(KEYS))"))


class ShedLock(Checked):
    def extend(self) -> Any:
        return self.redis.set(self.key, self.value, xx=True, px=TTL_MS)

    def release(self) -> Any:
        return self.redis.delete(self.key)


class ShedLockAtLeastFor(ShedLock):
    def release(self) -> Any:
        return self.redis.set(self.key, self.value, xx=True, px=200)


class Spring(Checked):
    def acquire(self) -> Any:
        return self.run(EXPIRE_OR_TAKE)

    def release(self) -> Any:
        return self.run(UNLINK_AND_PUBLISH)


class Watching(Checked):
    """StackExchange.Redis, and the recipe in Redis's own manual."""

    def if_mine(self, *command: str | int) -> Any:
        with self.redis.pipeline() as transaction:
            transaction.watch(self.key)
            if transaction.get(self.key) != str(self.value).encode():
                return False
            transaction.multi()
            return transaction.execute_command(*command).execute() == [1]

    def extend(self) -> Any:
        return self.if_mine("PEXPIRE", self.key, TTL_MS)

    def release(self) -> Any:
        return self.if_mine("DEL", self.key)


class TwemproxyMode(Checked):
    """StackExchange.Redis behind twemproxy, with a value that every caller shares."""

    def acquire(self) -> Any:
        return self.redis.set(self.key, "1", nx=True, px=TTL_MS)

    def extend(self) -> Any:
        return self.redis.pexpire(self.key, TTL_MS)

    def release(self) -> Any:
        return self.redis.delete(self.key)


class Conditional(Checked):
    """Redis 8.4's commands, with a value of raw bytes."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.value = os.urandom(20)

    def extend(self) -> Any:
        words = ["SET", self.key, self.value, "IFEQ", self.value, "PX", TTL_MS]
        return self.redis.execute_command(*words)

    def release(self) -> Any:
        return self.redis.execute_command("DELEX", self.key, "IFEQ", self.value)


class Valkey(Conditional):
    def release(self) -> Any:
        return self.redis.execute_command("DELIFEQ", self.key, self.value)


KINDS = {
    "ruby-redlock": RubyRedlock,
    "redsync": Redsync,
    "bsm-redislock": BsmRedislock,
    "shedlock": ShedLock,
    "shedlock-at-least-for": ShedLockAtLeastFor,
    "spring": Spring,
    "stackexchange": Watching,
    "stackexchange-twemproxy": TwemproxyMode,
    "distributedlock": Checked,
    "delex": Conditional,
    "delifeq": Valkey,
}
serve({name: lambda kind=kind, name=name: kind(name) for name, kind in KINDS.items()})
