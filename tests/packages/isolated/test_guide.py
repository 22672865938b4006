"""The commands of docs/guide.md, on the ports that it names."""

import os
import re
import subprocess

from fleet import output_of
from harness import ROOT, wait_until
from hosts import accepts


def run_commands(text, folder):
    script = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S))
    env = {**os.environ, "PYTHONPATH": str(ROOT / "clients/python/src")}
    env.pop("REDLOCK_URL", None)
    return output_of("bash", "-ec", script, cwd=folder, env=env)


def test_the_guide_does_what_it_says(hosts, tmp_path):
    with_dev, own_masters = (ROOT / "docs/guide.md").read_text().split("Stop `dev` with Ctrl-C.")
    dev = hosts.start(["redlock-proxy", "dev"], "127.0.0.1", 22121)
    ping = ["redis-cli", "-p", "22121", "PING"]
    wait_until(lambda: subprocess.run(ping).returncode == 0, "dev serves")
    said = run_commands(with_dev, tmp_path)
    assert re.fullmatch(
        r"\w+\n(\d+\n){3}\nowner\n.*\n1\nSTALE [^\n]*\n+100\nsending the report\n", said, re.S
    ), said
    dev.terminate()
    dev.wait()

    said = run_commands(own_masters, tmp_path)
    assert re.search(r"^5\d{4}\n.*5 of 5 masters.*^masters\n5\n", said, re.M | re.S), said
    wait_until(lambda: not accepts("127.0.0.1", 22121), "the proxy has stopped")
