"""Every helper in examples/, with its real client."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from harness import wait_until
from harness.programs import DRIVERS, Held
from harness.relay import delay_reply, hang_up, ignore, lose_first_reply

HELPER_TIMEOUT_S = 5
each_language = pytest.mark.parametrize("language", DRIVERS)


@each_language
def test_two_contenders_exclude_each_other(language, proxy, drive):
    name = "naïve * 'orders' $1"
    first, second = drive(language, proxy), drive(language, proxy)
    held = first.hold(name)
    assert held.fence == int(proxy.lock_info(name)["fence"])
    assert 0 < held.remaining_ms < 60_000
    assert second.ask("acquire", name, 60_000, 0) == "busy"
    assert second.ask("acquire", name, 60_000, 100) == "busy"

    second.send("acquire", name, 60_000, 50_000)
    proxy.wait_for_waiter(name)
    assert first.ask("release") == "released"
    successor = second.receive()
    assert successor.fence > held.fence
    assert first.ask("acquire", name, 60_000, 0) == "busy"
    assert second.ask("release") == "released"
    assert proxy.lock(name)


@each_language
def test_extend_moves_the_deadline_and_a_lost_lease_is_reported(language, proxy, drive):
    helper = drive(language, proxy)
    assert helper.ask("acquire", "job", 60_001, 0) == "error"
    held = helper.hold("job", 20_000)
    for _ in range(2):
        extended = helper.ask("extend", 40_000)
        assert extended[:2] == held[:2]
        assert 20_000 < extended.remaining_ms < 40_000

    assert proxy.call("LOCKBREAK", "job") == 1
    rival = proxy.lock("job")
    assert helper.ask("extend", 40_000) == "lost"
    assert helper.ask("release") == "lost"
    assert proxy.call("UNLOCK", "job", rival) == 1


@each_language
def test_a_lease_outlives_its_proxy_and_logs_in_again(language, bed, drive):
    proxy = bed.proxy(shards=0, redis_auth="sesame")
    helper = drive(language, proxy)
    helper.hold("job")
    proxy.kill()
    assert helper.ask("extend", 60_000) == "error"
    proxy.start()
    wait_until(lambda: isinstance(helper.ask("extend", 60_000), Held), "the helper reconnects")
    assert helper.ask("release") == "released"


@each_language
def test_a_dropped_command_is_sent_twice_and_then_reported(language, proxy, drive, relay_to):
    relay = relay_to(proxy)
    helper = drive(language, relay)
    relay.faults = {"LOCK": hang_up}
    assert helper.ask("acquire", "dropped", 60_000, 0) == "error"
    assert helper.ask("acquire", "dropped", 60_000, 1000) == "error"
    relay.faults = {"UNLOCK": hang_up}
    helper.hold("job")
    assert helper.ask("release") == "error"
    helper.hold("later")
    locks = relay.sent("LOCK")
    assert [lock[1] for lock in locks] == [*["dropped"] * 4, "job", "later"]
    ids = [lock[lock.index("ID") + 1] for lock in locks]
    assert (ids[0], ids[2], len(set(ids))) == (ids[1], ids[3], 4)
    assert len(relay.sent("UNLOCK")) == 2


@each_language
def test_a_lost_reply_is_made_good(language, proxy, drive, relay_to):
    relay = relay_to(proxy)
    relay.faults = {
        "LOCK": lose_first_reply(lambda: proxy.lock_info("job")),
        "UNLOCK": lose_first_reply(lambda: not proxy.lock_info("job")),
    }
    helper = drive(language, relay)
    helper.hold("job")
    assert helper.ask("release") == "released"
    assert len(relay.sent("LOCK")) == len(relay.sent("UNLOCK")) == 2
    assert proxy.lock("job")


@each_language
def test_the_deadline_counts_from_the_request(language, proxy, drive, relay_to):
    relay = relay_to(proxy)
    relay.faults = {"LOCK": delay_reply(0.4), "EXTEND": delay_reply(0.4)}
    helper = drive(language, relay)
    # The proxy takes 1% and 2 ms off for drift.
    assert helper.hold("job", 10_000).remaining_ms <= 9898 - 400
    assert helper.ask("extend", 20_000).remaining_ms <= 19_798 - 400


@pytest.mark.parametrize("language", [name for name in DRIVERS if name not in ("shell", "php")])
def test_a_waiting_thread_holds_up_no_other(language, proxy, drive):
    helper = drive(language, proxy)
    held = helper.hold("job")
    assert helper.ask("start", "job", 60_000, 50_000) == "started"
    proxy.wait_for_waiter("job")
    assert helper.ask("acquire", "job", 60_000, 0) == "busy"
    assert helper.ask("extend", 60_000).token == held.token
    assert helper.ask("release") == "released"
    assert helper.ask("join").fence > held.fence
    assert helper.ask("release") == "released"


# The rest take seconds, so all the languages go through them together.


def test_no_quorum_is_neither_busy_nor_lost(proxy, drive):
    def ask_all(*words):
        for helper in helpers.values():
            helper.send(*words)
        return {language: helper.receive() for language, helper in helpers.items()}

    helpers = {language: drive(language, proxy) for language in DRIVERS}
    for language, helper in helpers.items():
        helper.hold(language, 50_000)
    for master in proxy.masters[1:]:
        master.kill()
    no_quorum = dict.fromkeys(DRIVERS, "noquorum")
    assert ask_all("acquire", "other", 60_000, 0) == no_quorum
    assert ask_all("extend", 60_000) == no_quorum
    assert all(0 < held.remaining_ms < 50_000 for held in ask_all("show").values())
    assert ask_all("release") == no_quorum
    for language, helper in helpers.items():
        helper.send("acquire", f"{language}-queue", 60_000, 100)
    assert {language: helper.receive() for language, helper in helpers.items()} == no_quorum


def test_a_long_wait_outlasts_the_timeout_and_takes_a_fresh_deadline(proxy, drive, relay_to):
    relay = relay_to(proxy)
    tokens = {language: proxy.lock(language) for language in DRIVERS}
    helpers = {language: drive(language, relay) for language in DRIVERS}
    for language, helper in helpers.items():
        helper.send("acquire", language, 30_000, 55_000)
    for language in DRIVERS:
        proxy.wait_for_waiter(language)
    time.sleep(HELPER_TIMEOUT_S + 0.5)

    for language, helper in helpers.items():
        assert proxy.call("UNLOCK", language, tokens[language]) == 1
        held = helper.receive()
        assert 0 < held.remaining_ms < 30_000
        assert relay.sent("EXTEND")[-1] == ["EXTEND", language, held.token, "30000", "RESET"]
    assert len(relay.sent("LOCK")) == len(DRIVERS)


def test_a_silent_proxy_is_an_error_and_not_a_hang(proxy, drive, relay_to):
    relay = relay_to(proxy)
    relay.faults = {"LOCK": ignore}
    cases = [(language, wait_ms) for language in DRIVERS for wait_ms in (0, 100)]
    helpers = {case: drive(case[0], relay) for case in cases}
    for (language, wait_ms), helper in helpers.items():
        helper.send("acquire", language, 60_000, wait_ms)
    answers = {case: helper.receive() for case, helper in helpers.items()}
    assert answers == dict.fromkeys(cases, "error")
    assert len(relay.sent("LOCK")) == 2 * len(cases)


def test_all_the_languages_take_turns_at_one_lock(proxy, drive):
    def take_turns(helper):
        for _ in range(10):
            held = helper.ask("acquire", "counter", 60_000, 50_000)
            fences.append(held.fence)
            proxy.call("SET", "counter", int(proxy.call("GET", "counter") or 0) + 1)
            assert helper.ask("release") == "released"

    fences = []
    with ThreadPoolExecutor(len(DRIVERS)) as threads:
        list(threads.map(take_turns, [drive(language, proxy) for language in DRIVERS]))
    assert int(proxy.call("GET", "counter")) == 10 * len(DRIVERS)
    assert all(earlier < later for earlier, later in pairwise(fences))
