import json

import pytest
from support.runs import DEVICE, read_lines


def test_bench_times_the_real_services_and_cleans_up(hone, tmp_path):
    overrides = [
        f"device={DEVICE}",
        "rollout.prompts_per_step=1",
        "rollout.group_size=2",
        "rollout.max_tokens=4",
    ]
    result = hone("bench", "smollm2-135m", "laptop", *overrides, "--json", env={"TMPDIR": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)

    assert figures["overrides"] == overrides
    assert figures["device"].startswith(DEVICE)
    assert 0 < max(figures["generate_s"], figures["train_s"]) < figures["step_s"]
    assert figures["tokens_per_s"] == pytest.approx(2 * 4 / figures["step_s"])
    # SmolLM2-135M has 106.2M parameters in its layers and 28.3M in its head.
    assert figures["flops"] == pytest.approx(6 * (106.2e6 * (96 + 8) + 28.3e6 * 8), rel=0.05)
    if DEVICE == "cpu":
        assert figures["mfu"] is None
        assert 134.5e6 * 4 / 2**30 < figures["peak_gib"] < 3
    assert not list(tmp_path.glob("hone-bench-*"))


def test_overlapped_steps_are_timed_from_first_to_last(hone, tmp_path):
    sizes = ["rollout.prompts_per_step=1", "rollout.group_size=2", "rollout.max_tokens=4"]
    settings = [f"device={DEVICE}", "rollout.max_staleness=1", f"output_dir={tmp_path}", *sizes]
    result = hone("bench", "smollm2-135m", "laptop", *settings, "--json")
    assert result.returncode == 0, result.stderr
    steps = [line for line in read_lines(tmp_path / "training_trace.jsonl") if line["event"] == "step"]
    assert json.loads(result.stdout)["step_s"] == pytest.approx(sum(step["seconds"] for step in steps) / 4)
