import json
import os
import random
import shutil
import socket
import subprocess
from contextlib import ExitStack

from redis import Redis

from harness import PATIENCE_S, wait_until


def redis_program():
    return os.environ.get("TEST_REDIS_SERVER") or shutil.which("redis-server") or "valkey-server"


class Server:
    """A process that listens on a loopback port. Its output is shown when a test fails."""

    def __init__(self, command, port):
        self.command = [str(word) for word in command]
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.url = f"redis://{self.address}"

    def start(self):
        self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL)
        wait_until(self._accepts, f"{self.command[0]} listens")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def call(self, *command):
        with Redis.from_url(self.url, protocol=2, socket_timeout=PATIENCE_S) as client:
            return client.execute_command(*command)

    def _accepts(self):
        assert self.process.poll() is None, f"{self.command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Proxy(Server):
    def lock(self, name, ttl_ms=60_000):
        """The token, or None if the lock is busy."""
        grant = self.call("LOCK", name, ttl_ms)
        return grant and grant[0]

    def lock_info(self, name):
        pairs = self.call("LOCKINFO", name) or []
        return {key.decode(): value for key, value in zip(pairs[::2], pairs[1::2], strict=True)}

    def wait_for_waiter(self, name):
        wait_until(lambda: int(self.lock_info(name).get("waiters", 0)) > 0, f"{name} has a waiter")


class Bed(ExitStack):
    """Starts servers, and ends them when it closes."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def redis(self):
        port = self._reserve_port()
        options = ["--bind", "127.0.0.1", "--save", "", "--loglevel", "warning"]
        command = [redis_program(), "--port", port, "--dir", self.folder, *options]
        return self._start(Server(command, port))

    def proxy(self, shards=1, locks=None, masters=3, **settings):
        """`settings` and `locks` add to the pool's."""
        port = self._reserve_port()
        config = self.folder / f"{port}.yml"
        command = ["redlock-proxy", "-c", config, "-s", self._reserve_port()]
        proxy = Proxy(command, port)
        proxy.shards = [self.redis() for _ in range(shards)]
        proxy.masters = [self.redis() for _ in range(masters)]
        addresses = [master.address for master in proxy.masters]
        pool = {
            "listen": proxy.address,
            "redis": True,
            # The default hash puts keys that differ only at the end on one shard.
            "hash": "md5",
            # Named, so that keys land on the same shards whatever the ports.
            "servers": [f"{s.address}:1 shard-{n}" for n, s in enumerate(proxy.shards)],
            "allow_commands": ["LOCKBREAK"],
            # The masters' timeout allows for a loaded machine.
            "locks": {"masters": addresses, "timeout": 2000, **(locks or {})},
            **settings,
        }
        config.write_text(json.dumps({"main": pool}))
        if password := settings.get("redis_auth"):
            proxy.url = f"redis://default:{password}@{proxy.address}"
        return self._start(proxy)

    def _start(self, server):
        self.callback(server.kill)
        server.start()
        return server

    def _reserve_port(self):
        """As the Rust tests do: by holding the UDP port of the same number."""
        for port in random.sample(range(10_000, 22_000), 1000):
            with socket.socket() as probe, ExitStack() as attempt:
                reservation = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                try:
                    probe.bind(("127.0.0.1", port))
                    reservation.bind(("127.0.0.1", port))
                except OSError:
                    continue
                self.push(attempt.pop_all())
                return port
        raise AssertionError("no free loopback port")
