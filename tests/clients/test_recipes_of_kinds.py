"""The recipes in docs/recipes.md that use several names, permits and watches."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from redis import Redis

from follower import leaders
from harness import PATIENCE_S
from limit import permit
from transfer import transfer


@pytest.fixture
def client(proxy):
    with Redis.from_url(proxy.url) as client:
        yield client


def test_transfers_in_both_directions_lose_nothing(proxy, client):
    client.mset({"a": 100, "b": 100})
    with ThreadPoolExecutor(4) as threads:
        moves = [("a", "b", 3), ("b", "a", 2)] * 20
        list(threads.map(lambda move: transfer(client, *move), moves))
    assert client.mget("a", "b") == [b"80", b"120"]
    with pytest.raises(ValueError, match="too little"):
        transfer(client, "a", "b", 81)
    assert proxy.lock("a")
    assert proxy.lock("b")


def test_a_caller_past_the_limit_waits_for_a_permit(proxy, client):
    def call():
        with permit(client, "api", 2):
            return "called"

    with ThreadPoolExecutor() as threads, permit(client, "api", 2), ExitStack() as second:
        second.enter_context(permit(client, "api", 2))
        third = threads.submit(call)
        proxy.wait_for_waiter("api")
        assert not third.done()
        second.close()
        assert third.result(PATIENCE_S) == "called"
    assert proxy.lock("api")


def test_a_follower_sees_each_leader(proxy, client):
    seen = leaders(client, "leader")
    with ThreadPoolExecutor() as threads:
        for owner in (b"first", b"second"):
            news = threads.submit(next, seen)
            token = proxy.call("LOCK", "leader", 60_000, "OWNER", owner)[0]
            assert news.result(PATIENCE_S) == owner
            news = threads.submit(next, seen)
            proxy.call("UNLOCK", "leader", token)
            assert news.result(PATIENCE_S) is None
