"""A trainer of several ranks loses one, in each way."""

from faults import recipes
from faults.deck import Fault
from faults.harness import run_clusters
from support.user_code import write_module

LOSS = """
    import os
    import pathlib
    import time

    def loss(trainer_logprobs, advantages, mark):
        hung = pathlib.Path(__file__).parent / mark
        if os.environ.get("RANK") == "1" and not hung.exists():
            hung.touch()
            time.sleep(300)
        return -sum(a * l for a, l in zip(advantages, trainer_logprobs)), [-a for a in advantages]
"""


def test_a_rank_that_is_killed_or_frozen_is_named_and_changes_no_byte(bin_dir, tiny_model, tmp_path):
    hands = [
        [Fault(action, target, moment) for action in ("kill", "freeze") for moment in ("any", "checkpoint")]
        for target in ("leader", "follower")
    ]
    outcome = run_clusters(bin_dir, tiny_model, tmp_path, [("ranks", hand) for hand in hands], seed=0)
    assert not outcome.problems, outcome.table()
    assert len(outcome.landed) == 8


def test_a_stuck_rank_is_named_and_not_the_one_that_waits(start_cluster, data_root):
    """Either its own deadline comes first, or that of the other's wait. The two run side by side."""
    write_module(data_root, LOSS)
    cases = []
    for stall, timeout, words in [(8, 600, "stuck in training"), (300, 8, "other ranks gave up waiting")]:
        cluster = start_cluster("rollout", flags=["--allow-code", "--stall-seconds", stall])
        ranks = cluster.add_ranks(2)
        settings = {
            "loss": {"type": "custom", "import_path": "mine.loss", "kwargs": {"mark": f"hung-{stall}"}},
            "python": {"path": ["."]},
            "parallel": {"timeout_seconds": timeout},
        }
        run = cluster.submit(recipes.spec_of("grpo-sync-grpc", max_steps=3, **settings))
        cases.append((cluster, run, words, *ranks))
    for cluster, run, words, first, stuck in cases:
        cluster.finish()
        assert run.state == "SUCCEEDED", run.describe()
        assert cluster.orchestrator.logged(f"'{stuck.name}' .rank 1 of 2. was lost: .*{words}")
        assert not cluster.loss_times(first)
