"""All three clients, side by side, while proxies, masters and connections fail."""

import signal
import socket
import time

from redis import Redis

from fleet import Fleet
from harness import wait_until
from harness.relay import forward, hang_up, lose_first_reply, withhold_reply
from holders import KINDS, Holder, start_all

TTL_MS = 8000


def wait_for_renewals(proxy):
    def end(name):
        return time.monotonic() + int(proxy.lock_info(name)["ttl"]) / 1000

    for name, before in {name: end(name) for name in KINDS}.items():
        wait_until(lambda n=name, b=before: end(n) > b + 1, f"{name} is renewed")


def release_all(holders, proxy):
    for holder in holders:
        holder.leave()
    for holder in holders:
        holder.end_with("released")
        assert proxy.lock_info(holder.kind) == {}


def test_a_holder_keeps_its_lock_through_a_rolling_restart(tmp_path):
    with Fleet(tmp_path, masters=5) as fleet:
        *proxies, rivals_proxy = (fleet.add_proxy() for _ in range(3))
        holders = start_all(fleet, [proxy.url for proxy in proxies], ttl=TTL_MS)
        fences = [holder.hear("held") for holder in holders]
        first_lease_ends = time.monotonic() + TTL_MS / 1000
        rivals = start_all(fleet, [rivals_proxy.url], wait=240_000)
        for name in KINDS:
            rivals_proxy.wait_for_waiter(name)

        for proxy in proxies:
            proxy.process.terminate()
            assert proxy.process.wait() == 0
            wait_for_renewals(rivals_proxy)
            proxy.start()
        for master in fleet.masters:
            master.kill()
            master.start()
            fleet.settle(rivals_proxy)
        wait_for_renewals(rivals_proxy)
        wait_until(lambda: time.monotonic() > first_lease_ends, "the first lease is over")

        assert [int(rivals_proxy.lock_info(name)["fence"]) for name in KINDS] == fences
        for holder, rival, fence in zip(holders, rivals, fences, strict=True):
            holder.leave()
            holder.end_with("released")
            assert rival.hear("held") > fence


def test_a_holder_moves_on_from_absent_dead_and_frozen_proxies(fleet):
    dying, freezing, healthy = (fleet.add_proxy() for _ in range(3))
    holders = start_all(
        fleet, [fleet.absent_url(), dying.url, freezing.url, healthy.url], ttl=TTL_MS
    )
    for holder in holders:
        holder.hear("held")
        owner = healthy.lock_info(holder.kind)["owner"].decode()
        assert owner == f"{socket.gethostname()}:{holder.process.pid}"
    dying.kill()
    freezing.process.send_signal(signal.SIGSTOP)
    wait_for_renewals(healthy)
    release_all(holders, healthy)


def test_a_waiter_moves_on_from_stopping_and_frozen_proxies(fleet):
    stopping, freezing, healthy = (fleet.add_proxy() for _ in range(3))
    relays = [fleet.relay_to(proxy) for proxy in (freezing, healthy)]
    tokens = [healthy.lock(name) for name in KINDS]
    urls = [stopping.url, *(relay.url for relay in relays)]
    waiters = start_all(fleet, urls, wait=50_000, timeout=1500)

    def wait_for_all_at(relay, verb):
        wait_until(lambda: {sent[1] for sent in relay.sent(verb)} == set(KINDS), f"all send {verb}")

    for name in KINDS:
        stopping.wait_for_waiter(name)
    stopping.process.terminate()
    wait_for_all_at(relays[0], "LOCK")
    freezing.process.send_signal(signal.SIGSTOP)
    # They ask this after each timeout that they have waited.
    wait_for_all_at(relays[1], "LOCKINFO")
    for waiter, token in zip(waiters, tokens, strict=True):
        assert healthy.call("UNLOCK", waiter.kind, token) == 1
        # Clocks drift over a long wait, so the lease was renewed before it was handed over.
        waiter.hear("held")
        assert waiter.kind in [extend[1] for extend in relays[1].sent("EXTEND")]
    release_all(waiters, healthy)


def test_lost_replies_to_lock_and_unlock_are_made_good(fleet, proxy):
    relays = {kind: fleet.relay_to(proxy) for kind in KINDS}
    for kind, relay in relays.items():
        relay.faults = {
            "LOCK": lose_first_reply(lambda kind=kind: proxy.lock_info(kind)),
            "UNLOCK": lose_first_reply(lambda kind=kind: not proxy.lock_info(kind)),
        }
    holders = [Holder(fleet, kind, [relay.url]) for kind, relay in relays.items()]
    for holder in holders:
        holder.hear("held")
    release_all(holders, proxy)
    for relay in relays.values():
        assert len(relay.sent("LOCK")) == len(relay.sent("UNLOCK")) == 2


def test_a_default_redis_py_client_that_sends_lock_again_is_granted(fleet, proxy):
    relay = fleet.relay_to(proxy)
    relay.faults = {"LOCK": lose_first_reply(lambda: proxy.lock_info("job"))}
    with Redis(*relay.server_address) as client:
        token, *_ = client.execute_command("LOCK", "job", 60_000, "ID", "secret")
        assert len(relay.sent("LOCK")) == 2
        assert client.execute_command("UNLOCK", "job", token) == 1
    assert proxy.lock("job")


def test_a_wait_that_is_cancelled_just_as_it_is_granted_leaves_no_lock(fleet, proxy):
    relay = fleet.relay_to(proxy)
    relay.faults = {"LOCK": withhold_reply}
    tokens = [proxy.lock(name) for name in KINDS]
    for waiter, token in zip(start_all(fleet, [relay.url], wait=50_000), tokens, strict=True):
        name = waiter.kind
        proxy.wait_for_waiter(name)
        proxy.call("UNLOCK", name, token)
        wait_until(lambda name=name: proxy.lock_info(name), "it is granted")
        waiter.process.send_signal(signal.SIGINT)
        waiter.end_with("cancelled")
        assert proxy.call("LOCK", name, 1000, "WAIT", 10_000)


def test_a_grant_whose_every_reply_is_lost_is_cancelled(fleet, proxy):
    relay = fleet.relay_to(proxy)
    relay.faults = {"LOCK": withhold_reply}
    for holder in start_all(fleet, [relay.url], timeout=700):
        holder.end_with("UnavailableError")
        assert proxy.call("LOCK", holder.kind, 1000, "WAIT", 10_000)


def test_a_holder_is_told_before_its_lease_ends(fleet, proxy):
    """One set's proxy is frozen. The other's connections are replaced, but renew nothing."""
    freezing, relay = fleet.add_proxy(), fleet.relay_to(proxy)
    holders = {
        f"{kind} at {url}": Holder(fleet, kind, [url], name=f"{kind} at {url}", ttl=6000)
        for kind in KINDS
        for url in (freezing.url, relay.url)
    }
    for holder in holders.values():
        holder.hear("held")
    relay.faults = {"EXTEND": hang_up}
    freezing.process.send_signal(signal.SIGSTOP)
    for holder in holders.values():
        assert 0 < holder.hear("told") <= 1500
    for holder in holders.values():
        holder.end_with("LostError")
    assert len(relay.sent("EXTEND")) > 2 * len(KINDS)


def test_a_holder_is_told_well_before_its_users_max_hold(fleet):
    proxy = fleet.add_proxy(users={"team": {"passwords": [{"password": "a"}], "max_hold": "7s"}})
    for holder in start_all(fleet, [f"redis://team:a@{proxy.address}"], ttl=6000):
        holder.hear("held")
        assert holder.hear("told") > 100
        holder.end_with("LostError")


def test_a_holder_is_told_of_a_broken_lock(fleet, proxy):
    holders = start_all(fleet, [proxy.url], ttl=4000)
    for holder in holders:
        holder.hear("held")
        assert proxy.call("LOCKBREAK", holder.kind) == 1
        assert proxy.lock(holder.kind)
    for holder in holders:
        assert holder.hear("told") == 0
        holder.end_with("LostError")
        assert proxy.lock_info(holder.kind)


def test_a_release_waits_for_a_proxy_that_is_down(fleet, proxy):
    relay = fleet.relay_to(proxy)
    relay.faults = {"UNLOCK": hang_up}
    holders = start_all(fleet, [relay.url])
    for holder in holders:
        holder.hear("held")
    for holder in holders:
        holder.leave()
    wait_until(lambda: len(relay.sent("UNLOCK")) > 5 * len(KINDS), "they have tried again")
    relay.faults = {"UNLOCK": forward}
    for holder in holders:
        holder.end_with("released")
        assert proxy.lock_info(holder.kind) == {}
