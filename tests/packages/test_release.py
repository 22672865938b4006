"""The files of a release, each installed outside the checkout. isolated/ has the .deb."""

import os
import re
import subprocess
import sys

import pytest

from fleet import RELEASE, output_of
from harness import ROOT

WRONG_TYPES = """
import { Client } from "redlock-proxy";
await using lease = await new Client().acquire("orders", { ttl: 10_000 });
// @ts-expect-error: a fence is a number.
const fence: string = lease.fence;
"""


USE_AFTER_A_RESTART = """
import sys, redlock_proxy
with redlock_proxy.Client(sys.argv[1], timeout=30).lock("restart", ttl=60) as lease:
    print(flush=True)
    input()
    print(lease.fenced("INCR", "restart"))
"""


def only(pattern):
    (path,) = RELEASE.glob(pattern)
    return path


def run_readme(package, language, command, proxy, folder):
    """Runs each example of the README. The first one counts, under a lock."""
    page = (ROOT / "clients" / package / "README.md").read_text()
    for example in re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S):
        source = example.replace("redis://127.0.0.1:22121", proxy.url)
        output_of(*command, source, cwd=folder, env={**os.environ, "REDLOCK_URL": proxy.url})
    assert proxy.call("GET", "orders:count") == b"1"


def test_the_checksums_cover_every_file():
    checked = output_of("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=RELEASE)
    names = [only(pattern).name for pattern in ("*.deb", "*.tar.gz", "*.tgz", "*.whl")]
    assert sorted(checked.splitlines()) == sorted(f"{name}: OK" for name in names)


def test_a_tag_must_name_the_version():
    result = subprocess.run([ROOT / "scripts/release", "--tag", "v0"], capture_output=True)
    assert result.returncode == 1 and b"the tag is v0" in result.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_python_package_installs_and_takes_a_lock(source, fleet, proxy, tmp_path):
    requirements = {
        "wheel": [only("*.whl")],
        # With the oldest redis-py that it allows.
        "git": [f"git+{ROOT.as_uri()}#subdirectory=clients/python", "redis==5.0.1"],
    }
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    output_of("pip", "--python", python, "install", "--no-compile", *requirements[source])
    run_readme("python", "python", [python, "-c"], proxy, tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/redlock_proxy/py.typed"))

    # Versions of redis-py differ in how they tell that an idle connection has closed.
    command = [python, "-c", USE_AFTER_A_RESTART, proxy.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        proxy.kill()
        proxy.start()
        fleet.settle(proxy)
        assert holder.communicate(b"\n")[0] == b"1\n"


def test_the_npm_tarball_installs_and_takes_a_lock(proxy, tmp_path):
    (tmp_path / "package.json").write_text("{}")
    output_of("npm", "install", "--no-audit", "--prefer-offline", only("*.tgz"), cwd=tmp_path)
    run_readme("node", "js", ["node", "--input-type=module", "--eval"], proxy, tmp_path)
    output_of("node", "--eval", "new (require('redlock-proxy').Client)()", cwd=tmp_path)

    tools = ROOT / "clients/node/node_modules"
    (tmp_path / "use.mts").write_text(WRONG_TYPES)
    output_of(
        *(tools / ".bin/tsc", "--strict", "--noEmit", "--module", "nodenext", "--skipLibCheck"),
        *("--typeRoots", tools / "@types", "--types", "node", "use.mts"),
        cwd=tmp_path,
    )


def test_the_lock_file_names_no_registry():
    assert '"resolved"' not in (ROOT / "clients/node/package-lock.json").read_text()
