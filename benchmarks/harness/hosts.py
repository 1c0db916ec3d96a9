"""Real Ray clusters on hosts made of network namespaces, which can reach each other and nothing else. Needs root."""

import contextlib
import ctypes
import functools
import itertools
import multiprocessing
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from hone_ray.executors.sweeper import Sweeper, set_mark

BIN = Path(sys.executable).parent


@functools.cache
def possible():
    probe = ["unshare", "--net", "--mount", "ip", "link", "add", "probe", "type", "bridge"]
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return tools and not subprocess.run(probe, capture_output=True).returncode


def alive(processes):
    def runs(process):
        with contextlib.suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))


def _enter(pid, environment):
    os.environ.update(environment)
    with open(f"/proc/{pid}/ns/net") as namespace:
        if ctypes.CDLL(None).setns(namespace.fileno(), 0):  # os has it from Python 3.12 on
            raise OSError("cannot enter the host's network")


class Host:
    def __init__(self, address, environment):
        self.address, self.environment = address, environment
        self._sweeper, self._started = Sweeper(), []
        command = ["unshare", "--net", "--mount", "sh", "-c", "ip link set lo up; echo; read _"]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self._namespace = os.readlink(f"/proc/{self.pid}/ns/net")

    def start(self, *command, cwd="/", env=(), **options):
        before = set_mark(self._sweeper.mark)
        try:
            inside = ["nsenter", f"--target={self.pid}", "--net", "--mount", "env", "-C", str(cwd), *map(str, command)]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
            self._started.append(subprocess.Popen(inside, env={**self.environment, **dict(env)}, **options))
        finally:
            set_mark(before)
        return self._started[-1]

    def run(self, *command, status=0, **options):
        process = self.start(*command, **options)
        try:
            output = process.communicate(timeout=200)[0]
        except subprocess.TimeoutExpired as error:
            output = error.output
        assert process.returncode == status, output
        return output

    def pool(self):
        """One process, which calls functions in this host's network."""
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _enter, (self.pid, self.environment))

    def processes(self):
        def here(process):
            with contextlib.suppress(OSError):
                return os.readlink(f"/proc/{process.pid}/ns/net") == self._namespace and process.pid != self.pid

        return alive(filter(here, psutil.process_iter()))

    def kill(self):
        """As if it lost power."""
        while self._holder.poll() is None and (processes := self.processes()):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        for process in [*self._started, self._holder]:
            process.kill()
            process.wait()
        self._sweeper.close()


class Network:
    """The first host, `head`, holds the bridge that joins the others."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(dir="/tmp"))  # short, since Ray's sockets go there
        self.home = self.folder / "home"
        self.home.mkdir()
        (self.home / "ray_bootstrap_config.yaml").write_text("cluster_name: test")  # or a head asks who its cloud is
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "RAY_TMPDIR": str(self.folder),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere:",
        }
        self._numbers = itertools.count(2)
        self.head = Host("198.18.0.1", self.environment)
        self._hosts = [self.head]
        self.head.run("sh", "-ec", "ip link add net up type bridge; ip address add 198.18.0.1/16 dev net")
        self.head.run("ip", "link", "set", "net", "address", "02:00:00:00:00:01")  # or it changes as hosts come and go

    def start_head(self, *options):
        """A head without CPUs, which gives up on a silent node after some 10 s and not a minute."""
        self.environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        checks = {"period_ms": 500, "timeout_ms": 3000, "failure_threshold": 3}
        self.environment |= {f"RAY_health_check_{name}": str(value) for name, value in checks.items()}
        self._ray(self.head, "--head", "--num-cpus=0", "--include-dashboard=false", *options).wait()
        self.environment["RAY_ADDRESS"] = f"{self.head.address}:6379"

    def add_node(self, *options, hidden=(), wait=True):
        """A host with a Ray node, on which the folders in `hidden` are empty."""
        number = next(self._numbers)
        host = Host(f"198.18.{number // 250}.{number % 250 + 1}", self.environment)
        host.link = f"host{number}"
        self._hosts.append(host)
        self.head.run(*f"ip link add {host.link} up master net type veth peer eth0 netns {host.pid}".split())
        host.run("sh", "-ec", f"ip link set eth0 up; ip address add {host.address}/16 dev eth0")
        for folder in hidden:
            host.run("mount", "-t", "tmpfs", "none", folder)
        host.starting = self._ray(host, f"--address={self.environment['RAY_ADDRESS']}", *options)
        if wait:
            assert host.starting.wait() == 0, (self.folder / "ray.log").read_text()
        return host

    def cut_off(self, host):
        self.head.run("ip", "link", "set", host.link, "nomaster")

    def _ray(self, host, *options):
        with (self.folder / "ray.log").open("a") as log:
            common = f"--node-ip-address={host.address}", "--object-store-memory=100000000"
            return host.start("ray", "start", *common, *options, stdout=log)

    def close(self):
        for host in reversed(self._hosts):
            host.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
