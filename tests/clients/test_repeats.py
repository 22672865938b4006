"""A client that sends a command again by itself when its reply is lost."""

from redis import Redis

from harness import wait_until


def lose_first_reply(relay, name, is_done):
    """The proxy carries the command out and answers, but the client's connection breaks."""

    def fault(link, request):
        del relay.faults[name]
        link.reply_delay_s = 3600
        link.upstream.sendall(request)
        wait_until(is_done, f"{name} has run")
        raise EOFError

    relay.faults[name] = fault


def test_a_default_redis_py_client_ends_up_right_with_an_id(proxy, relay_to):
    relay = relay_to(proxy)
    lose_first_reply(relay, "LOCK", lambda: proxy.lock_info("orders"))
    lose_first_reply(relay, "UNLOCK", lambda: not proxy.lock_info("orders"))
    with Redis(*relay.server_address) as client:
        token, _, fence, _ = client.execute_command("LOCK", "orders", 60_000, "ID", "order-17")
        assert int(proxy.lock_info("orders")["fence"]) == fence
        assert proxy.lock_info("orders")["holds"] == b"2"
        assert client.execute_command("UNLOCK", "orders", token) == 1
    assert [len(relay.sent(name)) for name in ("LOCK", "UNLOCK")] == [2, 2]
    assert proxy.lock("orders")
