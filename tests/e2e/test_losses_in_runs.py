"""The losses in whole runs, read through their token exports and checked with transformers."""

import sys

import pytest
import torch
from parity.oracles import load, logprobs
from peft import PeftModel
from support.runs import read_lines
from support.tiny_models import VOCAB, save_tiny_model

RANDOM = "rewards=[{type: random}]"


def run(hone, project, *overrides):
    result = hone("run", project.spec, "token_export=true", *overrides, env={"HONE_PYTHON": sys.executable})
    assert result.returncode == 0, result.stderr


def export(project, step):
    return read_lines(project.run / f"token_exports/step_{step}/rank_0.jsonl")


def column(lines, name):
    return torch.tensor(
        [x for line in lines for x, kept in zip(line[name], line["loss_mask"], strict=True) if kept]
    )


@torch.no_grad()
def scored_by(model, lines, temperature=1.0):
    return torch.cat(
        [
            logprobs(model, line["token_ids"], temperature)[torch.tensor(line["loss_mask"][1:])]
            for line in lines
        ]
    )


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.fixture
def project(project):
    project.settings["rollout"]["group_size"] = 4
    project.settings["model"]["dtype"] = "float32"
    project.settings["model"].pop("kernels")
    project.settings["matmul_precision"] = "highest"
    project.save()
    return project


def test_the_export_agrees_with_the_rollouts_and_the_trace(hone, project):
    run(hone, project, RANDOM, "rollout.temperature=0.6", "loss.type=ipo", "ckpt.interval=1")
    for step in project.trace("step"):
        lines, rollouts = export(project, step["step"]), project.rollouts(f"step_{step['step']}")
        assert {(line["schema_version"], line["step"]) for line in lines} == {(1, step["step"])}
        assert column(lines, "token_ids").tolist() == [x for row in rollouts for x in row["token_ids"]]
        assert column(lines, "loss").sum().item() == pytest.approx(step["loss"], abs=1e-6)
        close(column(lines, "log_importance_ratio"), torch.zeros(step["trained_tokens"]))

    first, last = export(project, 1), export(project, 3)
    run(hone, project, RANDOM, "rollout.temperature=0.9", "loss.type=ipo", "ckpt.resume_step=2", "--resume")
    assert export(project, 1) == first
    assert export(project, 3) != last
    assert sorted(path.name for path in (project.run / "token_exports/step_3").iterdir()) == [
        "STABLE",
        "rank_0.jsonl",
    ]


@pytest.mark.parametrize("trained", ["new adapter", "all weights"])
def test_the_reference_is_the_start_even_after_a_resume(hone, project, tiny_model, trained):
    if trained == "all weights":
        del project.settings["model"]["lora"]
        project.save()
    for steps in (2, 3):
        run(hone, project, RANDOM, "loss.reference_kl=0.1", "rollout.temperature=0.8", f"max_steps={steps}")
    lines, steps = export(project, 3), project.trace("step")
    close(column(lines, "reference_logprobs"), scored_by(load(tiny_model), lines, 0.8))
    assert steps[0]["metrics"]["reference_kl"] < 1e-9
    assert steps[2]["metrics"]["reference_kl"] > 1e-4


def test_the_reference_includes_the_starting_adapter(hone, project, tiny_model):
    run(hone, project, RANDOM, "max_steps=1", "model.lora.modules_to_save=[lm_head]")
    adapter = project.run.rename(project.folder / "earlier") / "adapter"
    project.settings["model"]["lora"] = {"adapter_path": str(adapter)}
    project.save()
    run(hone, project, RANDOM, "loss.reference_kl=0.1", "max_steps=2")
    lines = export(project, 2)
    start = scored_by(PeftModel.from_pretrained(load(tiny_model), adapter), lines)
    close(column(lines, "reference_logprobs"), start)
    assert (column(lines, "trainer_logprobs") - start).abs().max() > 0.01


def test_later_steps_of_a_batch_take_their_ratio_against_its_start(hone, project, tiny_model):
    batched = ["rollout.steps_per_batch=3"]
    run(hone, project, RANDOM, "loss.type=clip", "loss.clip_low=0.05", "loss.clip_high=0.05", *batched)
    lines, steps = export(project, 3), project.trace("step")
    old = column(lines, "old_logprobs")
    close(old, scored_by(load(tiny_model), lines))
    ratio, advantage = (column(lines, "trainer_logprobs") - old).exp(), column(lines, "advantages")
    loss = -torch.min(ratio * advantage, ratio.clamp(0.95, 1.05) * advantage).mean()
    assert steps[2]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert steps[0]["masked_fraction"] == 0 < steps[2]["masked_fraction"]


def test_a_student_moves_toward_its_teacher(hone, project):
    sizes = {"hidden_size": 96, "vocab_size": len(VOCAB) + 27, "initializer_range": 0.15}
    teacher = save_tiny_model(project.folder / "teacher", "qwen3", **sizes)
    del project.settings["rewards"]
    project.settings["rollout"].update(prompts_per_step=8, group_size=16, max_tokens=2)
    project.settings.update(algorithm="distill", loss={"teacher": "teacher"}, max_steps=15)
    project.save()
    run(hone, project, "optim.lr=0.005")
    lines = export(project, 15)[:16]
    close(column(lines, "teacher_logprobs"), scored_by(load(teacher), lines))
    gaps = [-step["metrics"]["ref_kl"] for step in project.trace("step")]
    assert 0 < sum(gaps[-3:]) < 0.85 * sum(gaps[:3])


LOSSES = """
import math

def clipped(trainer_logprobs, old_logprobs, advantages, epsilon):
    loss, gradient = 0, []
    for new, old, advantage in zip(trainer_logprobs, old_logprobs, advantages):
        ratio = math.exp(new - old)
        free, held = ratio * advantage, min(max(ratio, 1 - epsilon), 1 + epsilon) * advantage
        loss -= min(free, held)
        gradient.append(-free if free <= held else 0)
    return loss, gradient

def broken(trainer_logprobs):
    raise ValueError("no such luck")
"""


def test_a_custom_loss_trains_as_the_built_in_one_that_it_restates(hone, project):
    (project.folder / "losses.py").write_text(LOSSES)
    batched = [RANDOM, "rollout.steps_per_batch=3"]
    run(hone, project, *batched, "loss={type: clip, clip_low: 0.05, clip_high: 0.05}")
    expected = project.trace("step")
    custom = "loss={type: custom, import_path: losses.clipped, kwargs: {epsilon: 0.05}}"
    run(hone, project, *batched, custom, "--restart")
    for key in ("loss", "grad_norm"):
        assert [step[key] for step in project.trace("step")] == pytest.approx(
            [step[key] for step in expected], rel=1e-3, abs=1e-6
        )


@pytest.mark.parametrize(
    ("name", "status", "message"), [("broken", 1, "no such luck"), ("absent", 2, "absent")]
)
def test_a_custom_loss_that_fails_stops_the_run(hone, project, name, status, message):
    (project.folder / "losses.py").write_text(LOSSES)
    custom = f"loss={{type: custom, import_path: losses.{name}}}"
    result = hone("run", project.spec, RANDOM, custom, env={"HONE_PYTHON": sys.executable})
    assert result.returncode == status
    assert message in result.stderr
    assert project.trace("step") == []


def test_fake_data_times_the_teacher_too(hone, project, tiny_model):
    del project.settings["rewards"], project.settings["rollout"]
    project.settings.update(algorithm="distill", loss={"teacher": str(tiny_model)}, data={"fake": {}})
    project.save()
    run(hone, project, "max_steps=1")
    lines = export(project, 1)
    close(column(lines, "teacher_logprobs"), column(lines, "trainer_logprobs"))


ECHO = """
class Echo:
    def reset(self):
        return None

    def step(self, reply):
        return "Go on", 0.0, False
"""


def test_ce_weight_trains_on_replies_even_with_no_advantage(hone, project, tiny_model):
    (project.folder / "game.py").write_text(ECHO)
    del project.settings["rewards"]
    project.settings["environments"] = [{"import_path": "game.Echo", "max_turns": 2}]
    project.save()
    run(hone, project, "loss.ce_weight=0.1", "max_steps=1")
    lines, (step,) = export(project, 1), project.trace("step")
    for line in lines:
        line["loss_mask"] = [weight > 0 for weight in line["ce_weights"]]
    assert "".join(VOCAB[token] for token in column(lines, "token_ids")) == "Go on" * 16
    nll = -scored_by(load(tiny_model), lines).mean().item()
    assert step["metrics"]["nll"] == pytest.approx(nll, rel=1e-4)
    assert step["loss"] == pytest.approx(0.1 * nll, rel=1e-4)
