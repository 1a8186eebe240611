"""Hosts on one machine, each with its own network, name and disk. They reach one another and nothing else."""

import os
import secrets
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.cluster.processes import Watched

SWITCH = "10.9.0.1"


class Host:
    """Namespaces that last as long as one idle process. A parent's user namespace lets it lay cables between them."""

    def __init__(self, stack, env, parent=None):
        self.stack, self.env, self.cwd = stack, env, "/"
        owner = [*parent.enter, "unshare"] if parent else ["unshare", "--map-root-user"]
        holder = stack.enter_context(Watched([*owner, "--net", "--mount", "--uts", "sh", "-c", "echo up; sleep 1d"]))
        holder.until(lambda: holder.stdout)
        self.pid = holder.process.pid
        self.enter = [
            "nsenter",
            f"--target={self.pid}",
            "--user",
            "--net",
            "--mount",
            "--uts",
            "--preserve-credentials",
        ]
        self.shell("ip link set lo up")

    def shell(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def start(self, *command, ready=None):
        process = self.stack.enter_context(Watched([*self.enter, "env", "-C", self.cwd, *command], self.env))
        if ready:
            process.until(lambda: ready in process.stdout + process.stderr)
        return process


class Network(ExitStack):
    """Every host has a folder at `disk`, and each is a different one: from outside, `folder / name`."""

    def __init__(self, folder, variables):
        super().__init__()
        self.folder, self.disk, self.hosts = Path(folder), Path(folder, "disk"), []
        self.disk.mkdir()
        homes = ("HOME", "TMPDIR", "RAY_TMPDIR", "XDG_CACHE_HOME", "HF_HOME")
        self.env = os.environ | variables | dict.fromkeys(homes, str(self.disk))
        self.env |= {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_OFFLINE": "1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # Real addresses, as in a cloud.
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_enable_metrics_collection": "0",
            "RAY_enable_worker_prestart": "0",
        }
        self.switch = Host(self, self.env)
        self.switch.shell(f"ip link add br0 type bridge; ip addr add {SWITCH}/24 dev br0; ip link set br0 up")

    def add_host(self, name):
        self.hosts.append(host := Host(self, self.env, self.switch))
        host.address, own = f"10.9.0.{len(self.hosts) + 1}", self.folder / name
        host.cwd = self.disk / "work"  # In `disk` itself, the cache's folder `lesion` would hide the package.
        (own / "work").mkdir(parents=True)
        cable = f"to-{name}"
        (own / "ray_bootstrap_config.yaml").write_text("{}")
        (own / "hosts").write_text(f"127.0.0.1 localhost\n{host.address} {name}\n")
        self.switch.shell(f"ip link add {cable} up master br0 type veth peer eth0 netns {host.pid}")
        host.shell(
            f"""ip addr add {host.address}/24 dev eth0; ip link set eth0 up; ip route add default via {SWITCH}
            hostname {name}; mount --bind {own}/hosts /etc/hosts
            mount --bind {own} {self.disk}; mount -t tmpfs shm /dev/shm"""
        )
        return host
