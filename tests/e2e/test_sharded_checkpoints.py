"""Checkpoints of several ranks, through the command line."""

import json

import pytest
import torch
from safetensors.torch import load_file
from support.runs import DEVICE
from support.specs import assert_refused

TOLERANCE = 1e-5 if DEVICE == "cpu" else 2e-2


def run(hone, project, ranks, *arguments):
    result = hone("run", project.spec, f"parallel.trainers={ranks}", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def weights(folder):
    return load_file(next(folder.glob("*.safetensors")))


def distance(one, other):
    return torch.cat([(one[name] - other[name]).flatten() for name in other]).norm()


@pytest.mark.parametrize("gather", [True, False], ids=["gathered", "bare"])
def test_four_ranks_are_resumed_by_two_and_by_one(hone, project, tiny_model, gather):
    ckpt = {"interval": 2, "keep_last": 3, "skip_gather_master_weights": not gather}
    project.settings["model"]["lora"] = None
    project.supervised(max_steps=6, batch_size=8, max_micro_batch_tokens=64, ckpt=ckpt)
    run(hone, project, 4)
    expected, losses = weights(project.run / "model"), [step["loss"] for step in project.trace("step")]
    moved = distance(expected, weights(tiny_model))
    last = project.run / "checkpoints" / "step_6"
    assert json.loads((last / "checkpoint.json").read_text())["format_version"] == 2
    assert len(list(last.glob("optimizer.rank_?.safetensors"))) == 4
    assert len(list(last.glob("weights/*.safetensors"))) == (1 if gather else 4)

    exported = hone("export", project.run, "--merged", project.folder / "exported", "--step", "6")
    assert exported.returncode == 0, exported.stderr
    assert distance(weights(project.folder / "exported"), expected) == 0

    for ranks in (2, 1, 4) if gather else (2,):
        run(hone, project, ranks, "ckpt.resume_step=2")
        assert project.trace("run_start")[0]["resumed"][-1] == 2
        assert [step["loss"] for step in project.trace("step")] == pytest.approx(losses, rel=TOLERANCE)
        exact = ranks == 4 and DEVICE == "cpu"
        assert distance(weights(project.run / "model"), expected) <= (0 if exact else 10 * TOLERANCE * moved)


def test_a_missing_or_damaged_shard_gives_way_to_the_checkpoint_before(hone, project):
    project.supervised(max_steps=6, ckpt={"interval": 2, "keep_last": 3})
    run(hone, project, 2)
    saved = project.run / "checkpoints"
    (saved / "step_6" / "optimizer.rank_1.safetensors").unlink()
    shard = saved / "step_4" / "optimizer.rank_0.safetensors"
    shard.write_bytes(shard.read_bytes()[:-9] + b"bit rot!!")
    expected = weights(saved / "step_6" / "weights")
    log = run(hone, project, 2, "max_steps=7").stderr
    assert "cannot read" in log and "is damaged" in log
    assert project.trace("run_start")[0]["resumed"] == [2]
    if DEVICE == "cpu":  # a GPU's sums have no fixed order
        assert distance(weights(saved / "step_6" / "weights"), expected) == 0


def test_the_best_weights_alone_are_merged_exported_and_evaluated(hone, project):
    held_out = {"data": {"path": "eval.jsonl"}, "interval": 1}
    ckpt = {"weights_only": True, "keep_last": 1, "weights": {"save_merged": True}}
    project.supervised(max_steps=8, optim={"lr": 0.3}, eval=held_out, ckpt=ckpt)
    run(hone, project, 2)
    best = min(project.trace("eval")[1:], key=lambda line: line["loss"])["step"]
    saved = project.run / "checkpoints" / f"step_{best}"
    assert set(project.checkpoints()) == {best, 8}
    assert not list(saved.glob("optimizer*"))
    assert distance(weights(project.run / "merged"), weights(saved.parent / "step_8" / "merged")) == 0

    exported = hone("export", project.run, "--merged", project.folder / "best", "--step", "best")
    assert exported.returncode == 0, exported.stderr
    torch.testing.assert_close(weights(project.folder / "best"), weights(saved / "merged"))
    sampled = ["eval.rewards=[{type: length}]", "eval.max_tokens=4", "eval.metric=loss"]
    evaluated = hone("eval", project.spec, *sampled, "--step", str(best), "--json")
    assert evaluated.returncode == 0, evaluated.stderr
    assert json.loads(evaluated.stdout)["step"] == best
    assert_refused(hone("run", project.spec, "max_steps=9"), "ckpt.skip_optimizer")
