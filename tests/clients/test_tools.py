"""redis-cli and redis-benchmark."""

import csv
import os
import re

import pexpect
import pytest

from harness import PATIENCE_S, resp
from harness.programs import output_of


def cli(server, *arguments, stdin=None):
    return output_of(server, "redis-cli", "-p", server.port, *arguments, stdin=stdin)


@pytest.mark.parametrize("protocol", ["-2", "-3"])
def test_redis_cli_on_a_terminal_hints_at_the_lock_commands(protocol, sharded, bed):
    environment = {**os.environ, "TERM": "xterm", "REDISCLI_HISTFILE": os.devnull}
    command = f"redis-cli {protocol} -p {sharded.port}"
    terminal = pexpect.spawn(command, env=environment, timeout=PATIENCE_S, dimensions=(24, 200))
    bed.enter_context(terminal)

    def type_line(command, hint, arguments, reply):
        terminal.expect_exact(f"{sharded.address}> ")
        terminal.send(f"{command} ")
        terminal.expect(hint)
        terminal.send(f"{arguments}\r")
        terminal.expect(reply)
        return terminal.match

    grant = type_line("LOCK", r"name ttl \[WAIT ms\]", "job 60000", r'(?s)1\) "(\S+)".*4\) \(int')
    token = grant[1].decode()
    type_line("SET", "key value", "a 1", "OK")
    type_line("EXTEND", r"name token ms \[RESET\]", f"job {token} 1", r"\(integer\) [1-9]")
    type_line("UNLOCK", "name token", f"job {token}", r"\(integer\) 1")
    type_line("LOCKALL", r"count name \[name ...\] ttl", "2 a b 60000 SHARED", r"4\) \(int")
    type_line("LOCKWATCH", "name fence ms", "a 0 1", '"shared"')
    type_line("FENCED_RO", "name fence command", "a 1 GET a", '"1"')
    type_line("FENCEDALL", r"count name fence \[name fence ...\]", "1 a 1 GET a", '"1"')
    type_line("LOCKINFO", "name", "job", r"\(nil\)")


def test_redis_cli_in_resp3(sharded):
    assert cli(sharded, "-3", "HSET", "hash", "a", "1") == "1\n"
    assert cli(sharded, "-3", "--no-raw", "HGETALL", "hash") == '1# "a" => "1"\n'
    assert re.fullmatch(r"\S+\n\d+\n\d+\n\d+\n", cli(sharded, "-3", "LOCK", "job", 60_000))
    assert cli(sharded, "-3", "--no-raw", "LOCK", "job", 60_000) == "(nil)\n"


def test_redis_cli_pipe_and_scan(sharded):
    keys = [f"key:{index}" for index in range(10_000)]
    commands = b"".join(resp.encode(["SET", key, key]) for key in keys)
    assert "errors: 0, replies: 10000" in cli(sharded, "--pipe", stdin=commands.decode())
    assert set(cli(sharded, "--scan").split()) == set(keys)
    matching = cli(sharded, "--scan", "--pattern", "key:999?")
    assert set(matching.split()) == set(keys[-10:])


def test_redis_benchmark_completes_every_default_test(sharded, bed):
    def tests_completed(server):
        report = output_of(server, "redis-benchmark", "-p", server.port, "-n", 500, "--csv")
        return [row["test"] for row in csv.DictReader(report.splitlines())]

    direct = tests_completed(bed.redis())
    assert len(direct) >= 20
    assert tests_completed(sharded) == direct
    assert sharded.call("GET", "counter:__rand_int__") == b"500"
