"""Client libraries on their default settings, with no helper."""

import asyncio

import pytest
import redis.asyncio
from redis import Redis, ResponseError, WatchError
from redis.exceptions import LockNotOwnedError

from harness import PATIENCE_S, TARGET
from harness.programs import BUILT, output_of

KEYS = [b"key:%d" % index for index in range(20)]
PROGRAMS = {
    "ioredis": ["node", BUILT / "node/ioredis.mjs"],
    "node-redis": ["node", BUILT / "node/node-redis.mjs"],
    "redis-rs": [TARGET / "debug/redis-rs"],
}


@pytest.fixture
def client(sharded):
    with Redis("127.0.0.1", sharded.port) as client:
        yield client


@pytest.mark.parametrize("library", PROGRAMS)
def test_library(library, sharded):
    assert output_of(sharded, *PROGRAMS[library]) == "done\n"


def test_redis_py_data(client, sharded):
    assert client.mset({key: key for key in KEYS})
    assert client.mget(KEYS) == KEYS
    assert all(shard.call("DBSIZE") > 0 for shard in sharded.shards)
    assert set(client.scan_iter(count=5)) == set(KEYS)
    peek = client.register_script("return redis.call('GET', KEYS[1])")
    assert [peek([key]) for key in KEYS] == KEYS
    client.zadd("zset", {"a": 1.5})
    assert [tuple(pair) for pair in client.zrange("zset", 0, -1, withscores=True)] == [(b"a", 1.5)]
    assert client.blpop("empty", 0.01) is None


def test_redis_py_pubsub(client):
    with client.pubsub() as subscriber:
        subscriber.psubscribe("news:*")
        assert subscriber.get_message(timeout=PATIENCE_S)["type"] == "psubscribe"
        for key in KEYS:
            assert client.publish(b"news:" + key, key) == 1
            assert subscriber.get_message(timeout=PATIENCE_S)["data"] == key


def test_redis_py_asyncio(sharded):
    async def work():
        async with redis.asyncio.Redis(host="127.0.0.1", port=sharded.port) as client:
            async with client.lock("job", timeout=60):
                await asyncio.gather(*(client.set(key, key) for key in KEYS))
            return await client.mget(KEYS)

    assert asyncio.run(work()) == KEYS


def test_redis_py_lock(client):
    for name in KEYS:
        with client.lock(name, timeout=100) as lock:
            assert not client.lock(name).acquire(blocking=False)
            assert lock.extend(100)
            assert client.ttl(name) > 100
            assert lock.reacquire()
        assert not lock.locked()

    lock.acquire()
    client.delete(lock.name)
    with pytest.raises(LockNotOwnedError):
        lock.release()


def test_redis_py_pipeline(client):
    assert client.pipeline().set("n", 1).incr("n").get("n").execute() == [True, 2, b"2"]
    with client.pipeline() as pipeline:
        pipeline.watch("n")
        client.incr("n")
        pipeline.multi()
        with pytest.raises(WatchError):
            pipeline.set("n", 0).execute()
    assert client.get("n") == b"3"

    pipeline = client.pipeline(transaction=False)
    for key in KEYS:
        pipeline.set(key, key).get(key)
    assert pipeline.execute()[1::2] == KEYS


def test_redis_py_pipeline_over_many_keys_is_all_or_nothing(client, sharded):
    pipeline = client.pipeline()
    for key in KEYS:
        pipeline.set(key, key)
    if len(sharded.shards) == 1:
        assert pipeline.execute() == [True] * len(KEYS)
    else:
        with pytest.raises(ResponseError, match="shard"):
            pipeline.execute()
        assert client.dbsize() == 0
