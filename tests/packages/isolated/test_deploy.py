"""The files in deploy/, run as local processes with their own commands, flags and settings."""

import gzip
import shlex
import subprocess
from pathlib import Path
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

import yaml
from redis import Redis

from fleet import RELEASE, output_of
from harness import ROOT, wait_until
from hosts import CMD, ENTRYPOINT, instruction
from redlock_proxy import Client

IMAGE_PATH = {"PATH": "/usr/local/bin:/usr/bin:/bin"}


def answers(address, port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://{address}:{port}{path}"):
            return True
    except URLError:
        return False


def stops_cleanly(process):
    process.terminate()
    return process.wait() == 0


def test_compose(hosts):
    folder = ROOT / "deploy/container"
    services = yaml.safe_load((folder / "compose.yml").read_text())["services"]
    proxy = services.pop("proxy")
    for name, service in services.items():
        hosts.redis(hosts.add(name), service["command"])
    source, target, _ = proxy["volumes"][0].split(":")
    inside = hosts.container("proxy", {target: (folder / source).read_text()})
    port, admin_port = (int(mapping.rsplit(":", 1)[1]) for mapping in proxy["ports"])
    process = hosts.start([*inside, *ENTRYPOINT, *CMD], "127.0.0.1", port, env=IMAGE_PATH)

    wait_until(lambda: answers("127.0.0.1", admin_port, "/readyz"), "it is ready")
    user = instruction("USER").split(":")[0]
    assert f"Uid:\t{user}\t" in Path(f"/proc/{process.pid}/status").read_text()
    with Client(f"redis://127.0.0.1:{port}") as client, client.lock("orders", wait=30) as lease:
        assert [lease.fenced("INCR", f"{key}:count") for key in range(20)] == [1] * 20
    assert "5 of 5 masters" in output_of(*inside, *ENTRYPOINT, "check", *CMD[:2], env=IMAGE_PATH)
    assert stops_cleanly(process)


def test_kubernetes(hosts):
    texts = [path.read_text() for path in ROOT.glob("deploy/kubernetes/*.yml")]
    objects = {each["kind"]: each for text in texts for each in yaml.safe_load_all(text)}
    masters, proxies = objects["StatefulSet"]["spec"], objects["Deployment"]["spec"]
    redis, gate = masters["template"]["spec"]["containers"]
    (proxy,) = proxies["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in proxy["ports"]}

    def environment(container):
        # Each secret's value is its key.
        secrets = {each["name"]: each["valueFrom"]["secretKeyRef"] for each in container["env"]}
        return {**IMAGE_PATH, **{name: secret["key"] for name, secret in secrets.items()}}

    def pod(name, container, address):
        # Pods share one network here, so each listens on its own address and not on all.
        folder = container["volumeMounts"][0]["mountPath"]
        files = objects["ConfigMap"]["data"].items()
        own = {f"{folder}/{file}": text.replace("0.0.0.0", address) for file, text in files}
        return hosts.container(name, own)

    def start_master(address):
        return hosts.redis(address, redis["command"], environment(redis))

    def start_proxy(name):
        address = hosts.add(name)
        flags = [flag.replace("0.0.0.0", address) for flag in proxy["args"]]
        command = [*pod(name, proxy, address), *ENTRYPOINT, *flags]
        process = hosts.start(command, address, ports["redis"], env=environment(proxy))
        for probe in (proxy["livenessProbe"]["httpGet"], proxy["readinessProbe"]["httpGet"]):
            wait_until(lambda p=probe: answers(address, ports[p["port"]], p["path"]), "it is ready")
        return f"redis://:client-password@{address}:{ports['redis']}", process

    def gate_is_ready():
        probe = [*gate_pod, *gate["readinessProbe"]["exec"]["command"]]
        return subprocess.run(probe, env=environment(gate)).returncode == 0

    name, service = objects["StatefulSet"]["metadata"]["name"], masters["serviceName"]
    addresses = [hosts.add(f"{name}-{n}.{service}") for n in range(masters["replicas"])]
    servers = [start_master(address) for address in addresses]
    gate_pod = pod("gate", gate, addresses[0])
    idler = subprocess.Popen([*gate_pod, *gate["command"]], env=environment(gate))
    hosts.enter_context(idler)
    hosts.callback(idler.kill)
    urls, processes = zip(
        *(start_proxy(f"proxy-{n}") for n in range(proxies["replicas"])), strict=True
    )
    wait_until(gate_is_ready, "the masters are ready")

    with Client(urls) as client, client.lock("orders", ttl=60, wait=30) as lease:
        servers[0].kill()
        servers[0].wait()
        assert not gate_is_ready()
        start_master(addresses[0])
        wait_until(gate_is_ready, "the master has rejoined")
        processes[0].kill()
        lease.renew()
    assert idler.poll() is None and all(map(stops_cleanly, processes[1:]))


def test_the_deb_installs_serves_locks_and_is_removed(hosts):
    # What dpkg changes goes into layers that end with the test.
    hosts.mount("-t", "tmpfs", "layers", layers := hosts.folder)
    for folder in ("etc", "usr", "var"):
        upper, work = layers / folder, layers / f"{folder}-work"
        upper.mkdir()
        work.mkdir()
        options = f"lowerdir=/{folder},upperdir={upper},workdir={work}"
        hosts.mount("-t", "overlay", "-o", options, "layer", f"/{folder}")
    hosts.mount("-t", "tmpfs", "no-systemd", "/run")
    output_of("dpkg", "--install", "--no-triggers", "--path-include=*", *RELEASE.glob("*.deb"))

    lines = Path("/lib/systemd/system/redlock-proxy.service").read_text().splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    as_user = ["setpriv", f"--reuid={unit['User']}", f"--regid={unit['User']}", "--clear-groups"]
    hosts.redis("127.0.0.1", ["redis-server", "--save", ""])
    process = hosts.start([*as_user, *shlex.split(unit["ExecStart"])], "127.0.0.1", 22121)
    assert Path(f"/proc/{process.pid}/cmdline").read_text().startswith("/usr/bin/redlock-proxy")
    job = "--url", "127.0.0.1:22121", "--wait", "30s", "--once", "1m", "--", "echo", "ran"
    assert output_of("/usr/bin/redlock-proxy", "run", "job", *job) == "ran\n"
    assert Redis("127.0.0.1").get("done:job") == b"1"
    assert stops_cleanly(process)

    page = Path("/usr/share/man/man1/redlock-proxy-run.1.gz").read_bytes()
    assert b"once" in gzip.decompress(page)
    completion = """
        . /usr/share/bash-completion/completions/redlock-proxy
        COMP_WORDS=(redlock-proxy run --on) COMP_CWORD=2
        $(complete -p redlock-proxy | sed 's/.*-F //') --on run
        echo "${COMPREPLY[@]}"
    """
    assert output_of("bash", "-c", completion) == "--once\n"

    output_of("dpkg", "--purge", "--no-triggers", "redlock-proxy")
    assert not any(Path(path).exists() for path in ("/usr/bin/redlock-proxy", "/etc/redlock-proxy"))
