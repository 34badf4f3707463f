"""What `advantage` and `rollout` do to a step's batch, and the warnings about runs that cannot learn."""

import sqlite3
from contextlib import closing

import pytest
from support.runs import DEVICE


def train(hone, project, *overrides):
    result = hone("run", project.spec, *overrides)
    assert result.returncode == 0, result.stderr
    return result


def test_refill_replaces_groups_with_no_signal_and_resumes_in_place(hone, project):
    settings = ["advantage.refill=true", "rollout.group_size=4"]
    train(hone, project, "max_steps=2", *settings)
    train(hone, project, "max_steps=4", *settings)
    with closing(sqlite3.connect(project.run / "state" / "journal.sqlite")) as journal:
        trained = journal.execute("SELECT count(*) FROM groups WHERE state = 'trained' GROUP BY step")
        assert trained.fetchall() == [(4,)] * 4
    resumed = [project.rollouts(f"step_{n}") for n in range(1, 5)]
    for lines, step in zip(resumed, project.trace("step"), strict=True):
        assert len(lines) == 4 * (4 + step["skipped_groups"]) > 16

    if DEVICE == "cpu":
        train(hone, project, "max_steps=4", "--restart", *settings)
        assert [project.rollouts(f"step_{n}") for n in range(1, 5)] == resumed


def test_refill_gives_up_and_ends_with_the_data(hone, project):
    overrides = [
        "rewards=[{type: regex, pattern: never}]",
        "rollout.group_size=2",
        "max_steps=null",
        "epochs=2",
    ]
    train(hone, project, "advantage.refill=true", *overrides)
    assert [step["skipped_groups"] for step in project.trace("step")] == [40, 8]


def test_a_batchs_steps_are_sampled_by_one_version(hone, project):
    train(hone, project, "max_steps=5", "rollout.steps_per_batch=3")
    versions = [{line["version"] for line in project.rollouts(f"step_{n}")} for n in range(1, 6)]
    assert versions == [{0}, {0}, {0}, {3}, {3}]
    assert [step["staleness"] for step in project.trace("step")] == [0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("overrides", "warning"),
    [
        (
            ["rewards=[{type: regex, pattern: never}]", "advantage.filters=[]"],
            "all completions got the same reward",
        ),
        ([], "most completions are cut short"),
        (
            ["rollout.max_staleness=4", "optim.lr=0.03", "rewards=[{type: random}]"],
            "mismatch between sampler and trainer has grown",
        ),
        (
            [
                "model.lora=null",
                "optim.lr=0.05",
                "rollout.max_tokens=1",
                "rollout.temperature=0.2",
                "advantage.filters=[]",
                "max_steps=40",
                "rewards=[{type: regex, pattern: '^[0-9]'}, {type: regex, pattern: '^7'}]",
            ],
            "entropy has collapsed",
        ),
    ],
)
def test_a_run_that_cannot_learn_says_so_once(hone, project, overrides, warning):
    assert train(hone, project, "max_steps=14", *overrides).stderr.count(warning) == 1
