"""A holder in each of the three clients, in a process of its own, so that one test covers all.

Its argument is JSON, with times in ms. It prints `held FENCE`, and stays in the block until it
reads a line. On a loss it prints `told REMAINING_MS` and leaves. Its last word is `released`,
`cancelled` (by SIGINT), or the name of an error.
"""

import json
import os
import select
import subprocess
import sys

from harness import PATIENCE_S, ROOT

PYTHON = [sys.executable, ROOT / "tests/packages/holder.py"]
COMMANDS = {
    "threads": [*PYTHON, "threads"],
    "asyncio": [*PYTHON, "asyncio"],
    "node": ["node", ROOT / "clients/node/test/holder.mjs"],
}
KINDS = list(COMMANDS)


class Holder:
    """Its lock has the name of its kind, unless `name` is given."""

    def __init__(self, fleet, kind, urls, **options):
        self.kind = kind
        options = {"name": kind, "ttl": 60_000, "wait": 0, "timeout": 30_000, **options}
        self.process = subprocess.Popen(
            [*COMMANDS[kind], json.dumps({"urls": urls, **options})],
            env={**os.environ, "PYTHONPATH": str(ROOT / "clients/python/src")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        fleet.enter_context(self.process)
        fleet.callback(self.process.kill)

    def hear(self, expected):
        """The number that follows the expected word, if any."""
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_S)
        assert ready, f"{self.kind} did not say {expected}"
        word, _, number = self.process.stdout.readline().decode().strip().partition(" ")
        assert (self.kind, word) == (self.kind, expected), number
        return int(number) if number.isdigit() else None

    def leave(self):
        self.process.stdin.write(b"\n")

    def end_with(self, word):
        self.hear(word)
        assert self.process.wait(PATIENCE_S) == 0


def start_all(fleet, urls, **options):
    return [Holder(fleet, kind, urls, **options) for kind in KINDS]
