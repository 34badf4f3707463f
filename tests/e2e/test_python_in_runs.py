"""Rewards in Python, through `hone run`."""

import pytest
from support.runs import is_alive, wait_until
from support.specs import assert_refused, printed_rows
from support.user_code import python_reward, write_module

SOURCE = """
    import os

    def picky(prompts, completions, completion_ids, answer, trainer_state, log_metric):
        assert answer[0] in prompts[0][0]["content"] and trainer_state.max_steps == 2
        log_metric("tokens", len(completion_ids[0]))
        texts = [completion[0]["content"] for completion in completions]
        if any(text[:1].isdigit() for text in texts):
            raise ValueError("a digit")
        return [len(set(text) & set("abcdefghij")) for text in texts]

    def compute_score(solution_str):
        return 1 / 0

    def pid(completions):
        return [os.getpid() + i for i in range(len(completions))]
"""


@pytest.fixture
def rewarded(project):
    def use(function):
        write_module(project.folder, SOURCE)
        project.settings.update(max_steps=2, rewards=[python_reward(function), {"type": "length"}])
        project.save()
        return project.spec

    return use


def test_a_failure_costs_its_samples_and_an_edit_is_noticed(hone, project, rewarded):
    spec = rewarded("picky")
    result = hone("run", spec)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("ValueError: a digit") == 1
    rollouts = project.rollouts("step_1")
    lost = [line["completion"][:1].isdigit() for line in rollouts]
    assert any(lost) and [line["reward"] is None for line in rollouts] == lost
    assert all(line["advantage"] == 0 for line in rollouts if line["reward"] is None)

    again = printed_rows(hone("reward", spec, project.run / "rollouts/step_1.jsonl"))
    assert [line["rewards"] for line in again] == [line["rewards"] for line in rollouts]

    write_module(project.folder, SOURCE.replace("abcdefghij", "abc"))
    assert_refused(hone("run", spec), "rewards[0].import_path")


def test_a_reward_that_always_fails_stops_the_run(hone, rewarded):
    result = hone("run", rewarded("compute_score"))
    assert result.returncode == 1, result.stderr
    assert "ZeroDivisionError" in result.stderr.split("fails every time")[1]


def test_a_killed_run_leaves_no_python(project, rewarded, start):
    run = start("hone", "run", rewarded("pid"), "max_steps=100000")
    project.wait_for_steps(1)
    run.services()
    [worker] = [child for child in run.seen if child.pid == project.rollouts("step_1")[0]["rewards"]["pid"]]
    run.process.kill()
    wait_until(lambda: not is_alive(worker), "the worker's end")
