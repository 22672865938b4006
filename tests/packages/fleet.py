"""Several proxies on the same masters. It builds on the harness of tests/clients."""

import json
import os
import subprocess
from contextlib import closing
from pathlib import Path

from harness import PATIENCE_S
from harness.relay import Relay
from harness.servers import Bed, Proxy

RELEASE = Path(os.environ["TEST_RELEASE"])


class Fleet(Bed):
    def __init__(self, folder, masters=3):
        super().__init__(folder)
        self.masters = [self.redis() for _ in range(masters)]
        self.shard = self.redis()

    def add_proxy(self, **settings):
        port = self._reserve_port()
        config = self.folder / f"{port}.yml"
        proxy = Proxy(["redlock-proxy", "-c", config, "-s", 0, "--drain-timeout", "200ms"], port)
        proxy.config = config
        pool = {
            "listen": proxy.address,
            "servers": [f"{self.shard.address}:1"],
            "allow_commands": ["LOCKBREAK"],
            # The timeout allows for a loaded machine.
            "locks": {"masters": [master.address for master in self.masters], "timeout": 1000},
            **settings,
        }
        config.write_text(json.dumps({"main": pool}))
        self._start(proxy)
        self.settle(proxy)
        return proxy

    def settle(self, proxy):
        output_of("redlock-proxy", "check", "--settled", "--wait", "1m", "-c", proxy.config)

    def absent_url(self):
        return f"redis://127.0.0.1:{self._reserve_port()}"

    def relay_to(self, proxy):
        return self.enter_context(closing(Relay(proxy)))


def output_of(*command, **options):
    """What a program prints, if it succeeds."""
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE_S,
        **options,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
