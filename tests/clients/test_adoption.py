"""Lock libraries that know nothing of the proxy, with and without `locks.adopt`."""

import select
import subprocess
from contextlib import suppress

import pytest
from redis import RedisError

from harness import PATIENCE_S, ROOT, TARGET, wait_until
from harness.programs import environment

SOURCES = ROOT / "tests/clients/libraries"
BUILT = TARGET / "clients/libraries"
PYTHON = BUILT / "venv/bin/python"
PATTERNS = [
    {"pattern": "lock:*", "strip": "lock:"},
    {"pattern": ":1:lock:*"},
    {"pattern": "redbeat::lock"},
    {"pattern": "qo_*"},
    {"pattern": "redlock:*"},
    {"pattern": "mutex:*"},
    {"pattern": "laravel_cache:lock:*", "default_ttl": "300s"},
]
# A Redis before 8.4 has none of these, so they are run only with adoption.
NEWER_COMMANDS = ["delex", "delifeq"]


def under_lock(*libraries):
    return {library: f"lock:{library}" for library in libraries}


# Each program's command, and the key of each of its libraries.
PROGRAMS = {
    "python": (
        [PYTHON, SOURCES / "libraries.py"],
        {
            **under_lock("redis-py", "python-redis-lock", "redlock-py", "aioredlock"),
            "django-redis": ":1:lock:django",
            "celery-redbeat": "redbeat::lock",
            "celery_once": "qo_task",
            "pottery": "redlock:pottery",
        },
    ),
    "node": (
        ["node", BUILT / "node/libraries.mjs"],
        {
            **under_lock("redlock-4", "redlock-5", "sesamecare"),
            "redis-semaphore": "mutex:semaphore",
            "redlock-universal": "lock:universal",
        },
    ),
    "php": (
        ["php", SOURCES / "laravel.php"],
        {
            "laravel": "laravel_cache:lock:timed",
            "laravel-without-ttl": "laravel_cache:lock:untimed",
        },
    ),
    "rust": ([TARGET / "debug/rslock-user"], under_lock("rslock")),
    "imitations": (
        [PYTHON, SOURCES / "imitations.py"],
        under_lock(
            *["ruby-redlock", "redsync", "bsm-redislock", "shedlock", "shedlock-at-least-for"],
            *["spring", "stackexchange", "stackexchange-twemproxy", "distributedlock"],
            *NEWER_COMMANDS,
        ),
    ),
}


def start_program(bed, command, proxy):
    """libraries/README.md has the protocol."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = bed.enter_context(subprocess.Popen(command, env=environment(proxy.url), **pipes))
    bed.callback(process.kill)

    def ask(*words):
        process.stdin.write(" ".join(words).encode() + b"\n")
        assert select.select([process.stdout], [], [], PATIENCE_S)[0], f"no answer to {words}"
        return process.stdout.readline().decode().strip()

    return ask


def serves_data(proxy):
    with suppress(RedisError):
        return proxy.call("SET", "data", 1)
    return False


@pytest.mark.parametrize("is_adopted", [True, False], ids=["adopted", "on the shard"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_only_adoption_keeps_a_second_holder_out(bed, program, is_adopted):
    locks = {"max_ttl": "1h", "adopt": PATTERNS if is_adopted else []}
    proxy = bed.proxy(masters=5, locks=locks)
    [shard], masters = proxy.shards, proxy.masters
    command, keys = PROGRAMS[program]
    keys = {name: key for name, key in keys.items() if is_adopted or name not in NEWER_COMMANDS}
    ask = start_program(bed, command, proxy)

    def expect(who, verb, answer):
        assert {name: ask(name, who, verb) for name in keys} == dict.fromkeys(keys, answer)

    def extend_all():
        for name, key in keys.items():
            assert proxy.call("PEXPIRE", key, 100_000), name
            if (answer := ask(name, "first", "extend")) != "none":
                assert answer == "yes", name
                wait_until(lambda key=key: proxy.call("PTTL", key) > 200_000, f"{name} extends")

    expect("first", "acquire", "yes")
    expect("second", "contend", "no")
    extend_all()
    for key in keys.values():
        assert shard.call("EXISTS", key) != is_adopted, key
        assert (proxy.lock(key.removeprefix("lock:")) is None) == is_adopted, key

    for server in [shard, *masters[:2]]:
        server.kill()
    shard.start()
    wait_until(lambda: serves_data(proxy), "the shard is back")
    if not is_adopted:
        expect("second", "acquire", "yes")
        return

    expect("second", "contend", "no")
    extend_all()
    expect("first", "release", "yes")
    if key := keys.get("shedlock-at-least-for"):
        wait_until(lambda: not proxy.call("EXISTS", key), "the shortened lock expires")
    expect("second", "acquire", "yes")
    expect("second", "release", "yes")
    for key in keys.values():
        wait_until(lambda key=key: not proxy.call("EXISTS", key), f"{key} is free")
