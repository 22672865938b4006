import os
import select
import subprocess
import sys
from typing import NamedTuple

from harness import PATIENCE_S, ROOT, TARGET

SOURCES = ROOT / "tests/clients/drivers"
BUILT = TARGET / "clients"
DRIVERS = {
    "shell": [SOURCES / "shell/driver.sh"],
    "python": [sys.executable, SOURCES / "python/driver.py"],
    "node": ["node", BUILT / "node/driver.mjs"],
    "ruby": ["ruby", SOURCES / "ruby/driver.rb"],
    "php": ["php", SOURCES / "php/driver.php"],
    "rust": [TARGET / "debug/rust-driver"],
    "go": [BUILT / "go/driver"],
    "java": ["java", "-XX:TieredStopAtLevel=1", "-cp", BUILT / "java", "Driver"],
}


def environment(url):
    return {**os.environ, "REDLOCK_URL": url, "PYTHONPATH": str(ROOT / "examples/python")}


def run(server, *command, stdin=None):
    """Runs a program to its end, with the server's address in REDLOCK_URL."""
    return subprocess.run(
        [str(word) for word in command],
        env=environment(server.url),
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE_S,
    )


def output_of(server, *command, stdin=None):
    """What a program prints, if it succeeds with no warning."""
    result = run(server, *command, stdin=stdin)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout


class Held(NamedTuple):
    token: str
    fence: int
    remaining_ms: int


class Driver:
    """A helper in a process of its own. drivers/README.md has the protocol."""

    def __init__(self, language, url):
        self.language = language
        self.process = subprocess.Popen(
            DRIVERS[language],
            cwd=ROOT,
            env=environment(url),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def send(self, *words):
        self.process.stdin.write("\t".join(map(str, words)).encode() + b"\n")

    def receive(self):
        """A Held, or the first word of any other answer."""
        ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_S)
        assert ready, f"{self.language} did not answer"
        answer = self.process.stdout.readline().decode()
        print(f"{self.language}: {answer}", end="")
        match answer.split():
            case ["held", token, fence, remaining_ms]:
                return Held(token, int(fence), int(remaining_ms))
            case [word, *_]:
                return word
        raise AssertionError(f"{self.language} exited")

    def ask(self, *words):
        self.send(*words)
        return self.receive()

    def hold(self, name, ttl_ms=60_000):
        held = self.ask("acquire", name, ttl_ms, 0)
        assert isinstance(held, Held)
        return held

    def close(self):
        with self.process:
            self.process.kill()
