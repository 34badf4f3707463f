"""Compressed gradients between real ranks: what is sent, what is learnt, and what a checkpoint keeps."""

import json
import random

import psutil
import pytest
import torch
from support.fake_orchestrator import run_spec
from support.rank_groups import Run, group_of  # noqa: F401
from support.runs import DEVICE
from support.tiny_models import save_tiny_model

# ruff: noqa: F811


def counting(step):
    """Each token is the one before it plus 7."""
    starts = random.Random(step).choices(range(85), k=8)
    rows = [[5 + (start + 7 * i) % 85 for i in range(12)] for start in starts]
    return [{"token_ids": row, "ce_weights": [0] + [1] * 11} for row in rows]


def spec_of(model, folder, optim, replicas=2, **compression):
    spec = run_spec(model, folder, None, algorithm="ALGORITHM_SFT", optim=optim)
    if compression:
        compression["type"] = f"COMPRESSION_TYPE_{compression['type'].upper()}"
    spec["model"]["dtype"] = "DTYPE_FLOAT32"
    return {**spec, "parallel": {"dp_replicate": replicas, "compression": compression}}


def test_each_method_sends_its_share_and_learns(group_of, tmp_path, record_property):
    model = save_tiny_model(
        tmp_path / "model", hidden_size=192, intermediate_size=512, initializer_range=0.02
    )
    ranks = group_of(2)

    def written():
        """By the kernel's count, with Gloo's headers and the logs."""
        return sum(psutil.Process(worker.process.pid).io_counters().write_chars for worker in ranks.workers)

    def train(**compression):
        with Run(ranks, spec_of(model, tmp_path, {"lr": 0.002}, **compression)) as run:
            before = written()
            steps = [run.train(step, counting(step)) for step in range(1, 41)]
            sent = written() - before, sum(step.rank_sent_bytes for step in steps)
        assert steps[0].loss > 4.5
        return torch.tensor(sent).double(), steps[-1].loss

    plain, loss = train()
    record_property("none", (plain.tolist(), loss))
    for kind, ratio, share in [("top_k", 0.01, 0.03), ("random", 0.1, 0.11), ("fp16", None, 0.51)]:
        sent, loss = train(type=kind, **({"ratio": ratio} if ratio else {}))
        by_kernel, by_hone = (sent / plain).tolist()
        record_property(kind, (by_kernel, by_hone, loss))
        assert share / 2 < by_hone < share, kind
        assert loss < 1, kind
        if DEVICE == "cpu":  # NCCL's sends are not in that count
            assert share / 2 < by_kernel < share, kind


def save(run, folder, step):
    folder.mkdir()
    saved = run.ask(save_checkpoint={"shared_folder": str(folder)})
    position = dict.fromkeys(["step", "cursor", "next_group_id", "schedule_origin", "data_origin"], step)
    manifest = {"format_version": 1, **position, "inputs": {}, "crc32c": dict(saved.checksums)}
    (folder / "checkpoint.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("kind", ["top_k", "random", "fp16"])
def test_the_same_layout_resumes_bit_for_bit(group_of, tiny_model, tmp_path, kind):
    spec = spec_of(tiny_model, tmp_path, {"lr": 0.01}, type=kind)
    with Run(group_of(4), spec) as run:
        for step in (1, 2):
            run.train(step, counting(step))
        save(run, tmp_path / "checkpoint", 2)
        run.train(3, counting(3))
        unbroken = run.weights(tmp_path / "unbroken")
    with Run(group_of(4), spec) as run:
        run.ask(restore_training={"shared_folder": str(tmp_path / "checkpoint"), "step": 2})
        run.train(3, counting(3))
        resumed = run.weights(tmp_path / "resumed")
    # A GPU adds up the embedding's gradient in no fixed order.
    exactly = {"rtol": 0, "atol": 0} if DEVICE == "cpu" else {}
    torch.testing.assert_close(resumed, unbroken, **exactly)


def test_another_layout_applies_all_that_was_held_back(group_of, tiny_model, tmp_path):
    """Plain SGD is linear in the gradient, so a late one counts in full."""
    sgd = {"type": "OPTIMIZER_TYPE_SGD", "lr": 0.1, "momentum": 0, "nesterov": False}
    sgd |= {"max_norm": 0, "weight_decay": 0}
    with Run(group_of(4), spec_of(tiny_model, tmp_path, sgd, 4, type="top_k")) as run:
        run.train(1, counting(1))
        run.train(2, [])
        save(run, tmp_path / "checkpoint", 2)
    with Run(group_of(4), spec_of(tiny_model, tmp_path, sgd, 4)) as run:
        run.train(1, counting(1))
        expected = run.weights(tmp_path / "expected")
    # The step after the resume has no gradient of its own.
    layouts = [(1, 1, {}), (2, 1, {}), (2, 2, {}), (4, 2, {"type": "top_k", "ratio": 1})]
    for index, (ranks, replicas, compression) in enumerate(layouts):
        with Run(group_of(ranks), spec_of(tiny_model, tmp_path, sgd, replicas, **compression)) as run:
            run.ask(restore_training={"shared_folder": str(tmp_path / "checkpoint"), "step": 2})
            run.train(3, [{"token_ids": [5, 6], "ce_weights": [0, 1e-20]}])
            torch.testing.assert_close(run.weights(tmp_path / str(index)), expected, rtol=0, atol=1e-6)
