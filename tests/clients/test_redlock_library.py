"""A client-side Redlock library and the proxy, on the same masters."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pottery import Redlock
from redis import Redis

# Pottery keeps the lock "orders" in the key "redlock:orders".
KEY = "redlock:orders"


@pytest.fixture(params=["", "redlock:"], ids=["no prefix", "the library's prefix"])
def contenders(request, bed):
    proxy = bed.proxy(locks={"prefix": request.param})
    masters = {Redis("127.0.0.1", master.port) for master in proxy.masters}
    library = Redlock(key="orders", masters=masters, auto_release_time=60)
    return proxy, KEY.removeprefix(request.param), library


def test_the_proxy_excludes_the_library(contenders):
    proxy, name, library = contenders
    token = proxy.lock(name)
    assert not library.acquire(blocking=False)
    assert proxy.call("EXTEND", name, token, 60_000, "RESET") > 0
    assert proxy.call("UNLOCK", name, token) == 1
    assert library.acquire(timeout=30)


def test_the_library_excludes_the_proxy(contenders):
    proxy, name, library = contenders
    assert library.acquire(blocking=False)
    assert proxy.lock(name) is None
    with ThreadPoolExecutor() as threads:
        # The library announces no release, so the waiter has to notice it.
        grant = threads.submit(proxy.call, "LOCK", name, 60_000, "WAIT", 30_000)
        proxy.wait_for_waiter(name)
        assert library.locked()
        assert not grant.done()
        library.release()
        assert grant.result()
    assert not library.acquire(blocking=False)
