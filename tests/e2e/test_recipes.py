"""The GSM8K recipes under configs/, on a tiny model and made-up sums."""

from pathlib import Path

import pytest
from support.runs import Project, write_lines

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("gsm8k", None),
        ("gsm8k-grpo", "reference_kl"),
        ("gsm8k-dapo", "clipped_high"),
        ("gsm8k-gspo", "clipped_high"),
        ("gsm8k-distill", "ref_kl"),
    ],
)
def test_a_recipe_trains(hone, tmp_path, tiny_model, name, metric):
    project = Project(tmp_path, tiny_model)
    # A random model ends on some number in most completions, so some of each group are right.
    sums = [(a, b) for a in range(5) for b in range(5)]
    write_lines(
        project.data, [{"question": f"What is {a} + {b}?", "answer": f"#### {a + b}"} for a, b in sums]
    )
    overrides = {
        "model.name": tiny_model,
        "data.path": project.data,
        "eval.data.path": project.data,
        "eval.data.max_samples": 2,
        "output_dir": project.run,
        "max_steps": 4,
        "rollout.prompts_per_step": 4,
        "rollout.group_size": 32,
        "rollout.max_tokens": 24,
    }
    if name == "gsm8k-distill":
        overrides["loss.teacher"] = tiny_model
    result = hone("run", CONFIGS / f"{name}.yaml", *(f"{key}={value}" for key, value in overrides.items()))
    assert result.returncode == 0, result.stderr
    steps = project.trace("step")
    assert len(steps) == 4
    assert any(step["grad_norm"] > 0 for step in steps)
    assert metric is None or any(metric in step.get("metrics", {}) for step in steps)
    assert len(project.trace("eval")) == 2
    assert (project.run / "adapter" / "adapter_model.safetensors").exists()
