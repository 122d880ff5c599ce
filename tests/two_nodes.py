"""A real Ray cluster of two nodes, in namespaces whose only network interface is loopback.

Each node has a host name, cache and locks of its own, and cannot see the user's folder.
"""

import contextlib
import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from gpu_doubles import list_gpus
from processes import has_ended, start, wait_for

ADDRESS = "127.0.0.2:6379"
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED = ["unshare", "--map-root-user", "--net", *_OWN_PROCESSES]
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "false",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
# A dead node is noticed in seconds, not in a minute.
_HEALTH = {"health_check_period_ms": 500, "health_check_failure_threshold": 4}


class TwoNodes:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir()
        self._sockets = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")  # their paths must be short
        self._holder = subprocess.Popen(
            [*ISOLATED, "sh", "-c", "ip link set lo up && echo up && sleep infinity & wait"],
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        (self._init,) = psutil.Process(self._holder.pid).children()
        interfaces = Path(f"/proc/{self._init.pid}/net/dev").read_text().splitlines()[2:]
        assert [line.split(":")[0].strip() for line in interfaces] == ["lo"]
        self.nodes = {}

    def start_nodes(self):
        head = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={self._sockets.name}"]
        self._start_node("first", "127.0.0.2", [*head, f"--system-config={json.dumps(_HEALTH)}"], [])
        self._start_node("second", "127.0.0.3", [f"--address={ADDRESS}"], _OWN_PROCESSES)

    def start(self, command, env=None):
        """A command of the user's, in their folder."""
        return start([*self._enter(), *command], {**_SETTINGS, **(env or {})})

    def kill_second(self):
        processes = psutil.Process(self.nodes["second"].pid).children(recursive=True)
        next(process for process in processes if process.name() == "unshare").kill()
        wait_for(lambda: all(map(has_ended, processes)))

    def agents_and_workers(self):
        found = []
        for process in psutil.process_iter(["cmdline"]):
            if "compare.worker.serve" in " ".join(process.info["cmdline"] or ()):
                with contextlib.suppress(psutil.Error):
                    if str(self.folder) in process.environ().get("COMPARE_CACHE", ""):
                        found.append(process)
        return found

    def close(self):
        self._init.kill()
        for process in (self._holder, *self.nodes.values()):
            process.communicate()
        self._sockets.cleanup()

    def _enter(self):
        spaces = ["--user", "--net", "--pid", "--mount", "--preserve-credentials"]
        return ["nsenter", f"--target={self._init.pid}", *spaces, f"--wd={self.home}"]

    def _start_node(self, name, address, flags, namespaces):
        own = self.folder / name
        own.mkdir()
        env = list_gpus(own / "bin", "Test GPU") | {"COMPARE_CACHE": own / "cache", "COMPARE_LOCKS": own}
        ray = [
            sys.executable,
            "-u",
            "-m",
            "ray.scripts.scripts",
            "start",
            "--block",
            "--disable-usage-stats",
            *flags,
        ]
        ray += [
            f"--node-ip-address={address}",
            "--num-cpus=1",
            "--num-gpus=1",
            "--object-store-memory=100000000",
        ]
        script = f'hostname {name} && cd / && mount -t tmpfs tmpfs "$0" && {shlex.join(ray)}'
        with (own / "log").open("w") as log:
            self.nodes[name] = subprocess.Popen(
                [*self._enter(), "unshare", "--uts", "--mount", *namespaces, "sh", "-c", script, self.home],
                env={**os.environ, **_SETTINGS, **env, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": own / "hub"},
                stdout=log,
                stderr=log,
            )
        wait_for(
            lambda: "Ray runtime started" in (own / "log").read_text() or self.nodes[name].poll() is not None
        )
        assert self.nodes[name].poll() is None, (own / "log").read_text()
