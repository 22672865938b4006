"""Stands in for a container runtime: a loopback address for each name, and a folder as image."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from fleet import output_of
from harness import ROOT, wait_until
from harness.servers import redis_program

DOCKERFILE = (ROOT / "deploy/container/Dockerfile").read_text()
# What the programs may take from the base image, distroless/cc.
BASE_LIBRARIES = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|gcc_s)\.so")


def instruction(name):
    return re.search(rf"^{name} (.*)", DOCKERFILE, re.M)[1]


ENTRYPOINT, CMD = json.loads(instruction("ENTRYPOINT")), json.loads(instruction("CMD"))


def accepts(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


class Hosts(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.names = folder / "hosts"
        self.names.write_text("127.0.0.1 localhost\n")
        self._count = 1

    def add(self, name):
        self._count += 1
        address = f"127.0.0.{self._count}"
        with self.names.open("a") as file:
            file.write(f"{address} {name}\n")
        return address

    def mount(self, *arguments):
        output_of("mount", *arguments)
        self.callback(output_of, "umount", "--lazy", arguments[-1])

    def start(self, command, address, port, **options):
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **options)
        self.enter_context(process)
        self.callback(process.kill)
        wait_until(lambda: process.poll() is not None or accepts(address, port), "it listens")
        assert process.poll() is None, command
        return process

    def redis(self, address, command, env=None):
        """Runs the command as it stands. Only its `redis-server` is told which address to take."""
        folder = self.folder / address
        folder.mkdir(exist_ok=True)
        program = folder / "redis-server"
        real = shutil.which(redis_program())
        program.write_text(f'#!/bin/sh\nexec {real} "$@" --bind {address} --protected-mode no\n')
        program.chmod(0o755)
        env = {**(env or {}), "PATH": f"{folder}:{os.environ['PATH']}"}
        return self.start(command, address, 6379, cwd=folder, env=env)

    def container(self, name, files):
        """The words that run a command in the image: read-only, as its user, with no privileges."""
        root = self.folder / name
        copies = re.findall(r"^COPY --from=build (\S+) (\S+)", DOCKERFILE, re.M)
        programs = {target: shutil.which(Path(source).name) for source, target in copies}
        libraries = re.findall(r"(/\S+) \(", output_of("ldd", *programs.values()))
        base = {path: path for path in libraries if BASE_LIBRARIES.match(Path(path).name)}
        for target, source in {**programs, **base, "/etc/hosts": self.names}.items():
            shutil.copy(source, _prepare(root, target))
        for target, text in files.items():
            _prepare(root, target).write_text(text)
        (root / "proc").mkdir()
        self.mount("--bind", "-o", "ro", root, root)
        self.mount("-t", "proc", "proc", root / "proc")
        limits = [shutil.which("setpriv"), "--no-new-privs"]
        return [*limits, shutil.which("chroot"), f"--userspec={instruction('USER')}", root]


def _prepare(root, target):
    path = root / target.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
