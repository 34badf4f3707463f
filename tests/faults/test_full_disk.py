"""A disk that stays full. The harness has those that are freed in time."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from faults import recipes, sandbox
from faults.cluster import Cluster
from faults.injection import DISK_IS_FULL


def stay_full(bin_dir, folder, data_root):
    disk = sandbox.Disk(folder / "disk")
    cluster = Cluster(bin_dir, folder, data_root, ["--full-disk-seconds", 2], sandbox.Network())
    try:
        cluster.add_worker("worker")
        run = cluster.submit(recipes.spec_of("grpo-full", max_steps=1_000_000))
        cluster.wait(lambda: len(run.checkpoints()) > 1, "two checkpoints")
        cluster.wait(lambda: disk.fill() or run.ended, "the run to give up")
        assert run.state == "FAILED"
        assert re.search(DISK_IS_FULL, run.run.error.message), run.run.error.message
        last = run.checkpoints()[-1].name.removeprefix("step_")
        export = [bin_dir / "hone", "export", run.folder, "--step", last, "--merged", folder / "merged"]
        subprocess.run(export, check=True)  # which verifies its checksums

        disk.free()
        later = cluster.submit(recipes.spec_of("sft-lora", max_steps=3))
        cluster.finish()
        assert later.state == "SUCCEEDED", later.describe()
    finally:
        cluster.close()


def test_the_run_says_so_and_its_last_checkpoint_is_whole(bin_dir, tmp_path, data_root):
    if reason := sandbox.why_unavailable():
        pytest.skip(reason)
    command = [*sandbox.UNSHARE, sys.executable, "-m", "faults.test_full_disk", bin_dir, tmp_path, data_root]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)


if __name__ == "__main__":
    stay_full(*map(Path, sys.argv[1:]))
