"""The caches that are built into redis-py and node-redis."""

from redis import Redis
from redis.cache import CacheConfig
from redis.connection import CacheProxyConnection

from harness import wait_until
from harness.programs import BUILT, output_of

KEYS = [f"key-{n}" for n in range(20)]


def reads_on_shards(proxy):
    stats = [shard.call("INFO", "commandstats") for shard in proxy.shards]
    return sum(of_shard.get("cmdstat_get", {"calls": 0})["calls"] for of_shard in stats)


def test_redis_py(sharded, monkeypatch):
    # It refuses servers before Redis 7.4 by their version alone, and Debian's is 7.0.
    monkeypatch.setattr(CacheProxyConnection, "MIN_ALLOWED_VERSION", "7.0.0")
    with Redis("127.0.0.1", sharded.port, protocol=3, cache_config=CacheConfig()) as client:

        def values():
            return {client.get(key) for key in KEYS}

        def write(value):
            for key in KEYS:
                sharded.call("SET", key, value)

        write("first")
        assert [values() for _ in range(5)] == [{b"first"}] * 5
        assert reads_on_shards(sharded) == len(KEYS)

        write("second")
        wait_until(lambda: values() == {b"second"}, "the cache has the new values")

        # No shard is left that could tell of this change.
        for shard in sharded.shards:
            shard.call("CLIENT", "KILL", "TYPE", "normal")
            for key in shard.call("KEYS", "key-*"):
                shard.call("SET", key, "third")
        wait_until(lambda: values() == {b"third"}, "the cache has been flushed")


def test_node_redis(sharded):
    assert output_of(sharded, "node", BUILT / "node/caching.mjs") == "done\n"
    # It reads each of its 20 keys five times over before they change, and once more after.
    assert reads_on_shards(sharded) == 2 * 20
