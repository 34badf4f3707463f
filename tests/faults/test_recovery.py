"""Faults that need an exact order of events, or after which a run must not simply succeed."""

import json
import time

import pytest
from faults import recipes


def long_run(recipe, **changes):
    """It ends only when cancelled, and any number of its steps are those of a shorter run."""
    return recipes.spec_of(recipe, max_steps=1_000_000, scheduler={}, eval=None, ckpt={}, **changes)


def assert_cancels_as_if_left_alone(cluster, judge, run):
    run.cancel()
    cluster.finish()
    assert run.state == "CANCELLED", run.describe()
    assert [line["step"] for line in run.trace("step")] == list(range(1, run.step + 1))
    assert run.checkpoints()[-1].name == f"step_{run.step}"
    assert run.weights() == judge.left_alone(json.dumps({**run.spec, "max_steps": run.step})).weights()


@pytest.mark.parametrize("role", ["trainer", "orchestrator"])
def test_sigterm_leaves_nothing_to_replay(start_cluster, judge, role):
    cluster = start_cluster("worker")
    run = cluster.submit(long_run("grpo-sync-grpc"))
    cluster.wait_for_steps(5)
    victim = cluster.workers[0] if role == "trainer" else cluster.orchestrator
    victim.process.terminate()
    assert victim.process.wait(60) == 0
    assert run.checkpoints()[-1].name == f"step_{len(run.trace('step'))}"
    cluster.replace(victim)
    cluster.wait_for_steps(5)
    assert_cancels_as_if_left_alone(cluster, judge, run)
    assert not cluster.orchestrator.logged("replaying")


@pytest.mark.parametrize("orchestrator_dies", [False, True])
def test_a_cancel_that_a_crash_races_still_exports_every_step(start_cluster, judge, orchestrator_dies):
    cluster = start_cluster("worker")
    run = cluster.submit(long_run("grpo-sync"))
    cluster.wait_for_steps(10)
    [worker] = cluster.workers
    worker.stop()
    run.cancel()
    for victim in [cluster.orchestrator, worker] if orchestrator_dies else [worker]:
        victim.kill()
        cluster.replace(victim)
    cluster.finish()
    assert cluster.orchestrator.logged("replaying")
    assert_cancels_as_if_left_alone(cluster, judge, run)


def test_a_second_orchestrator_is_refused_even_while_the_first_is_frozen(start_cluster, judge):
    cluster = start_cluster("trainer")
    run = cluster.submit(long_run("sft-lora"))
    cluster.wait_for_steps(5)
    cluster.orchestrator.stop()
    second = cluster.start_orchestrator("--listen", "127.0.0.1:0")
    assert second.process.wait(60) == 2
    assert "in use" in second.log.read_text()
    cluster.orchestrator.resume()
    cluster.wait_for_steps(5)
    assert_cancels_as_if_left_alone(cluster, judge, run)


def test_a_rollout_server_that_joins_catches_up(start_cluster, judge):
    cluster = start_cluster("trainer", "rollout")
    run = cluster.submit(long_run("grpo-sync", placement="split"))
    cluster.wait_for_steps(10)
    first = cluster.workers[1]
    newcomer = cluster.add_worker("rollout")
    cluster.wait(lambda: newcomer.name in run.run.workers, "the newcomer")
    cluster.wait_for_steps(10)
    first.kill()
    cluster.wait_for_steps(10)
    assert_cancels_as_if_left_alone(cluster, judge, run)
    assert run.run.recoveries == 0


def test_a_newcomer_whose_snapshot_is_gone_gets_another(start_cluster, judge):
    cluster = start_cluster("trainer", "rollout")
    run = cluster.submit(long_run("grpo-sync", placement="split"))
    cluster.wait_for_steps(10)
    first = cluster.workers[1]
    first.kill()
    cluster.wait(lambda: cluster.loss_times(first), "the loss")
    time.sleep(0.5)  # the trainer may still publish the step that it had
    for snapshot in run.folder.glob("broadcasts/*.safetensors"):
        snapshot.unlink()
    cluster.replace(first)
    cluster.wait_for_steps(5)
    assert_cancels_as_if_left_alone(cluster, judge, run)
