"""The Python package's own habits. clients/node/test has those of the other."""

import asyncio
import gc
import math
import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from fleet import Fleet, output_of
from harness import PATIENCE_S, ROOT, wait_until
from harness.relay import hang_up, lose_first_reply
from redlock_proxy import (
    AsyncClient,
    BusyError,
    Client,
    LockError,
    LostError,
    RefusedError,
    StaleError,
    UnavailableError,
    UncertainError,
)
from redlock_proxy._proxies import read_urls
from redlock_proxy._schedule import Schedule


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def proxy(fleet):
    return fleet.add_proxy()


@pytest.fixture
def name(request):
    return request.node.name


@pytest.fixture
def client(proxy):
    with Client(proxy.url, timeout=PATIENCE_S) as client:
        yield client


@pytest.fixture
def in_asyncio(proxy):
    async def with_client(test):
        async with AsyncClient(proxy.url, timeout=PATIENCE_S) as client:
            await test(client)

    return lambda test: asyncio.run(with_client(test))


def test_a_lock_excludes_and_any_thread_releases_it(client, name):
    lease = client.acquire(name, ttl=30, owner="naïve")
    info = client.info(name)
    assert (info.owner, info.fence, info.kind, info.holds) == ("naïve", lease.fence, "exclusive", 1)
    assert 0 < lease.remaining() < 30 and lease.token not in repr(lease)
    for wait in (0, 0.05):
        with pytest.raises(BusyError):
            client.acquire(name, wait=wait)
    with ThreadPoolExecutor() as threads:
        threads.submit(lease.release).result()
    lease.release()
    assert (client.info(name), lease.remaining(), lease.lost.is_set()) == (None, 0, False)
    with pytest.raises(LostError, match="released"):
        lease.fenced("GET", name)


def test_shared_locks_permits_and_holders(client, name):
    for options, most in [({"shared": True}, 3), ({"permits": 2}, 2), ({"holder": "me"}, 3)]:
        with ExitStack() as held:
            for _ in range(most):
                held.enter_context(client.lock(name, **options))
            assert client.info(name).holds == most
            with pytest.raises(BusyError):
                client.acquire(name, **(options if "permits" in options else {}))
        assert client.info(name) is None


def test_several_names_are_taken_renewed_fenced_and_released_together(client, name, proxy):
    names = [name, b"\xff" + name.encode()]
    with client.lock(names[1]), pytest.raises(BusyError):
        client.acquire(names)
    with client.lock(names, wait=math.inf) as lease:
        lease.renew()
        assert lease.fenced("INCR", name) == 1
        assert [client.info(each).fence for each in names] == [lease.fence] * 2
    assert [client.info(each) for each in names] == [None] * 2
    with pytest.raises(LostError), client.lock(names) as lease:
        proxy.call("LOCKBREAK", names[1])
        lease.renew()
    assert client.info(name) is None


def test_a_holder_that_was_overtaken_writes_nothing(client, name, proxy):
    old = client.acquire(name, ttl=60)
    proxy.call("LOCKBREAK", name)
    with client.lock(name) as new:
        new.fenced("SET", name, "new")
        with pytest.raises(RefusedError, match="WRONGTYPE"):
            new.fenced("LPOP", name)
    with pytest.raises(StaleError):
        old.fenced("SET", name, "old")
    assert (old.lost.is_set(), old.remaining()) == (True, 0)
    with client.lock(name, shared=True) as reader:
        assert reader.fenced("GET", name) == b"new"
        with pytest.raises(RefusedError):
            reader.fenced("DEL", name)


def test_a_fenced_command_is_never_sent_twice(fleet, proxy, name):
    relay = fleet.relay_to(proxy)
    relay.faults = {"FENCED": lose_first_reply(lambda: proxy.call("GET", name))}
    with Client([relay.url, proxy.url]).lock(name) as lease, pytest.raises(UncertainError):
        lease.fenced("INCR", name)
    assert proxy.call("GET", name) == b"1"


def test_a_scripts_own_error_is_not_taken_for_the_proxys(client, name):
    script = "redis.call('INCR', KEYS[1]) return redis.error_reply(KEYS[1])"
    with client.lock(name) as lease:
        for text in ("too many requests", "NOQUORUM of voters", "STALE price"):
            with pytest.raises(RefusedError, match=text):
                lease.fenced("EVAL", script, 1, text)
            assert lease.fenced("GET", text) == b"1"


def test_no_block_runs_on_a_lease_that_was_used(client, in_asyncio, name):
    def check_refused(block, words):
        with pytest.raises(LockError, match=words), block:
            pytest.fail("it ran")

    with (block := client.lock(name)) as lease:
        check_refused(lease, "one with block")
        check_refused(block, "each with block")
        assert client.info(name)
    check_refused(lease, "one with block")
    (lease := client.acquire(name)).release()
    check_refused(lease, "released")

    async def test(client):
        async with client.lock(name) as used:
            pass
        await (released := await client.acquire(name)).release()
        late = await client.acquire(name, ttl=2)
        time.sleep(late.remaining())
        for lease in (late, used, released):
            with pytest.raises(LockError):
                async with lease:
                    pytest.fail("it ran")

    in_asyncio(test)


def test_a_decorator_takes_only_a_function_that_runs_when_called(client, name):
    async def coroutine():
        pass

    def generator():
        yield

    locked = client.lock(name)(lambda: client.info(name))
    assert locked().fence < locked().fence
    for work in (coroutine, generator):
        with pytest.raises(TypeError, match="after the release"):
            client.lock(name)(work)


def test_an_asyncio_client_sends_nothing_from_a_second_event_loop(client, proxy, name):
    shared = AsyncClient(proxy.url, timeout=PATIENCE_S)
    with asyncio.Runner() as first:
        first.run(shared.info(name))
        with pytest.raises(LockError, match="another event loop"):
            asyncio.run(shared.acquire(name))
        first.run(shared.aclose())
    assert client.info(name) is None


@pytest.mark.parametrize("case", ["collected", "left_at_exit", "after_the_main_thread"])
def test_finalizers_and_the_end_of_a_program(proxy, case):
    program = (sys.executable, ROOT / "tests/packages/endings.py", case)
    env = {**os.environ, "PYTHONPATH": str(ROOT / "clients/python/src")}
    assert output_of(*program, f"redis://localhost:{proxy.port}", env=env) == "done\n"


def test_urls_are_a_list_or_a_string_with_commas(fleet, proxy, name):
    assert read_urls("redis://:a,b@c, redis://d@e,") == ["redis://:a,b@c", "redis://d@e"]
    for urls in (f"{fleet.absent_url()},{proxy.url}", iter([proxy.url])):
        assert Client(urls).info(name) is None


def test_connections_that_died_while_idle_cost_nothing(fleet, name):
    proxy = fleet.add_proxy()
    with Client(proxy.url).lock(name, ttl=60) as lease:
        proxy.kill()
        proxy.start()
        fleet.settle(proxy)
        assert lease.fenced("INCR", name) == 1


def test_the_works_error_and_the_loss_are_both_seen(client, name):
    with pytest.raises(KeyError) as caught, client.lock(name, ttl=2, renew=False) as lease:
        wait_until(lambda: client.info(name) is None, "the lease has run out")
        assert lease.lost.is_set()
        raise KeyError("the work's")
    assert "was lost: it was not renewed" in "".join(traceback.format_exception(caught.value))


def test_a_release_that_fails_does_not_fail_the_work(fleet, proxy, name, caplog):
    relay = fleet.relay_to(proxy)
    relay.faults = {"UNLOCK": hang_up}
    with Client(relay.url).lock(name, ttl=2):
        pass
    assert "is left to run out" in caplog.text


def test_a_watch_follows_the_holder(client, name):
    changes = client.watch(name)
    assert next(changes) is None
    with ThreadPoolExecutor() as threads:
        change = threads.submit(next, changes)
        with client.lock(name) as lease:
            assert change.result().fence == lease.fence
    assert next(changes) is None


def test_wrong_requests_say_what_is_wrong(client, name, fleet):
    for error, words, call in [
        (TypeError, "tll", partial(client.acquire, name, tll=1)),
        (ValueError, "ttl", partial(client.acquire, name, ttl=math.nan)),
        (ValueError, "wait", partial(client.acquire, name, wait=-1)),
        (TypeError, "wait must be a number", partial(client.acquire, name, wait=True)),
        (TypeError, "ttl must be a number", partial(client.acquire, name, ttl="5")),
        (TypeError, "True or False", partial(client.acquire, name, shared="false")),
        (TypeError, "pasword", partial(Client, fleet.absent_url(), pasword="a")),
        (TypeError, "URL", partial(Client, [None])),
        (ValueError, "surrogate", partial(client.acquire, "\ud800")),
        (ValueError, "name", partial(client.acquire, [])),
        (ValueError, "permits", partial(client.acquire, name, permits=2, shared=True)),
        (RefusedError, "max_ttl", partial(client.acquire, name, ttl=10_000, wait=math.inf)),
        (ValueError, "redis://", partial(Client, "localhost")),
        (ValueError, "URL", partial(Client, [])),
        (UnavailableError, "127.0.0.1", partial(Client(fleet.absent_url()).acquire, name)),
    ]:
        with pytest.raises(error, match=words):
            call()
    with client.lock(name, permits=2) as lease, pytest.raises(ValueError, match="exclusive"):
        lease.fenced("GET", name)


def test_closing_tells_holders_and_ends_waits(client, proxy, name):
    lease = client.acquire(name, ttl=60)
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(client.acquire, name, wait=math.inf)
        proxy.wait_for_waiter(name)
        client.close()
        with pytest.raises(LockError, match="closed"):
            waiter.result()
    assert lease.lost.is_set() and proxy.lock(name) is None


def test_clients_that_are_never_closed_leave_nothing_open(proxy, name):
    def use():
        with Client(proxy.url).lock(name):
            pass

    def resources():
        gc.collect()
        return len(os.listdir("/proc/self/fd")) + threading.active_count()

    use()
    before = resources()
    for _ in range(20):
        use()
    wait_until(lambda: resources() <= before, "the connections are closed")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_takes_its_own_locks_and_leaves_its_parents(client, name):
    parent, status = os.getpid(), 1
    try:
        with client.lock(name) as lease:
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
                lease.renew()
                return
            for use in (lease.check, lease.remaining, lambda: lease.lost):
                with pytest.raises(LockError, match="forked"):
                    use()
        with client.lock(f"{name} child"):
            assert client.info(f"{name} child").owner.endswith(f":{os.getpid()}")
        status = 0
    finally:
        if os.getpid() != parent:
            os._exit(status)


def test_many_waiting_tasks_all_finish(in_asyncio, proxy, name):
    async def add_one(client):
        async with client.lock(name, wait=PATIENCE_S) as lease:
            await lease.fenced("SET", name, int(await lease.fenced("GET", name) or 0) + 1)

    in_asyncio(lambda client: asyncio.gather(*(add_one(client) for _ in range(50))))
    assert proxy.call("GET", name) == b"50"


def test_a_task_that_is_cancelled_at_any_step_leaves_no_lock(in_asyncio, name):
    async def hold(client, has_entered):
        async with client.lock(name, ttl=60, wait=PATIENCE_S):
            has_entered.set()

    async def test(client):
        for pause in (0.0001 * 1.25**step for step in range(100)):
            has_entered = asyncio.Event()
            task = asyncio.create_task(hold(client, has_entered))
            await asyncio.sleep(pause)
            was_running = task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() == was_running
            await (await client.acquire(name, wait=10)).release()
            if not was_running:
                return

    in_asyncio(test)


def test_a_loss_cancels_only_the_block_and_hides_no_other_cancellation(in_asyncio, proxy, name):
    async def lose(client, cancel_too):
        async with client.lock(name) as lease:
            proxy.call("LOCKBREAK", name)
            with pytest.raises(LostError):
                await lease.renew()
            if cancel_too:
                asyncio.current_task().cancel()
                await asyncio.sleep(0)
            await asyncio.Event().wait()

    async def test(client):
        with pytest.raises(LostError):
            await lose(client, cancel_too=False)
        assert asyncio.current_task().cancelling() == 0
        other = asyncio.create_task(lose(client, cancel_too=True))
        await asyncio.wait([other])
        assert other.cancelled()

    in_asyncio(test)


def test_a_blocked_event_loop_does_not_hide_a_loss(in_asyncio, name):
    async def test(client):
        with pytest.raises(LostError):
            async with client.lock(name, ttl=2) as lease:
                time.sleep(2)
                with pytest.raises(LostError):
                    lease.check()

    in_asyncio(test)


def test_an_asyncio_watch_follows_the_holder(in_asyncio, name):
    async def test(client):
        changes = client.watch(name)
        assert await anext(changes) is None
        async with client.lock(name) as lease:
            assert (await anext(changes)).fence == lease.fence
        assert await anext(changes) is None

    in_asyncio(test)


def test_renewals_that_gain_no_time_do_not_put_off_the_warning():
    schedule = Schedule.of(0, 10, is_renewed=True)
    assert (schedule.renew, schedule.give_up, schedule.patience(1)) == (2.5, 7.5, 2.5)
    while (now := schedule.renew) < schedule.give_up:
        schedule = schedule.after(Schedule.of(now, 10.05 - now, is_renewed=True))
    assert schedule.give_up == 7.5
    # After max_ttl is lowered, the shorter lease sets the pace.
    assert schedule.after(Schedule.of(2.5, 2, is_renewed=True)).give_up == 4
