"""The conventions of reward functions, through `hone reward`."""

import json
import sys
import venv

import pytest
from support.specs import assert_refused, printed_rows, write_jsonl, write_spec
from support.user_code import python_reward, write_module


@pytest.fixture
def reward(hone, tmp_path):
    def run(source, rewards, lines=({"completion": "x"},), python=sys.executable, input=None, **settings):
        write_module(tmp_path, source)
        spec = write_spec(tmp_path, rewards=rewards, **settings)
        file = write_jsonl(tmp_path / "lines.jsonl", lines)
        return hone("reward", spec, file, env={"HONE_PYTHON": str(python)}, input=input)

    return run


def test_all_of_trls_rewards_run_unchanged(reward):
    import trl.rewards

    factories = {
        "get_cosine_scaled_reward": {"max_len": 8},
        "get_repetition_penalty_reward": {"ngram_size": 2},
        "get_soft_overlong_punishment": {"max_completion_len": 6, "soft_punish_cache": 4},
    }
    names = [name for name in trl.rewards.__all__ if not name.endswith("_rewards")]
    texts = [r"<think>Hm.</think>\boxed{\frac{1}{2}}", r"\boxed{0.5}", r"<think></think>\boxed{3}"]
    ids, solution = [[1, 2, 1, 2, 1], [3], [4] * 7], r"$\frac{1}{2}$"
    rewards = [python_reward(f"trl.rewards.{name}", name=name, kwargs=factories.get(name)) for name in names]
    lines = [
        {"solution": solution, "completion": text, "token_ids": tokens}
        for text, tokens in zip(texts, ids, strict=True)
    ]
    printed = printed_rows(reward("", rewards, lines))

    assert len(names) >= 6
    completions = [[{"role": "assistant", "content": text}] for text in texts]
    for name in names:
        function = getattr(trl.rewards, name)
        function = function(**factories[name]) if name in factories else function
        expected = function(completions=completions, solution=[solution] * 3, completion_ids=ids)
        assert len(set(expected)) > 1
        assert [row["rewards"][name] for row in printed] == expected


CONVENTIONS = """
    import asyncio, json, signal, sys
    print("noise at import")

    def everything(**kwargs):
        kwargs.pop("log_metric")("seen", 2)
        kwargs.pop("log_extra")("place", range(len(kwargs["completions"])))
        kwargs["trainer_state"] = vars(kwargs["trainer_state"])
        print("ARGUMENTS", json.dumps(kwargs))
        return [1] * len(kwargs["completions"])

    def on_main_thread(completions):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        return asyncio.run(awaited(completions))

    async def awaited(completions, scale=1):
        await asyncio.sleep(0)
        return [scale * len(c[0]["content"]) for c in completions]

    class Above:
        def __init__(self, limit):
            self.limit = limit

        def __call__(self, completions, level):
            return [one > self.limit or None for one in level]

    def compute_score(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
        right = (data_source, solution_str, extra_info["split"]) == ("sums", ground_truth, "test")
        return {"score": right + bonus, "acc": right, "pred": solution_str}

    async def async_score(solution_str, ground_truth):
        return float(solution_str == ground_truth)
"""


def test_trls_convention(reward):
    rewards = [
        python_reward("everything"),
        python_reward("on_main_thread"),
        python_reward("awaited", kwargs={"scale": 10}, weight=0.5),
        python_reward("Above", kwargs={"limit": 1}),
    ]
    lines = [{"prompt": "Hi", "level": 1, "completion": text, "token_ids": [5]} for text in ("a", "bb")]
    result = reward(CONVENTIONS, rewards, [*lines, {**lines[0], "level": 2}], max_steps=9)
    rows = printed_rows(result)
    assert [row["reward"] for row in rows] == [7, 13, 8]
    assert rows[1]["rewards"] == {"everything": 1, "on_main_thread": 2, "awaited": 20, "Above": None}
    assert rows[1]["metrics"] == {"place": 1, "seen": 2}
    assert json.loads(result.stderr.split("ARGUMENTS")[1].splitlines()[0]) == {
        "level": [1, 1],
        "prompts": [[{"role": "user", "content": "Hi"}]] * 2,
        "completions": [[{"role": "assistant", "content": text}] for text in ("a", "bb")],
        "completion_ids": [[5], [5]],
        "trainer_state": {"global_step": 0, "max_steps": 9},
    }


def test_verls_convention(reward):
    row = {"data_source": "sums", "reward_model": {"ground_truth": "4"}, "extra_info": {"split": "test"}}
    rewards = [python_reward("compute_score", kwargs={"bonus": 2}), python_reward("async_score")]
    rows = printed_rows(reward(CONVENTIONS, rewards, [{**row, "completion": text} for text in "45"]))
    assert [list(row["rewards"].values()) for row in rows] == [[3, 1], [2, 0]]
    assert [row["metrics"] for row in rows] == [{"acc": 1}, {"acc": 0}]


def test_a_saved_episode_gets_its_environments_rewards_and_row(reward):
    source = """
        def shape(prompts, completions, completion_ids, level):
            return [int(f"{level[0]}{len(prompts[0])}{len(completions[0])}{len(completion_ids[0])}")]
    """
    environments = [{"name": "plain"}, {"name": "game", "rewards": [python_reward("shape")]}]
    roles = ["user", "assistant", "user", "assistant", "tool", "assistant"]
    rollout = {"row": 0, "environment": "game", "completion": "", "answer": "2", "finish_reason": "stop"}
    rollout |= {"messages": [{"role": role, "content": ""} for role in roles], "turns": 2}
    rollout |= {"token_ids": [1, 2, 3], "loss_mask": [1, 0, 1]}
    rows = [{"prompt": "?", "answer": "2", "level": 5}]
    result = reward(source, [{"type": "exact"}], [rollout], rows=rows, environments=environments)
    assert printed_rows(result)[0]["rewards"] == {"shape": 5332}


def test_a_debugger_reads_stdin(reward):
    source = """
        def paused(completions):
            values = [0]
            breakpoint()
            return values
    """
    result = reward(source, [python_reward("paused")], input="values[0] = 42\ncontinue\n")
    assert printed_rows(result)[0]["reward"] == 42


def test_failures_are_shown_and_fail_the_command_only_if_nothing_is_scored(reward):
    source = "def invert(completions): return [1 / int(c[0]['content']) for c in completions]"
    result = reward(source, [python_reward("invert")], [{"completion": text} for text in "2040"])
    assert [row["reward"] for row in printed_rows(result)] == [0.5, None, 0.25, None]
    assert result.stderr.count("ZeroDivisionError") == 1 and "2 of 4" in result.stderr
    assert reward(source, [python_reward("invert")], [{"completion": "0"}]).returncode == 1


@pytest.mark.parametrize(
    ("source", "settings", "phrases"),
    [
        ("def brevty(completions): ...", {}, ["mine.py has no 'brevity'", "did you mean 'brevty'"]),
        ("", {"import_path": "absent.f"}, ["no module 'absent'"]),
        ("import absent", {}, ['mine.py", line 1', "No module named 'absent'"]),
        ("import os; os._exit(3)", {}, ["exited with status 3"]),
        ("def brevity(text): ...", {}, ["brevity(text)", "`completions`"]),
        ("def brevity(completions): ...", {"kwargs": {"n": 1}}, ["unexpected keyword argument 'n'"]),
    ],
)
def test_code_that_cannot_be_used_is_bad_input(reward, source, settings, phrases):
    assert_refused(reward(source, [python_reward("brevity") | settings]), *phrases)


def test_a_python_that_is_missing_or_lacks_grpcio_is_named(reward, tmp_path):
    rewards = [python_reward("brevity")]
    assert_refused(reward("", rewards, python=tmp_path / "none"), "HONE_PYTHON")
    venv.create(tmp_path / "bare", symlinks=True)
    assert_refused(reward("", rewards, python=tmp_path / "bare/bin/python"), "pip install grpcio protobuf")
