"""SFT's batches, fake data, and the adapter variants in RL."""

import json

import pytest
from support.runs import DEVICE, read_lines, write_lines
from support.specs import assert_refused


def run(hone, project, *arguments):
    result = hone("run", project.spec, *arguments)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("transport", ["filesystem", "grpc"])
def test_three_epochs_each_visit_every_row_in_a_new_order(hone, project, transport):
    project.supervised(max_steps=None, batch_size=5, rollout_transport={"type": transport})
    result = run(hone, project)
    tokens = [step["tokens"] for step in project.trace("step")]
    epochs = [tokens[:5], tokens[5:10], tokens[10:]]
    rows = [json.loads(line) for line in hone("data", project.spec, "--json").stdout.splitlines()]
    assert {sum(epoch) for epoch in epochs} == {sum(len(row["token_ids"]) for row in rows)}
    assert epochs[0] != epochs[1] != epochs[2]
    assert "step 15/15  loss" in result.stderr
    assert sorted(path.name for path in (project.run / "logs").iterdir()) == [
        "orchestrator.log",
        "trainer.log",
    ]

    run(hone, project, "--restart", "data.seed=1")
    assert [step["tokens"] for step in project.trace("step")] != tokens


def test_rows_with_nothing_to_train_are_dropped_and_counted(hone, project):
    project.supervised(max_steps=None, epochs=1, scheduler={"type": "linear"})
    good = read_lines(project.data)
    long_prompt = {
        "messages": [{"role": "user", "content": "x" * 200}, {"role": "assistant", "content": "y"}]
    }
    long_reply = {"messages": [{"role": "user", "content": "x"}, {"role": "assistant", "content": "y" * 200}]}
    write_lines(project.data, [long_prompt] * 8)
    assert_refused(hone("run", project.spec), "model.seq_len")

    write_lines(project.data, [long_prompt] * 8 + good[:7] + [long_reply])
    result = run(hone, project)
    steps = project.trace("step")
    assert [step["lr"] for step in steps] == [0.002, 0.001]
    assert all(step["loss"] > 0 for step in steps)
    assert [sum(step[key] for step in steps) for key in ("skipped_rows", "truncated_rows")] == [8, 1]
    assert "nothing to train within it: 8" in result.stderr


@pytest.mark.parametrize("algorithm", ["sft", "grpo"])
def test_fake_data(hone, project, algorithm):
    if algorithm == "sft":
        project.supervised()
    project.data.unlink()
    assert "random tokens" in run(hone, project, "data.fake.batch_size=3").stderr
    assert {(step["tokens"], step["trained_tokens"]) for step in project.trace("step")} == {(192, 189)}
    run(hone, project, "--restart", "data.fake.generate_samples=true")
    assert all(step["tokens"] == 128 > step["trained_tokens"] + 8 for step in project.trace("step"))
    assert all(step["grad_norm"] > 0 for step in project.trace("step"))


def test_benchmarking_a_spec(hone, project):
    project.supervised(eval={"data": {"path": "eval.jsonl"}})
    result = hone("bench", project.spec, "model.seq_len=100", "--json")
    assert result.returncode == 0, result.stderr
    figures = json.loads(result.stdout)
    assert figures["step_s_min"] <= figures["step_s"] <= figures["step_s_max"]
    assert figures["tokens_per_s"] == pytest.approx(200 / figures["step_s"])
    assert figures["peak_gib"] > 0
    assert not project.run.exists()
    assert "MFU" in hone("bench", project.spec).stdout


@pytest.mark.parametrize("placement", ["colocated", "split"])
def test_the_rollout_service_serves_every_variant(hone, project, placement):
    project.settings["model"]["lora"] = {
        "rank": 8,
        "init": "random",
        "use_dora": True,
        "use_rslora": True,
        "target_modules": ["q_proj", "down_proj"],
        "modules_to_save": ["embed_tokens", "lm_head", "norm", "v_proj"],
    }
    project.settings["rewards"] = [{"type": "random"}]
    project.save()
    run(hone, project, f"placement={placement}")
    steps = project.trace("step")
    assert all(step["grad_norm"] > 0 for step in steps)
    assert max(step["mismatch_kl"] for step in steps) < (1e-9 if DEVICE == "cpu" else 1e-2)
