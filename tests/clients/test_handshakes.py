"""Replays what today's clients send on connecting, for the versions that cannot be installed."""

import re
import socket

import pytest

from harness import PATIENCE_S, resp
from harness.resp import Error, Push


def is_hello(reply):
    return (
        reply[b"proto"] == 3
        and isinstance(reply[b"id"], int)
        and re.fullmatch(rb"\d+\.\d+\.\d+", reply[b"version"])
        and (reply[b"mode"], reply[b"role"]) == (b"standalone", b"master")
    )


def is_plain_error(reply):
    # Other prefixes make clients retry, or look for another server.
    return isinstance(reply, Error) and reply.startswith(b"ERR ")


def equals(expected):
    return lambda reply: type(reply) is type(expected) and reply == expected


def has_line(pattern):
    return lambda reply: not isinstance(reply, Error) and re.search(b"(?m)^%s\r$" % pattern, reply)


def setinfo(name, version):
    return [
        (["CLIENT", "SETINFO", "LIB-NAME", name], equals(b"OK")),
        (["CLIENT", "SETINFO", "LIB-VER", version], equals(b"OK")),
    ]


def config_get(name):
    return ["CONFIG", "GET", name], lambda reply: list(reply) == [name.encode()]


HELLO = ["HELLO", 3], is_hello
MAINT = ["CLIENT", "MAINT_NOTIFICATIONS", "ON", "moving-endpoint-type", "none"], is_plain_error
TRACER = bytes([0, 13, 10, 255, 36, 42, *range(128, 138)])
CHANNEL = b"__Booksleeve_MasterChanged"

HANDSHAKES = {
    "redis-py 8": [HELLO, MAINT, *setinfo("redis-py", "8.2.0")],
    "ioredis 6": [HELLO, *setinfo("ioredis", "6.2.0"), MAINT, (["INFO"], has_line(b"loading:0"))],
    "node-redis 6": [HELLO, *setinfo("node-redis", "6.4.0"), MAINT],
    "redis-rb 6": [HELLO, *setinfo("redis-rb", "6.0.0")],
    "redis-rb 4 and phpredis": [],
    "redis-rs 1": setinfo("redis-rs", "1.8.0"),
    "Jedis 8": [HELLO, *setinfo("jedis", "8.0.0")],
    "go-redis 9": [HELLO, MAINT, *setinfo("go-redis(,go1.25.0)", "9.0.0")],
    "Lettuce 7": [HELLO, *setinfo("Lettuce", "7.0.0.RELEASE/0123abc"), MAINT],
    "StackExchange.Redis 3": [
        HELLO,
        (["CLIENT", "SETNAME", "web-1(SE.Redis-v3.0.0)"], equals(b"OK")),
        *setinfo("SE.Redis", "3.0.0"),
        (["CLIENT", "ID"], lambda reply: isinstance(reply, int)),
        config_get("timeout"),
        config_get("replica-read-only"),
        config_get("databases"),
        (["SENTINEL", "MASTERS"], is_plain_error),
        (["INFO", "replication"], has_line(b"role:master")),
        (["INFO", "server"], has_line(rb"redis_version:\d+\.\d+\.\d+")),
        # Valkey's own name for it is server_mode.
        (["INFO", "server"], has_line(b"(redis|server)_mode:standalone")),
        (["CLUSTER", "NODES"], is_plain_error),
        (["GET", "__Booksleeve_TieBreak"], equals(None)),
        (["ECHO", TRACER], equals(TRACER)),
        (["SUBSCRIBE", CHANNEL], equals(Push([b"subscribe", CHANNEL, 1]))),
    ],
}


@pytest.mark.parametrize("client", HANDSHAKES)
def test_the_handshake_is_answered_and_the_connection_works(client, sharded):
    with socket.create_connection(("127.0.0.1", sharded.port), PATIENCE_S) as connection:
        replies = connection.makefile("rb")

        def call(*command):
            connection.sendall(resp.encode(command))
            return resp.read(replies)

        steps = HANDSHAKES[client]
        connection.sendall(b"".join(resp.encode(command) for command, _ in steps))
        for command, is_right in steps:
            reply = resp.read(replies)
            assert is_right(reply), (command, reply)

        token, *numbers = call("LOCK", "job", 60_000)
        assert [type(number) for number in numbers] == [int, int, int]
        assert call("LOCK", "job", 60_000) is None
        assert call("HSET", "hash", "a", "1") == 1
        assert call("HGETALL", "hash") == ({b"a": b"1"} if HELLO in steps else [b"a", b"1"])
        assert call("EXTEND", "job", token, 60_000, "RESET") > 0
        assert call("UNLOCK", "job", token) == 1
