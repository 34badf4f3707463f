"""Orchestrator, trainer and rollout server in network and mount namespaces of their own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from faults import recipes, sandbox
from faults.cluster import Cluster, local_environment
from faults.islands import Archipelago
from faults.run_files import RunFiles

NO_FOLDER = {"rollout_transport": {"type": "grpc"}, "weight_broadcast": {"type": "nccl"}}
LOSS = """
from scales.table import SCALE

def plain(trainer_logprobs, advantages):
    gradient = [-SCALE * advantage for advantage in advantages]
    return sum(a * b for a, b in zip(gradient, trainer_logprobs)), gradient
"""


def grpo(recipe="grpo-sync", **changes):
    settings = {"placement": "split", "rewards": [{"type": "random"}], "max_steps": 4, **NO_FOLDER}
    return recipes.spec_of(recipe, **{**settings, **changes})


def ended(cluster, spec, state="SUCCEEDED"):
    run = cluster.submit(spec)
    cluster.finish()
    assert run.state == state, run.describe()
    return run


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_loss(folder, scale):
    (folder / "scales").mkdir(parents=True)
    (folder / "losses.py").write_text(LOSS)
    (folder / "scales" / "table.py").write_text(f"SCALE = {scale}\n")


def three_hosts(bin_dir, folder, root):
    network = Archipelago(folder, root / "model")
    write_loss(root / "code", 1)
    with contextlib.closing(Cluster(bin_dir, folder / "near", root, ["--allow-code"])) as near:
        near.add_worker("trainer"), near.add_worker("rollout")
        shutil.copytree(ended(near, grpo(max_steps=1)).folder / "adapter", root / "start")
        spec = grpo(
            model={"name": "model", "seq_len": 64, "lora": {"adapter_path": "start"}},
            loss={"type": "custom", "import_path": "losses.plain"},
            python={"path": ["code"]},
            ckpt={"interval": 2, "weights": {"save_merged": True}},
            token_export=True,
        )
        expected = ended(near, spec)

    with contextlib.closing(Cluster(bin_dir, folder / "far", root, ["--allow-code"], network)) as far:
        trainer, rollout = (far.add_worker(program).host for program in ("trainer", "rollout"))
        message = ended(far, grpo(rollout_transport={}), "FAILED").run.error.message
        assert "does not share" in message and "set rollout_transport.type=grpc," in message

        # The same paths lead to other things there.
        write_loss(trainer.path(root / "code"), 2)
        decoy = trainer.path(far.state / "runs" / expected.id)
        decoy.mkdir(parents=True)
        run = ended(far, spec)
        for part in ("adapter", "merged", "token_exports", "checkpoints/step_4/weights"):
            assert files_in(run.folder / part) == files_in(expected.folder / part) != {}, part
        assert not list(decoy.iterdir())
        assert not rollout.path(far.state).exists()
        far.wait(lambda: not [*trainer.scratch.iterdir(), *rollout.scratch.iterdir()], "no scratch files")

        # Only a rollout server with an API reads the tokenizer.
        shutil.copytree(root / "model", root / "words")
        tokenizer = {"name": "words", "chat_template": "code/chat.jinja"}
        shutil.copy(root / "words" / "chat_template.jinja", root / tokenizer["chat_template"])
        ended(far, grpo(max_steps=1, tokenizer=tokenizer, rollout={**spec["rollout"], "api_port": 8000}))

        assert "weight_broadcast.type=nccl" in ended(far, grpo(weight_broadcast={}), "FAILED").describe()
        weights = rollout.path(root / "model" / "model.safetensors")
        weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
        assert "holds another model" in ended(far, grpo(), "FAILED").describe()
        shutil.rmtree(weights.parent)
        assert "holds no model; copy" in ended(far, grpo(), "FAILED").describe()


def a_rank_is_killed(bin_dir, folder, root):
    # Its files are several chunks long.
    config = root / "model" / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "intermediate_size": 2048}))
    network = Archipelago(folder, root / "model")
    spec = grpo("grpo-full", parallel={"trainers": 2}, ckpt={"interval": 3}, token_export=True)
    spec["scheduler"] = {"type": "constant"}
    spec["model"]["debug"] = {"random_init": True}
    with contextlib.closing(Cluster(bin_dir, folder / "far", root, network=network)) as far:
        far.add_worker("rollout")
        ranks = far.add_ranks(2)
        run = far.submit({**spec, "max_steps": 1_000_000})
        far.wait(lambda: run.checkpoints() or run.ended, "a checkpoint")
        ranks[0].kill()
        assert list(ranks[0].host.scratch.iterdir())
        far.replace(ranks[0])
        far.wait(lambda: run.run.recoveries or run.ended, "the recovery")
        far.wait_for_steps(2)
        run.cancel()
        far.finish()
        assert run.state == "CANCELLED" and run.run.resumed_step >= 3, run.describe()
        shards = sorted(path.name for path in run.checkpoints()[-1].glob("optimizer*"))
        assert shards == ["optimizer.rank_0.safetensors", "optimizer.rank_1.safetensors"]
        assert run.weights() == ended(far, {**spec, "max_steps": len(run.trace("step"))}).weights()
        far.wait(lambda: not any(list(host.scratch.iterdir()) for host in network.hosts), "no scratch files")


def disks_fill(bin_dir, folder, root):
    network = Archipelago(folder, root / "model")
    island, saved = network.add_host(), sandbox.Disk(folder / "saved")
    settings = {"output_dir": "out", "trace_path": "profile", "token_export": True}
    spec = grpo(ckpt={"output_dir": str(folder / "saved")}, **settings)
    del spec["weight_broadcast"], spec["placement"]  # one process hands its weights over in memory

    def run(steps, *flags):
        (root / "spec.yaml").write_text(json.dumps({**spec, "max_steps": steps}))
        options = {"env": local_environment(HONE_TOKEN="a-token"), "text": True}
        listen = ["--listen", f"{network.address}:0", "--full-disk-seconds", "1"]
        command = [bin_dir / "hone-orchestrator", "--spec", root / "spec.yaml", *listen, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as head:
            try:
                dial = ["--orchestrator", head.stdout.readline().strip()]
                subprocess.run([*island.prefix, bin_dir / "hone-worker", *dial], timeout=120, **options)
                return head.communicate(timeout=120)[1], head.returncode
            finally:
                head.kill()

    log, status = run(2)
    assert status == 0, log
    assert json.loads((root / "profile" / "trace.json").read_text())["traceEvents"]
    assert not list(island.scratch.iterdir())
    before = files_in(folder / "saved" / "step_2")

    saved.fill(spare_bytes=16384)
    log, status = run(4, "--resume")
    assert status == 0 and "step 4 was not saved" in log and "No space left" in log, log
    assert RunFiles(root / "out").trace("run_finish")[-1]["steps"] == 4
    saved.free()

    with (island.scratch.parent / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(island.scratch).free)
    log, status = run(6, "--resume")
    assert status == 1 and "the disk is full" in log, log
    assert files_in(folder / "saved" / "step_2") == before
    assert not list(folder.glob("saved/.step_*"))


def broadcasts_need_the_token(bin_dir, folder, root):
    broadcast = {"type": "nccl", "host": sandbox.Network().address}
    (root / "spec.yaml").write_text(
        json.dumps(grpo(weight_broadcast=broadcast, output_dir=str(folder / "out")))
    )
    command = [bin_dir / "hone", "run", root / "spec.yaml"]
    done = subprocess.run(command, env=local_environment(HONE_TOKEN=""), capture_output=True, text=True)
    assert done.returncode == 2 and "weight_broadcast.host" in done.stderr, done.stderr
    assert "set HONE_TOKEN" in done.stderr


@pytest.mark.parametrize("story", [three_hosts, a_rank_is_killed, disks_fill, broadcasts_need_the_token])
def test_with_no_shared_folder(story, bin_dir, tmp_path, data_root):
    if reason := sandbox.why_unavailable():
        pytest.skip(reason)
    command = [*sandbox.UNSHARE, sys.executable, "-m", "faults.test_no_shared_folder", story.__name__]
    subprocess.run([*command, bin_dir, tmp_path, data_root], cwd=Path(__file__).parent.parent, check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
