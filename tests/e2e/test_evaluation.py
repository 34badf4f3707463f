"""Evaluation during a run, and `hone eval`."""

import itertools
import json
from statistics import mean

import pytest
from support.runs import read_lines

SAMPLED = {"data": {"path": "eval.jsonl"}, "interval": 3, "group_size": 6, "temperature": 1}


def succeed(hone, *args):
    result = hone(*args)
    assert result.returncode == 0, result.stderr
    return result


def evaluate(hone, project, *args):
    return json.loads(succeed(hone, "eval", project.spec, "--json", *args).stdout)


def measures(evaluation):
    return {key: evaluation[key] for key in ("reward", "pass_at", "mean_tokens", "truncated_fraction")}


def test_the_measures_are_those_of_the_samples(hone, project):
    project.settings["eval"] = {
        **SAMPLED,
        "max_tokens": 40,
        "rewards": [{"type": "regex", "pattern": "^[a-f]"}],
    }
    project.save()
    evaluation = evaluate(hone, project, "--samples", project.folder / "samples.jsonl")
    lines = read_lines(project.folder / "samples.jsonl")
    groups = [[line["reward"] for line in lines[i : i + 6]] for i in range(0, 36, 6)]
    assert 0 < evaluation["reward"] == pytest.approx(mean(line["reward"] for line in lines))
    assert evaluation["pass_at"] == pytest.approx(
        {
            str(k): mean(max(drawn) for group in groups for drawn in itertools.combinations(group, k))
            for k in (1, 2, 4, 6)
        }
    )
    assert evaluation["no_signal_fraction"] == pytest.approx(mean(len(set(group)) == 1 for group in groups))
    assert evaluation["mean_tokens"] == pytest.approx(mean(len(line["token_ids"]) for line in lines))
    assert evaluation["truncated_fraction"] == pytest.approx(
        mean(line["finish_reason"] == "length" for line in lines)
    )
    assert not project.run.exists()
    assert "pass@4" in succeed(hone, "eval", project.spec).stdout
    assert evaluate(hone, project, "eval.top_p=1e-6")["no_signal_fraction"] == 1


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_saved_steps_evaluate_as_they_did_in_the_run(hone, project, weights):
    if weights == "full":
        del project.settings["model"]["lora"]
    # Training takes the first reward up, and so the second down.
    rewards = [
        {"type": "regex", "pattern": "^[0-9]"},
        {"type": "regex", "pattern": "^[^0-9]", "name": "other", "weight": 0},
    ]
    project.settings.update(
        max_steps=12, ckpt={"keep_last": 1}, eval={**SAMPLED, "rewards": rewards, "metric": "other"}
    )
    project.save()
    succeed(hone, "run", project.spec)
    during = {line["step"]: line for line in project.trace("eval")}
    best = max((3, 6, 9, 12), key=lambda step: during[step]["rewards"]["other"])
    assert project.checkpoints() == [best, 12] != [12, 12]

    assert measures(evaluate(hone, project)) == measures(during[0])
    chosen = evaluate(hone, project, "--step", "best")
    assert (chosen["step"], measures(chosen)) == (best, measures(during[best]))
    if weights == "lora":
        assert measures(evaluate(hone, project, "--adapter", project.run / "adapter")) == measures(during[12])


@pytest.mark.parametrize("placement", ["colocated", "split"])
def test_sft_samples_its_held_out_prompts_when_it_has_rewards(hone, project, placement):
    project.supervised(max_steps=8, placement=placement, optim={"lr": 0.01})
    project.settings["eval"] = {"data": {"path": "eval.jsonl"}, "interval": 3}
    project.save()
    succeed(hone, "run", project.spec)
    plain = [line["loss"] for line in project.trace("eval")]

    project.settings["eval"].update(rewards=[{"type": "similarity"}], max_tokens=8)
    project.save()
    succeed(hone, "run", project.spec, "--restart")
    evaluations = project.trace("eval")
    assert [line["loss"] for line in evaluations] == pytest.approx(plain, rel=1e-3)
    assert evaluations[-1]["reward"] > evaluations[0]["reward"]
    line = project.rollouts("eval_8")[0]
    assert (line["prompt"], line["answer"], line["version"]) == ("<user>Say 24<eos><assistant>", "24 " * 4, 8)
    assert measures(evaluate(hone, project, "--step", "8")) == measures(evaluations[-1])


def test_an_evaluation_with_no_reward_at_all_fails(hone, project):
    (project.folder / "broken.py").write_text("def score(completions):\n    raise KeyError('gone')\n")
    rewards = [{"type": "python", "import_path": "broken.score"}]
    project.settings["eval"] = {"data": {"path": "eval.jsonl", "max_samples": 2}, "rewards": rewards}
    project.save()
    result = hone("eval", project.spec)
    assert result.returncode == 1
    assert "KeyError: 'gone'" in result.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["eval=null"], "no `eval` section"),
        (["--step", "3"], "there is no run"),
        (["--adapter", "nowhere"], "nowhere"),
        (["--samples", "nowhere/samples.jsonl"], "--samples"),
        (["eval.metric=pass@3"], "eval.metric"),
        (["eval.top_p=0"], "eval.top_p"),
    ],
)
def test_bad_input_is_refused(hone, project, args, message):
    project.settings["eval"] = SAMPLED
    project.save()
    result = hone("eval", project.spec, *args, cwd=project.folder)
    assert result.returncode == 2
    assert message in result.stderr
