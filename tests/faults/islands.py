"""Hosts that share a network with the orchestrator, and none of its files. Make them only under UNSHARE."""

import os
import shutil
import subprocess
from pathlib import Path

from faults import sandbox
from support.runs import wait_until


class Island(sandbox.Host):
    """Here `folder` is an empty disk of its own, but for a copy of `model`. TMPDIR is on it too."""

    def __init__(self, number, folder, model):
        super().__init__(number)
        self.mounts = subprocess.Popen(["unshare", "--mount", "cat"], stdin=subprocess.PIPE)
        namespace = f"/proc/{self.mounts.pid}/ns/mnt"
        wait_until(lambda: os.readlink(namespace) != os.readlink("/proc/self/ns/mnt"), "a mount namespace")
        self.prefix += [f"--mount={namespace}", "env", f"TMPDIR={folder}/scratch"]
        size = f"size={sandbox.DISK_MIB}m"
        subprocess.run([*self.prefix, "mount", "-t", "tmpfs", "-o", size, "tmpfs", folder], check=True)
        self.scratch = self.path(folder / "scratch")
        assert not list(self.path(folder).iterdir())
        self.scratch.mkdir()
        shutil.copytree(model, self.path(model))

    def path(self, path):
        """Where this process finds what the island calls `path`."""
        return Path(f"/proc/{self.mounts.pid}/root{path}")


class Archipelago(sandbox.Network):
    def __init__(self, folder, model):
        super().__init__()
        self.folder, self.model = folder, model

    def add_host(self):
        self.hosts.append(Island(len(self.hosts) + 2, self.folder, self.model))
        return self.hosts[-1]
