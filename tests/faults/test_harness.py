"""The short version of `python -m faults`, and whether its checks can fail."""

import pytest
from faults import recipes, sandbox
from faults.deck import SHARES
from faults.harness import run_harness
from faults.retrain import groups_of, has_signal


def test_one_fault_of_each_kind(bin_dir, tiny_model, tmp_path):
    reason = sandbox.why_unavailable()
    kinds = [fault for fault in SHARES if not (reason and fault.needs_namespaces)]
    outcome = run_harness(bin_dir, tiny_model, tmp_path, faults=len(kinds), seed=0, clusters=8)
    assert not outcome.problems, outcome.table()
    assert len(outcome.landed) == len(kinds), outcome.table()
    if reason:
        pytest.skip(f"the other faults passed, but {reason}")


def test_a_group_that_is_lost_or_trained_twice_changes_the_bytes(start_cluster, judge):
    cluster = start_cluster("worker")
    run = cluster.submit(recipes.spec_of("grpo-stale", max_steps=20))
    cluster.finish()
    judge.check(cluster.state, run.record())

    steps = [groups_of(run.rollouts(step), 4) for step in range(1, 21)]
    group = next(filter(has_signal, steps[9]))
    lost = [other for other in steps[9] if other is not group]
    for name, groups in (("lost", lost), ("twice", [*steps[9], group])):
        assert judge.retrain(run, run.spec, [*steps[:9], groups, *steps[10:]], name) != run.weights()
