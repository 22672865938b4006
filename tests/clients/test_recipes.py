"""The recipes in docs/recipes.md."""

import os
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis, ResponseError

import fenced
import handoff
import leader
from harness import PATIENCE_S, ROOT, wait_until
from harness.programs import run
from lock import BusyError, Locks, LostError

ONCE = ROOT / "examples/shell/once.sh"


@pytest.fixture
def threads(bed):
    return bed.enter_context(ThreadPoolExecutor(8))


def test_a_job_runs_once(proxy, threads, tmp_path):
    log, gate = tmp_path / "log", tmp_path / "gate"
    job = "sh", "-c", f"echo ran >>'{log}'; until [ -e '{gate}' ]; do sleep 0.02; done"
    assert run(proxy, ONCE, "report", "sh", "-c", "exit 7").returncode == 7

    winner = threads.submit(run, proxy, ONCE, "report", *job)
    try:
        wait_until(log.exists, "the job that failed is run again")
        assert run(proxy, ONCE, "report", *job).returncode == 75
    finally:
        gate.touch()
    assert winner.result().returncode == 0
    assert run(proxy, ONCE, "report", *job).returncode == 0
    assert log.read_text() == "ran\n"


def test_a_job_does_not_run_if_its_record_cannot_be_read(proxy, tmp_path):
    proxy.shards[0].kill()
    assert run(proxy, ONCE, "report", "touch", tmp_path / "ran").returncode == 69
    assert not (tmp_path / "ran").exists()


def test_one_candidate_leads_at_a_time(proxy, threads, bed):
    steps = []
    stops = [threading.Event() for _ in range(3)]

    def stand(index):
        def step(lease):
            steps.append((lease.fence, index, lease.deadline))
            stops[index].wait(0.01)

        bed.callback(stops[index].set)
        return threads.submit(leader.campaign, Locks(proxy.url), "leader", step, stops[index])

    def next_leader(after):
        wait_until(lambda: steps and max(steps)[0] > after, "there is a new leader")
        return max(steps)[:2]

    campaigns = [stand(index) for index in range(3)]
    first_fence, first = next_leader(after=0)
    assert proxy.lock_info("leader")["owner"].decode() == f"{socket.gethostname()}:{os.getpid()}"
    stops[first].set()
    second_fence, second = next_leader(after=first_fence)
    assert second != first
    wait_until(lambda: len({s for s in steps if s[0] == second_fence}) > 1, "the leader renews")
    assert steps == sorted(steps)

    # A deposed leader finds out at its next renewal, and stands again.
    proxy.call("LOCKBREAK", "leader")
    third_fence, third = next_leader(after=second_fence)
    assert third not in (first, second)
    proxy.wait_for_waiter("leader")
    stops[third].set()
    assert next_leader(after=third_fence)[1] == second

    stops[second].set()
    assert [campaign.result(PATIENCE_S) for campaign in campaigns] == [None] * 3
    assert proxy.lock("leader")


def add(amount):
    return lambda old: b"%d" % (int(old or 0) + amount)


def test_no_fenced_update_is_lost(sharded, threads):
    locks, data = Locks(sharded.url), Redis.from_url(sharded.url)
    list(threads.map(lambda _: fenced.update(locks, data, "balance", add(1)), range(80)))
    assert data.get("balance") == b"80"


def test_a_holder_that_was_overtaken_writes_nothing(sharded):
    locks, data = Locks(sharded.url), Redis.from_url(sharded.url)

    def pause_past_the_lease(old):
        sharded.call("LOCKBREAK", "balance")
        fenced.update(locks, data, "balance", add(100))
        return add(1)(old)

    with pytest.raises(ResponseError, match=r"^STALE"):
        fenced.update(locks, data, "balance", pause_past_the_lease)
    assert data.get("balance") == b"100"


def test_a_write_that_went_through_is_not_reported_as_failed(proxy, caplog):
    def lose_the_lease(_):
        proxy.call("LOCKBREAK", "balance")
        return b"1"

    fenced.update(Locks(proxy.url), Redis.from_url(proxy.url), "balance", lose_the_lease)
    assert proxy.call("GET", "balance") == b"1"
    assert "could not release balance: LostError" in caplog.text


def test_the_helper_hides_neither_the_works_error_nor_the_loss(proxy):
    with pytest.raises(KeyError) as caught, Locks(proxy.url).acquire("job", 60_000):
        proxy.call("LOCKBREAK", "job")
        raise KeyError
    assert "LostError" in "".join(traceback.format_exception(caught.value))


def test_a_lease_is_released_by_the_thread_that_it_was_handed_to(proxy, threads):
    locks, gate = Locks(proxy.url), threading.Event()
    future = handoff.start(locks, threads, "job", lambda _: gate.wait(PATIENCE_S))
    with pytest.raises(BusyError):
        handoff.start(locks, threads, "job", print)
    gate.set()
    future.result()
    assert proxy.lock("job")


def test_a_job_does_not_start_on_a_lease_that_was_lost_in_the_queue(proxy):
    gate, ran = threading.Event(), []
    with ThreadPoolExecutor(1) as worker:
        worker.submit(gate.wait, PATIENCE_S)
        future = handoff.start(Locks(proxy.url), worker, "job", ran.append)
        proxy.call("LOCKBREAK", "job")
        gate.set()
    assert isinstance(future.exception(), LostError)
    assert ran == []
