"""Real services train a tiny model."""

import json
import os
import pty
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from statistics import mean, stdev

import pytest
import yaml
from support.runs import DEVICE

MISMATCH_LIMIT = 1e-6 if DEVICE == "cpu" else 1e-3


def train(hone, project, *overrides):
    result = hone("run", project.spec, *overrides)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("weights", ["lora", "full"])
@pytest.mark.parametrize("transport", ["filesystem", "grpc"])
@pytest.mark.parametrize("placement", ["colocated", "split"])
def test_reward_rises_on_policy(hone, project, placement, transport, weights):
    if weights == "full":
        del project.settings["model"]["lora"]
        project.save()
    settings = [f"placement={placement}", f"rollout_transport.type={transport}", "rollout.temperature=0.8"]
    train(hone, project, "max_steps=40", *settings)

    steps = project.trace("step")
    assert [step["step"] for step in steps] == list(range(1, 41))
    assert mean(step["reward"] for step in steps[-5:]) > steps[0]["reward"] + 0.25
    assert max(step["mismatch_kl"] for step in steps) < MISMATCH_LIMIT
    assert {step["staleness"] for step in steps} == {0}
    assert (project.run / ("adapter" if weights == "lora" else "model") / "tokenizer.json").exists()


@pytest.mark.parametrize(("placement", "bound"), [("colocated", 1), ("split", 2)])
def test_overlapped_training_learns_within_the_staleness_bound(hone, project, placement, bound):
    train(hone, project, "max_steps=40", f"placement={placement}", f"rollout.max_staleness={bound}")
    steps = project.trace("step")
    for step in steps:
        oldest = min(line["version"] for line in project.rollouts(f"step_{step['step']}"))
        assert step["staleness"] == step["step"] - 1 - oldest <= bound
    assert max(step["staleness"] for step in steps) > 0
    assert mean(step["reward"] for step in steps[-5:]) > steps[0]["reward"] + 0.25


@pytest.mark.skipif(DEVICE != "cpu", reason="bfloat16 rounding depends on what shares a batch")
def test_samples_do_not_depend_on_how_groups_are_spread(hone, project):
    def samples(name, *overrides):
        project.run = project.folder / name
        train(hone, project, f"output_dir={project.run}", "max_steps=6", "optim.lr=1e-5", *overrides)
        return [
            (line["row"], line["token_ids"]) for n in range(1, 7) for line in project.rollouts(f"step_{n}")
        ]

    alone = samples("alone")
    assert len({tuple(ids) for _, ids in alone[:16]}) > 8
    assert samples("two", "placement=split", "rollout.replicas=2") == alone
    assert samples("serial", "rollout.max_inflight_groups=1") == alone
    assert samples("reseeded", "seed=1") != alone


def test_the_run_folder_tells_one_story(hone, project):
    project.settings["eval"] = {
        "data": {"path": "eval.jsonl"},
        "interval": 2,
        "temperature": 1,
        "group_size": 8,
        "rewards": [
            {"type": "regex", "name": "strict", "pattern": "^[0-9]"},
            {"type": "regex", "name": "lenient", "pattern": "[0-9]"},
        ],
    }
    project.save()
    began = time.time()
    result = train(hone, project, "max_steps=5", "advantage.scale=group", "rollout.group_size=6")

    listed = {path.name for path in project.run.iterdir()}
    assert listed == {
        ".hone-run",
        "spec.yaml",
        "training_trace.jsonl",
        "rollouts",
        "logs",
        "state",
        "checkpoints",
        "adapter",
        "manifest.json",
        "training_summary.json",
        "training_proof.json",
        "warnings.jsonl",
        "report.html",
    }
    assert {path.name for path in (project.run / "logs").iterdir()} == {"orchestrator.log", "worker.log"}
    assert yaml.safe_load((project.run / "spec.yaml").read_text())["optim"]["weight_decay"] == 0.01

    first, *middle, last = project.trace()
    assert (first["event"], first["format_version"]) == ("run_start", 1)
    assert (last["event"], last["state"], last["steps"]) == ("run_finish", "succeeded", 5)
    assert began < last["first_token_time"] < middle[0]["time"]
    order = " ".join(f"{line['event']}{line['step']}" for line in middle)
    assert order == "eval0 step1 step2 eval2 step3 step4 eval4 step5 eval5"

    skipped = 0
    for step in project.trace("step"):
        lines = project.rollouts(f"step_{step['step']}")
        groups = [lines[i : i + 6] for i in range(0, 24, 6)]
        assert step["reward"] == pytest.approx(mean(line["reward"] for line in lines))
        assert step["tokens"] == sum(len(line["logprobs"]) for line in lines)
        trained = [line for group in groups if any(x["advantage"] for x in group) for line in group]
        assert step["trained_tokens"] == sum(len(line["token_ids"]) for line in trained)
        assert step["skipped_groups"] == 4 - len(trained) // 6
        assert step["generate_seconds"] + step["train_seconds"] < step["seconds"] + 0.05
        skipped += step["skipped_groups"]
        for group in groups:
            rewards = [line["reward"] for line in group]
            expected = [(reward - mean(rewards)) / (stdev(rewards) or 1) for reward in rewards]
            assert [line["advantage"] for line in group] == pytest.approx(expected)
        for line in lines:
            assert line["answer"] == str(line["row"])
            assert line["reward"] == line["rewards"]["regex"] == line["completion"][:1].isdigit()
            assert (line["finish_reason"] == "stop") == (line["token_ids"][-1] == 1)

    evals = project.trace("eval")
    for evaluation in evals:
        lines = project.rollouts(f"eval_{evaluation['step']}")
        assert evaluation["samples"] == len(lines) == 48
        assert {line["version"] for line in lines} == {evaluation["step"]}
        assert evaluation["rewards"]["lenient"] == pytest.approx(mean(x["rewards"]["lenient"] for x in lines))
    before, after = evals[0]["rewards"], evals[-1]["rewards"]
    assert result.stdout.splitlines() == [
        *(
            f"eval {name}: {before[name]:.3f} before, {after[name]:.3f} after step 5"
            for name in ("strict", "lenient")
        ),
        f"adapter: {project.run / 'adapter'}",
    ]

    with closing(sqlite3.connect(project.run / "state" / "journal.sqlite")) as journal:
        fates = journal.execute("SELECT state, reason, count(*) FROM groups GROUP BY 1, 2").fetchall()
    assert fates == [("dropped", "zero_advantage", skipped), ("trained", None, 20 - skipped)]


def test_an_epoch_visits_every_row_once(hone, project):
    del project.settings["max_steps"]
    project.save()
    train(hone, project, "epochs=1", "rollout.prompts_per_step=10", "rollout.group_size=2")
    assert len(project.trace("step")) == 3
    rows = [line["row"] for n in (1, 2, 3) for line in project.rollouts(f"step_{n}")[::2]]
    assert sorted(rows) == list(range(24))


def test_a_run_that_cannot_learn_says_so(hone, project):
    project.settings["rewards"] = [{"type": "regex", "pattern": "never sampled"}]
    project.settings["data"]["prompt_template"] = "{prompt} {answer}"
    project.save()
    result = train(hone, project, "max_steps=1")
    assert "warning: data.prompt_template puts each row's answer in its prompt" in result.stderr
    assert "warning: no step trained on any token" in result.stderr


def test_a_list_of_answers_is_saved_as_a_list(hone, project):
    project.data.write_text('{"prompt": "Count", "answer": ["1", 2]}\n')
    result = train(hone, project, "max_steps=1")
    assert project.rollouts("step_1")[0]["answer"] == ["1", 2]
    assert "warning" not in result.stderr


def test_steps_with_no_signal_go_on_with_a_warning(hone, project):
    project.settings["rewards"] = [{"type": "regex", "pattern": "never sampled"}]
    project.save()
    result = train(hone, project, "max_steps=12", "log.interval=5", "log.json=true")
    assert [(step["skipped_groups"], step["loss"]) for step in project.trace("step")] == [(4, 0)] * 12
    assert "the last 10 steps trained on nothing" in result.stderr
    shown = [line.split()[1] for line in result.stderr.splitlines() if line.startswith("step ")]
    assert shown == ["5/12", "10/12", "12/12"]
    for log in (project.run / "logs").iterdir():
        assert "info" in {json.loads(line)["level"] for line in log.read_text().splitlines()}


def test_a_terminal_gets_one_live_line(bin_dir, project):
    screen, terminal = pty.openpty()
    process = subprocess.Popen([bin_dir / "hone", "run", project.spec], stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert process.wait(60) == 0
    (live,) = [line for line in shown.decode().split("\n") if "tokens/s" in line]
    assert all(drawn.count("tokens/s") <= 1 for drawn in live.split("\r"))
    assert "step 3/3  reward " in live
    assert "left" in live
