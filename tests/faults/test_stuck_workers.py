"""Trainers that hang, load slowly or crash, because the run's own loss makes them."""

import pytest
from faults import recipes
from support.user_code import write_module

SOURCE = """
    import pathlib
    import time

    import psutil

    HERE = pathlib.Path(__file__).parent
    if (HERE / "slow").exists() and "hone-worker" in [p.name() for p in psutil.Process().parents()]:
        time.sleep(10)  # longer than a lease

    def loss(trainer_logprobs, advantages):
        if (HERE / "hang").exists():
            (HERE / "hanging").touch()
            time.sleep(300)
        return -sum(a * l for a, l in zip(advantages, trainer_logprobs)), [-a for a in advantages]
"""


@pytest.fixture
def spec(data_root):
    write_module(data_root, SOURCE)
    loss = {"type": "custom", "import_path": "mine.loss"}
    return recipes.spec_of("grpo-sync", name="custom", loss=loss, python={"path": ["."]}, max_steps=40)


def test_a_worker_that_is_alive_but_stuck_loses_its_lease(start_cluster, judge, data_root, spec):
    cluster = start_cluster("worker", flags=["--allow-code", "--stall-seconds", 5])
    [worker] = cluster.workers
    run = cluster.submit(spec)
    cluster.wait_for_steps(3)
    (data_root / "hang").touch()
    cluster.wait((data_root / "hanging").exists, "the loss to hang")
    (data_root / "hang").unlink()
    cluster.finish()
    assert cluster.orchestrator.logged(f"the trainer '{worker.name}' was lost: .*progress")
    assert run.run.recoveries == 1
    judge.check(cluster.state, run.record())


def test_a_slow_load_keeps_its_lease(start_cluster, data_root, spec):
    (data_root / "slow").touch()
    cluster = start_cluster("worker", flags=["--allow-code", "--stall-seconds", 7])
    run = cluster.submit({**spec, "max_steps": 2})
    cluster.finish()
    assert run.state == "SUCCEEDED", run.describe()
    assert run.trace("step")[0]["time"] - cluster.lease_times(cluster.workers[0])[0] > 10
    assert not cluster.loss_times(cluster.workers[0])


def test_a_batch_that_crashes_every_trainer_fails_its_run_alone(start_cluster, judge, data_root, spec):
    (data_root / "hang").touch()
    hanging = data_root / "hanging"
    cluster = start_cluster(flags=["--allow-code", "--max-concurrent-runs", 2])
    poisoned = cluster.submit(spec)
    neighbour = cluster.submit(recipes.spec_of("grpo-sync-grpc"))
    worker = cluster.add_worker("worker")
    crashes = 0
    while cluster.wait(lambda: hanging.exists() or poisoned.ended, "the batch") and not poisoned.ended:
        worker.kill()
        hanging.unlink()
        crashes += 1
        assert crashes < 10, poisoned.describe()
        worker = cluster.replace(worker)
    cluster.finish()
    assert (poisoned.state, poisoned.step) == ("FAILED", 0)
    assert crashes >= 5
    assert "step 1" in poisoned.run.error.message
    assert neighbour.run.recoveries > 0
    judge.check(cluster.state, neighbour.record())
