"""The guessing game, the calculator and reverse text under configs/, on tiny models."""

import difflib
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support.runs import read_lines, write_lines
from support.serving import save_scripted_model

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


def make_data(script, folder):
    subprocess.run([sys.executable, CONFIGS / script, folder], check=True)


def run(hone, spec, folder, **overrides):
    """`__` in a name stands for a dot."""
    settings = [f"{key.replace('__', '.')}={value}" for key, value in overrides.items()]
    result = hone("run", CONFIGS / spec, f"output_dir={folder}", *settings)
    assert result.returncode == 0, result.stderr
    return read_lines(folder / "training_trace.jsonl")


def test_the_guessing_game(hone, tmp_path, tiny_model):
    trace = run(
        hone,
        "guess/guess.yaml",
        tmp_path / "out",
        model__name=tiny_model,
        max_steps=1,
        rollout__group_size=64,
    )
    games = read_lines(tmp_path / "out/rollouts/step_1.jsonl")
    assert {game["turns"] for game in games} >= {1, 2}
    assert {game["metrics"]["won"] for game in games} == {0, 1}
    assert all(-3 <= game["reward"] <= 0 for game in games)
    assert next(event for event in trace if event["event"] == "step")["grad_norm"] > 0


def test_halving_the_range_always_wins_the_game():
    game_class = runpy.run_path(str(CONFIGS / "guess/game.py"))["GuessingGame"]
    for seed in range(30):
        game = game_class()
        question = game.reset(seed)[-1]["content"]
        while question:
            low, high = (int(letter) for letter in question if letter.isdigit())
            answer = game.step(str((low + high) // 2))
            question = None if answer["done"] else answer["observation"]
        assert answer["metrics"]["won"] == 1


def test_the_calculator(hone, tmp_path):
    # The model calls the tool while `%` is commoner than `9` in what it has read.
    call = '\n{"name": "calculate", "arguments": {"expression": "33333333 * 3"}}\n'
    scripts = {"%": ["<tool_call>", call, "</tool_call>"], "9": [r"It is \boxed{99999999}."]}
    tokenizer = save_scripted_model(tmp_path / "model", scripts)
    make_data("calculator/make_sums.py", tmp_path)
    write_lines(tmp_path / "triple.jsonl", [{"question": "%%% Triple 33333333.", "answer": "99999999"}])
    trace = run(
        hone,
        "calculator/calculator.yaml",
        tmp_path / "out",
        model__name=tmp_path / "model",
        model__seq_len=2048,
        data__path=tmp_path / "triple.jsonl",
        eval__data__path=tmp_path / "held_out.jsonl",
        eval__data__max_samples=2,
        max_steps=1,
        rollout__prompts_per_step=1,
        rollout__group_size=2,
    )
    assert sum(event["event"] == "eval" for event in trace) == 2
    episode = read_lines(tmp_path / "out/rollouts/step_1.jsonl")[0]
    assert [message["role"] for message in episode["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert (episode["messages"][2]["content"], episode["reward"]) == ("99999999", 1)
    # The tokenizer cannot make the script's tokens, so they were never encoded again.
    text = tokenizer.decode(episode["token_ids"])
    assert tokenizer.encode(text) != episode["token_ids"]
    assert text.startswith(f"<tool_call>{call}</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\n9")


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("(12 + 7) * -3", "-57"),
        ("0.1 + 0.2", "0.3"),
        (42, "42"),
        ("1 / 0", "Error: division by zero"),
        ("9 ** 9 ** 9", "Error: only numbers"),
        ("open('x')", "Error: only numbers"),
        ("1e999", "Error"),
        ("1 +", "Error"),
        ("1+" * 200 + "1", "Error: the expression is over"),
    ],
)
def test_the_tool_only_does_arithmetic(expression, result):
    calculate = runpy.run_path(str(CONFIGS / "calculator/calculator.py"))["calculate"]
    assert calculate(expression) == result or (result[0] == "E" and calculate(expression).startswith(result))


def test_reverse_text(hone, tmp_path, tiny_model):
    make_data("reverse-text/make_phrases.py", tmp_path)
    shared = {
        "model__name": tiny_model,
        "eval__data__path": tmp_path / "held_out.jsonl",
        "eval__data__max_samples": 4,
    }
    trace = run(hone, "reverse-text/sft.yaml", tmp_path / "sft", data__path=tmp_path / "sft.jsonl", **shared)
    before, after = (event["loss"] for event in trace if event["event"] == "eval")
    assert after < before

    start = {"model__lora__adapter_path": tmp_path / "sft/adapter", "data__path": tmp_path / "rl.jsonl"}
    run(hone, "reverse-text/rl.yaml", tmp_path / "rl", max_steps=1, **start, **shared)
    lines = read_lines(tmp_path / "rl/rollouts/step_1.jsonl")
    assert any(line["advantage"] > 0 for line in lines)
    for line in lines:
        assert line["answer"][::-1] in line["prompt"]
        likeness = difflib.SequenceMatcher(None, line["completion"], line["answer"]).ratio()
        assert line["reward"] == pytest.approx(likeness)
