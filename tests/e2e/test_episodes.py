"""Environments with several turns, through real services and Python workers."""

import itertools
from statistics import mean

import pytest
import torch
from support.runs import DEVICE, write_lines
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-4 if DEVICE == "cpu" else 0.1
GAMES = """
import os

class Digits:
    '''Pays for each of three replies that starts with a digit.'''

    def __init__(self, forgets=False, role="user"):
        self.forgets, self.role, self.turn = forgets, role, 0

    def reset(self, seed):
        return f"Game {seed % 100}"

    def step(self, reply, messages):
        self.turn += 1
        said = [{"role": self.role, "content": f"turn {self.turn}"}]
        return {
            "observation": messages[:1] + said if self.forgets else said,
            "reward": float(reply[:1].isdigit()),
            "done": self.turn == 3,
            "metrics": {"last_turn": self.turn},
            "replaces_history": self.forgets,
        }

class Fussy(Digits):
    def step(self, reply="", messages=()):
        if reply[:1].isupper():
            raise ValueError("no shouting")
        return super().step(reply, messages)

class Bonus(Digits):
    def get_reward(self):
        return 10 * self.turn

def inapplicable(completions):
    return [None] * len(completions)

class Counter:
    def add(self, n: int):
        return n

    def reset(self):
        return "Add"

class Wordy(Digits):
    def reset(self):
        return "x" * 500
"""


@pytest.fixture
def game(project):
    (project.folder / "games.py").write_text(GAMES)
    del project.settings["data"], project.settings["rewards"]
    project.settings["environments"] = [{"import_path": "games.Digits"}]
    project.settings["rollout"].update(prompts_per_step=3, group_size=8, max_tokens=3)
    project.save()
    return project


def train(hone, project, *overrides, **environment):
    project.settings["environments"][0].update(environment)
    project.save()
    result = hone("run", project.spec, *overrides)
    assert result.returncode == 0, result.stderr
    return result


def check_logprobs(model, branch):
    """Of the sampled tokens, against one pass over the whole sequence."""
    ids = torch.tensor(branch["prompt_token_ids"] + branch["token_ids"])
    with torch.no_grad():
        whole = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    expected = whole[-len(branch["token_ids"]) :] * torch.tensor(branch["loss_mask"])
    assert branch["logprobs"] == pytest.approx(expected.tolist(), abs=TOLERANCE)


def test_turns_extend_the_sampled_ids_and_only_those_are_trained(hone, game, tiny_model):
    assert train(hone, game, "max_steps=1", "advantage.filters=[]").stderr.startswith("training ")
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(tiny_model),
        AutoTokenizer.from_pretrained(tiny_model),
    )
    lines = game.rollouts("step_1")
    for line in lines:
        check_logprobs(model, line)
        assert [message["role"] for message in line["messages"]] == ["user", "assistant"] * 3 + ["user"]
        runs = itertools.groupby(zip(line["loss_mask"], line["token_ids"], strict=True), lambda pair: pair[0])
        given = [tokenizer.decode([id for _, id in run]) for sampled, run in runs if not sampled]
        assert [text.removeprefix("<eos>") for text in given] == [
            f"<user>turn {turn}<eos><assistant>" for turn in (1, 2)
        ]
        replies = [message["content"] for message in line["messages"][1::2]]
        assert line["reward"] == sum(reply[:1].isdigit() for reply in replies)
    assert len({line["prompt"] for line in lines[:8]}) == 1
    (step,) = game.trace("step")
    assert step["trained_tokens"] == step["tokens"] == sum(sum(line["loss_mask"]) for line in lines)
    assert (step["turns"], step["metrics"]["last_turn"]) == (3, 3)
    assert step["mismatch_kl"] < TOLERANCE / 100


def test_a_rewritten_history_branches_and_each_token_is_trained_once(hone, game, tiny_model):
    train(
        hone,
        game,
        "max_steps=1",
        "advantage.filters=[]",
        "max_micro_batch_tokens=40",
        kwargs={"forgets": True},
    )
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    branches = [branch for line in game.rollouts("step_1") for branch in [*line["earlier_branches"], line]]
    assert len(branches) == 3 * 24
    for branch in branches:
        check_logprobs(model, branch)
    (step,) = game.trace("step")
    assert step["trained_tokens"] == sum(sum(branch["loss_mask"]) for branch in branches)
    assert step["mismatch_kl"] < TOLERANCE / 100


@pytest.mark.parametrize("overrides", [[], ["placement=split", "rollout.max_staleness=1"]])
def test_a_game_is_learned_and_evaluated(hone, game, overrides):
    game.settings["eval"] = {"data": {"max_samples": 5}, "temperature": 1, "group_size": 8}
    train(hone, game, "max_steps=30", *overrides)
    before, after = game.trace("eval")
    assert before["samples"] == 40
    assert after["reward"] > before["reward"] + 0.6


@pytest.mark.parametrize(
    ("override", "turns", "forgets"),
    [
        ("environments[0].max_turns=2", 2, False),
        ("model.seq_len=18", 1, False),
        ("model.seq_len=16", 1, True),
    ],
)
def test_an_episode_that_runs_out_of_room_is_truncated_and_paid(hone, game, override, turns, forgets):
    train(hone, game, "max_steps=1", override, import_path="games.Bonus", kwargs={"forgets": forgets})
    endings = {
        (line["turns"], line["finish_reason"], line["reward"] // 10) for line in game.rollouts("step_1")
    }
    assert endings == {(turns, "length", turns)}


def test_an_environments_own_reward_stands_when_no_other_applies(hone, game):
    rewards = [{"type": "python", "import_path": "games.inapplicable"}]
    result = train(hone, game, "max_steps=1", import_path="games.Bonus", rewards=rewards)
    assert {line["reward"] // 10 for line in game.rollouts("step_1")} == {3}
    assert result.stderr.count("own reward stands alone") == 1


def test_an_episode_that_fails_costs_only_itself(hone, game):
    result = train(hone, game, import_path="games.Fussy")
    assert result.stderr.count("ValueError: no shouting") == 1
    lines = game.rollouts("step_1")
    failed = [line for line in lines if line.get("failed")]
    assert 0 < len(failed) == game.trace("step")[0]["unscored_samples"] < len(lines)
    assert {(line["reward"], line["advantage"]) for line in failed} == {(None, 0)}


def test_prompts_that_never_fit_stop_the_run(hone, game):
    result = hone("run", game.spec, "max_steps=100", "environments[0].import_path=games.Wordy")
    assert result.returncode == 1
    assert "episodes in a row" in result.stderr and "model.seq_len" in result.stderr


def test_a_classs_tools_need_a_template_that_writes_calls(hone, game):
    result = hone("run", game.spec, "environments[0].import_path=games.Counter")
    assert result.returncode == 2
    assert "tool calls" in result.stderr


def test_a_lost_servers_episodes_start_again_elsewhere(game, start):
    run = start("hone", "run", game.spec, "max_steps=25", "placement=split", "rollout.replicas=2")
    game.wait_for_steps(2)
    run.services()["rollout-1"].kill()
    assert run.wait(120) == 0, run.stderr()
    assert {(step["turns"], step["unscored_samples"]) for step in game.trace("step")} == {(3, 0)}


def test_environments_mix_by_ratio_and_resume_in_place(hone, game):
    write_lines(game.folder / "words.jsonl", [{"prompt": f"Word {i}"} for i in range(7)])
    words = {"path": "words.jsonl"}
    game.settings["environments"] = [
        {"name": "game", "import_path": "games.Digits", "ratio": 1},
        {"name": "words", "data": words, "eval_data": words, "ratio": 3, "rewards": [{"type": "random"}]},
    ]
    game.settings["eval"] = {"data": {"max_samples": 2}}
    game.settings["rollout"]["prompts_per_step"] = 4
    train(hone, game, "max_steps=2")
    train(hone, game, "max_steps=4")
    resumed = [game.rollouts(f"step_{n}") for n in range(1, 5)]
    for lines, step in zip(resumed, game.trace("step"), strict=True):
        rewards = {
            name: [line["reward"] for line in lines if line["environment"] == name]
            for name in ("game", "words")
        }
        assert (len(rewards["game"]), len(rewards["words"])) == (8, 24)
        assert step["environments"] == pytest.approx({name: mean(values) for name, values in rewards.items()})
    by_name = game.trace("eval")[-1]["environments"]
    assert (by_name["game"]["samples"], by_name["words"]["samples"]) == (2, 7)

    if DEVICE == "cpu":
        train(hone, game, "max_steps=4", "--restart")
        assert [game.rollouts(f"step_{n}") for n in range(1, 5)] == resumed


@pytest.mark.parametrize(
    ("environments", "message"),
    [
        ([{"import_path": "games.Digits"}] * 2, "environments[0].name is required"),
        (
            [{"import_path": "games.Digits", "name": name} for name in "ab"],
            "environments[0].ratio is required",
        ),
        ([{"import_path": "games.Digits", "address": "127.0.0.1:1"}], "keep one"),
        ([{"tools": ["games.Digits"]}], "data.path is required"),
        ([{"data": {"path": "train.jsonl"}}], "rewards needs at least one"),
        (
            [{"data": {"path": "train.jsonl"}, "rewards": [{"type": "exact"}], "max_turns": 2}],
            "max_turns does nothing",
        ),
        ([{"import_path": "games.Digits", "eval_data": {"path": "eval.jsonl"}}], "needs an `eval` section"),
        ([{"import_path": "games.Missing"}], "Missing"),
    ],
)
def test_an_environment_that_cannot_run_is_refused(hone, game, environments, message):
    game.settings["environments"] = environments
    game.save()
    result = hone("run", game.spec)
    assert (result.returncode, game.run.exists()) == (2, False)
    assert message in result.stderr
