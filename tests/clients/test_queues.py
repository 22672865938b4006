"""Job queues, unmodified."""

import subprocess

import pytest
from redis import Redis, ResponseError
from rq import Queue, Worker

from harness import wait_until
from harness.programs import BUILT, output_of, run

BULLMQ = "node", BUILT / "node/bullmq.mjs"


def wait_until_idle(proxy):
    wait_until(lambda: proxy.shards[0].call("INFO")["blocked_clients"], "the worker wants a job")


def test_rq_on_one_shard(proxy, bed):
    client = Redis("127.0.0.1", proxy.port)
    worker = bed.enter_context(subprocess.Popen(["rq", "worker", "--url", proxy.url]))
    bed.callback(worker.kill)
    wait_until_idle(proxy)

    queue = Queue(connection=client)
    failing = queue.enqueue("operator.truediv", 1, 0)
    first = queue.enqueue("operator.add", 1, 2)
    dependent = queue.enqueue("operator.mul", 3, 4, depends_on=first)
    wait_until(lambda: dependent.is_finished, "the jobs have run")
    assert (first.return_value(), dependent.return_value()) == (3, 12)
    assert queue.failed_job_registry.get_job_ids() == [failing.id]

    # Its exit is not awaited: on plain Redis too, RQ can sit out a minute's read on its channel.
    assert proxy.shards[0].call("PUBSUB", "CHANNELS")
    wait_until_idle(proxy)
    worker.terminate()
    wait_until(lambda: Worker.all(connection=client) == [], "the worker has signed off")
    wait_until(lambda: not proxy.shards[0].call("PUBSUB", "CHANNELS"), "it has unsubscribed")


def test_rq_on_several_shards_is_refused(bed):
    client = Redis("127.0.0.1", bed.proxy(shards=3).port)
    queue = Queue(connection=client)
    with pytest.raises(ResponseError, match="shard"):
        queue.enqueue("operator.add", 1, 2, job_id="sum")
    assert queue.job_ids == []
    assert client.keys("rq:job:*") == []


def test_bullmq_on_one_shard(proxy):
    assert output_of(proxy, *BULLMQ) == "done\n"


def test_bullmq_on_several_shards_needs_a_hash_tag(bed):
    proxy = bed.proxy(shards=3, hash_tag="{}")
    assert output_of(proxy, *BULLMQ, "{bull}") == "done\n"
    untagged = run(proxy, *BULLMQ, "bull")
    assert untagged.returncode != 0
    assert "CROSSSLOT" in untagged.stderr
