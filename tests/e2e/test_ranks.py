"""Trainers of several ranks, started by `hone run`, by torchrun and by hand."""

import re
import shutil
import subprocess
import sys

import pytest
from faults import sandbox
from faults.cluster import local_environment
from support.fake_orchestrator import Worker
from support.ranks import rank_environments
from support.runs import DEVICE, wait_until
from support.service import Service, sft_spec
from support.specs import assert_refused

WEIGHTS = "adapter/adapter_model.safetensors"


def test_hone_run_restarts_its_ranks_as_one(launch, project):
    run, services = launch("parallel.trainers=3", "ckpt.interval=4")
    assert set(services) == {"orchestrator", "rollout", "trainer-0", "trainer-1", "trainer-2"}
    services["trainer-2"].kill()
    services["trainer-0"].kill()
    wait_until(lambda: "(restart 1 of 10)" in run.stderr(), "the restart")
    project.wait_for_steps(3)
    assert run.services()["trainer-1"] == services["trainer-1"]
    run.press_ctrl_c()
    assert run.wait() == 0, run.stderr()
    assert run.stderr().count("(restart ") == 1
    assert not run.leftovers()
    steps = project.trace("step")
    assert [step["step"] for step in steps] == list(range(1, len(steps) + 1))
    assert all(step["rank_sent_bytes"] > 0 for step in steps)
    assert project.trace("run_finish")[-1]["device"].endswith("3 ranks")
    assert "rank 2 of 3" in (project.run / "logs" / "trainer-2.log").read_text()


def test_hone_run_refuses_a_layout_and_ignores_the_ranks_of_its_own_job(hone, project):
    project.supervised()
    assert_refused(hone("run", project.spec, "parallel.cp=2"), "parallel.cp (2)", "parallel.trainers (1)")
    assert not project.run.exists()
    done = hone("run", project.spec, env=rank_environments(4)[3])
    assert done.returncode == 0, done.stderr
    assert "rank_sent_bytes" not in project.trace("step")[-1]


def test_a_rank_that_cannot_be_one_says_why(start):
    flags = ["--orchestrator", "127.0.0.1:0"]
    partial = start("hone-trainer", *flags, env={"RANK": "1", "WORLD_SIZE": "2"})
    colocated = start("hone-worker", *flags, env=rank_environments(2)[0])
    assert (partial.wait(), colocated.wait()) == (2, 2)
    assert "MASTER_ADDR is not set" in partial.stderr()
    assert "start hone-trainer" in colocated.stderr()


@pytest.mark.skipif(DEVICE != "cpu", reason="torchrun gives each rank a GPU of its own")
def test_torchrun_trains_what_hone_run_does(hone, project, bin_dir):
    if reason := sandbox.why_unavailable():
        pytest.skip(f"torchrun listens on every interface, so it needs a network of its own; {reason}")
    project.supervised(max_micro_batch_tokens=64)
    done = hone("run", project.spec, "parallel.trainers=2", env={"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    expected = (project.run / WEIGHTS).read_bytes()
    shutil.rmtree(project.run)

    script = """
        ip link set lo up
        "$0/hone-orchestrator" --spec "$1" --listen 127.0.0.1:7000 &
        "$2" -m torch.distributed.run --nproc-per-node 2 --no-python "$0/hone-trainer" \
            --orchestrator 127.0.0.1:7000 --listen 127.0.0.1:8000 --metrics-listen 127.0.0.1:9000
        wait $!
    """
    alone = [*sandbox.UNSHARE, "--pid", "--fork", "--mount-proc", "--kill-child"]
    command = [*alone, "sh", "-ec", script, bin_dir, project.spec, sys.executable]
    job = subprocess.run(command, capture_output=True, text=True, timeout=120, env=local_environment())
    assert job.returncode == 0, job.stderr
    assert (project.run / WEIGHTS).read_bytes() == expected
    assert set(re.findall(r"metrics on \S+:(900\d)/", job.stderr)) == {"9000", "9001"}


def test_a_service_waits_for_ranks_and_outlives_them(bin_dir, tiny_model, tmp_path):
    with Service(bin_dir, tmp_path, tiny_model, "--max-concurrent-runs", 3) as service:

        def rank(number, count=2, *flags):
            return service.worker(*flags, program="hone-trainer", env=rank_environments(count)[number])

        def waits_for(run, words):
            wait_until(lambda: words in service.client.get(run.id).waiting_for, words)

        misfit = service.client.submit(sft_spec(parallel={"cp": 3}))
        larger = service.client.submit(sft_spec(parallel={"trainers": 4}))
        run = service.client.submit(sft_spec(max_steps=1_000_000))
        first = rank(0)
        waits_for(run, "rank 1 of 2")
        twin, stranger = rank(0, 2, "--reconnect-seconds=1"), rank(2, 3, "--reconnect-seconds=1")
        assert (twin.wait(), stranger.wait()) == (1, 1)
        assert "is already RANK 0" in twin.stderr()
        assert "WORLD_SIZE is 3" in stranger.stderr()

        follower = rank(1)
        waits_for(misfit, "parallel.cp (3) must divide the number of ranks (2)")
        waits_for(larger, "a trainer of 4 ranks")
        wait_until(lambda: service.client.get(run.id).step > 1, "two steps")
        metrics = Worker.metrics(follower)
        assert (metrics["hone_trainer_rank"], metrics["hone_trainer_ranks"]) == (1, 2)
        assert metrics["hone_trainer_rank_sent_bytes_total"] > 0
        assert metrics[f"hone_trainer_run_optimizer_bytes{{{run.id}}}"] > 0

        follower.process.terminate()
        assert follower.wait() == 0
        waits_for(run, "rank 1 of 2")
        drained = len(service.trace(run, "step"))
        assert (service.run_folder(run) / "checkpoints" / f"step_{drained}").exists()
        rank(1)
        wait_until(lambda: service.client.get(run.id).step > drained, "the run to go on")
        assert first.process.poll() is None
        assert "replaying" not in service.orchestrator.stderr()
