"""The memory that real ranks need for one long sequence."""

import random
import re
from pathlib import Path

import pytest
from support.fake_orchestrator import run_spec
from support.rank_groups import Run, group_of  # noqa: F401
from support.runs import DEVICE
from support.tiny_models import save_tiny_model

# ruff: noqa: F811

TOKENS = 3072


def example(length):
    ids = random.Random(0).choices(range(5, 90), k=length)
    return [{"token_ids": ids, "ce_weights": [0] + [1] * (length - 1)}]


def peak_kib(worker):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text())[1])


@pytest.mark.skipif(DEVICE != "cpu", reason="it measures the host's memory")
def test_four_ranks_each_hold_about_a_quarter_of_the_activations(group_of, tmp_path, record_property):
    sizes = {"num_hidden_layers": 5, "intermediate_size": 768, "max_position_embeddings": TOKENS}
    spec = run_spec(save_tiny_model(tmp_path / "model", **sizes), tmp_path, None, algorithm="ALGORITHM_SFT")
    spec["model"]["seq_len"] = TOKENS

    def train(count, styles):
        """The most that a rank's peak grew by, and each style's gradient norm."""
        ranks, norms, before = group_of(count), [], None
        for style in styles:
            with Run(ranks, {**spec, "parallel": {"cp": count, "cp_style": f"CONTEXT_STYLE_{style}"}}) as run:
                run.train(1, example(20))
                before = before or [peak_kib(worker) for worker in ranks.workers]
                norms.append(run.train(2, example(TOKENS)).grad_norm)
        return max(peak_kib(worker) - kib for worker, kib in zip(ranks.workers, before, strict=True)), norms

    alone, expected = train(1, ["RING"])
    shared, norms = train(4, ["RING", "ULYSSES"])
    record_property("peak_kib", (alone, shared))
    assert norms == pytest.approx(2 * expected, rel=1e-5)
    assert shared < 0.35 * alone
