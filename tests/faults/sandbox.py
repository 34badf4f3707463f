"""A network that can be cut and a disk that can be filled, in namespaces that need no privilege."""

import contextlib
import errno
import functools
import os
import subprocess

from support.runs import wait_until

# What runs under this is root of its own mounts, and of a network that leads nowhere.
UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
SUBNET = "192.0.2"
DISK_MIB = 256


def _run(*command):
    subprocess.run(list(map(str, command)), check=True)


@functools.cache
def why_unavailable():
    """Empty if this machine lets a user make all that is needed."""
    script = (
        "ip link add va type veth peer name vb && ip link add vc type bridge && nsenter --version"
        " && mount -t tmpfs -o size=1m tmpfs /tmp"
    )
    probe = subprocess.run(["env", *UNSHARE, "sh", "-c", script], capture_output=True, text=True)
    if probe.returncode == 0:
        return ""
    return f"partitions and full disks need user namespaces, iproute2 and util-linux: {probe.stderr.strip()}"


class Host:
    """A network namespace with one cable to the bridge."""

    def __init__(self, number):
        self.cable = f"cable{number}"
        self.address = f"{SUBNET}.{number}"
        # It lasts as long as its input does, and so no longer than this process.
        self.holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        pid = self.holder.pid
        own = os.readlink("/proc/self/ns/net")
        wait_until(lambda: os.readlink(f"/proc/{pid}/ns/net") != own, "a network namespace")
        self.prefix = ["nsenter", f"--target={pid}", "--net"]
        _run("ip", "link", "add", self.cable, "type", "veth", "peer", "name", "eth0", "netns", pid)
        _run("ip", "link", "set", self.cable, "master", "bridge0", "up")
        _run(*self.prefix, "ip", "address", "add", f"{self.address}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            _run(*self.prefix, "ip", "link", "set", device, "up")

    def cut(self):
        """Packets vanish, and neither end sees its link go down."""
        _run("ip", "link", "set", self.cable, "nomaster")

    def mend(self):
        _run("ip", "link", "set", self.cable, "master", "bridge0")


class Network:
    """A bridge, at whose address the orchestrator listens. Make it only under UNSHARE."""

    address = f"{SUBNET}.1"

    def __init__(self):
        self.hosts = []
        _run("ip", "link", "set", "lo", "up")
        # Left to itself, a bridge changes its own address as ports come and go.
        _run("ip", "link", "add", "bridge0", "address", "02:00:00:00:00:01", "type", "bridge")
        _run("ip", "address", "add", f"{self.address}/24", "dev", "bridge0")
        _run("ip", "link", "set", "bridge0", "up")

    def add_host(self):
        self.hosts.append(Host(len(self.hosts) + 2))
        return self.hosts[-1]


class Disk:
    """A small file system. Make it only under UNSHARE."""

    def __init__(self, folder):
        folder.mkdir(parents=True)
        _run("mount", "-t", "tmpfs", "-o", f"size={DISK_MIB}m", "tmpfs", folder)
        self.ballast = folder / "ballast"

    def fill(self, spare_bytes=0):
        with self.ballast.open("ab", buffering=0) as file:
            for size in (1 << 20, 4096):
                try:
                    while True:
                        file.write(bytes(size))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            file.truncate(max(0, file.tell() - spare_bytes))

    def free(self):
        with contextlib.suppress(FileNotFoundError):
            self.ballast.unlink()
