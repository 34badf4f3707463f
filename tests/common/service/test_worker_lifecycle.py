"""A worker finds its orchestrator again, says how it gets on, and stops when it is told to."""

import os
import shutil
import signal
import subprocess
import sys
import time

import grpc
import psutil
import pytest
from support.fake_orchestrator import group_batch, orchestrator, run_spec, start_worker  # noqa: F401
from support.runs import is_alive, wait_until

# ruff: noqa: F811


def test_it_comes_back_as_it_was_after_each_kind_of_loss(orchestrator, start_worker, bin_dir, tmp_path):
    program = shutil.copy(bin_dir / "hone-trainer", tmp_path)
    worker = start_worker(program=program)
    first = lease = orchestrator.next_lease()
    os.unlink(program)

    def crash():
        orchestrator.stop()
        worker.wait_for_log("starting again")
        orchestrator.start()

    losses = [crash, lambda: setattr(lease, "revoked", True), lambda: lease.end(grpc.StatusCode.ABORTED)]
    for restarts, lose in enumerate(losses, 1):
        lose()
        lease = orchestrator.next_lease()
        assert lease.request == first.request
        assert worker.metrics()["hone_worker_restarts_total"] == restarts
    assert worker.stderr().count(f"lost the orchestrator at {orchestrator.address}") == 3
    assert psutil.Process(worker.process.pid).name() == "hone-trainer"
    lease.end()
    assert worker.wait() == 0


def test_a_stuck_thread_a_file_and_a_python_process_do_not_outlive_the_lease(
    orchestrator, start_worker, tiny_model, tmp_path
):
    worker = start_worker(wrapper=["sh", "-c", 'exec "$@" 9</dev/zero', "sh"])
    lease, process = orchestrator.next_lease(), psutil.Process(worker.process.pid)
    (tmp_path / "losses.py").write_text("def flat(trainer_logprobs): return 0, trainer_logprobs\n")
    custom = {"type": "LOSS_TYPE_CUSTOM", "import_path": "losses.flat"}
    spec = run_spec(tiny_model, tmp_path, loss=custom, python={"path": [str(tmp_path)]})
    lease.ask(load_run={"spec": spec})
    (python,) = process.children()
    assert "HONE_RESTARTED" not in python.environ()
    os.mkfifo(pipe := tmp_path / "batch")
    lease.send(train_batch={"delivery": {"path": str(pipe)}})
    with pipe.open("w"):
        wait_until(lambda: lease.stalled_in("TRAINING", seconds=0.5), "the stall to be reported")
        lease.revoked = True
        lease = orchestrator.next_lease()
    wait_until(lambda: not is_alive(python), "Python to end")
    assert process.children() == []
    folder = f"/proc/{process.pid}/fd"
    files = [os.path.realpath(f"{folder}/{number}") for number in os.listdir(folder)]
    assert "/dev/zero" in files
    assert not [file for file in files if file == str(pipe) or "hone-python" in file]
    wait_until(lambda: lease.stalled_in("IDLE"), "a heartbeat")


def test_it_still_dies_with_its_parent_after_a_restart(orchestrator, start_worker):
    child = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
    parent = start_worker(wrapper=["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", child])
    orchestrator.next_lease().revoked = True
    orchestrator.next_lease()
    (worker,) = parent.seen = psutil.Process(parent.process.pid).children()
    parent.process.kill()
    wait_until(lambda: not is_alive(worker), "the worker to die", seconds=10)


@pytest.mark.parametrize(
    ("seconds", "last_line"), [(0, "lost the orchestrator"), (0.5, "cannot register with the orchestrator")]
)
def test_it_gives_up_and_names_the_orchestrator(orchestrator, start_worker, seconds, last_line):
    worker = start_worker("--reconnect-seconds", seconds)
    orchestrator.next_lease()
    orchestrator.stop()
    assert worker.wait(seconds=20) == 1
    assert f"{last_line} at {orchestrator.address}" in worker.stderr().splitlines()[-1]


def test_a_negative_wait_is_refused(start_worker):
    worker = start_worker("--reconnect-seconds=-1")
    assert worker.wait() == 2
    assert "--reconnect-seconds" in worker.stderr()


def test_an_orchestrator_that_never_answers_is_left_and_called_again(orchestrator, start_worker):
    orchestrator.lease_seconds = 1
    worker = start_worker()
    orchestrator.next_lease()
    orchestrator.awake.clear()
    wait_until(lambda: orchestrator.unanswered_registrations, "a registration")
    orchestrator.awake.set()
    orchestrator.next_lease()
    assert "answered no heartbeat for 1 s" in worker.stderr()


def test_a_message_that_is_never_read_ends_the_link(orchestrator, start_worker):
    orchestrator.lease_seconds, orchestrator.reads_events = 0.5, False
    worker = start_worker("--reconnect-seconds", 0)
    lease = orchestrator.next_lease()
    for _ in range(20):  # each failure repeats the run's name
        lease.send(run="x" * 100_000, load_run={"spec": {"model": {"name": "/absent"}}})
    assert worker.wait(seconds=30) == 1
    assert "it read no message for 4 s" in worker.stderr().splitlines()[-1]


def test_both_services_of_a_process_name_one_host_and_come_back_together(orchestrator, start_worker):
    start_worker(program="hone-worker")
    first = [orchestrator.next_lease(), orchestrator.next_lease()]
    first[0].revoked = True
    second = [orchestrator.next_lease(), orchestrator.next_lease()]
    for one, other in (first, second):
        assert one.request.host == other.request.host != ""
        assert one.request.role != other.request.role
    assert first[0].request.host != second[0].request.host


def test_sigterm_drains_each_link_and_waits_for_all(orchestrator, start_worker):
    worker = start_worker(program="hone-worker")
    leases = [orchestrator.next_lease(), orchestrator.next_lease()]
    wait_until(lambda: all(lease.heartbeats for lease in leases), "heartbeats")
    worker.process.terminate()
    assert all(lease.next_event().HasField("draining") for lease in leases)
    leases[0].end()
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(seconds=0.5)
    leases[1].end()
    assert worker.wait() == 0


@pytest.mark.parametrize("then", ["a second signal", "a lost link"])
def test_a_signalled_worker_never_starts_again(orchestrator, start_worker, then):
    worker = start_worker()
    lease = orchestrator.next_lease()
    wait_until(lambda: lease.heartbeats, "a heartbeat")
    worker.process.terminate()
    worker.wait_for_log("stopping on a signal")
    if then == "a second signal":
        worker.process.send_signal(signal.SIGINT)
    else:
        orchestrator.stop()
    assert worker.wait(seconds=10) == 0
    assert "starting again" not in worker.stderr()


@pytest.mark.parametrize("delay", [0, 0.003, 0.01, 0.05, 1])
def test_a_signal_during_a_restart_is_not_lost(orchestrator, start_worker, delay):
    worker = start_worker()
    orchestrator.next_lease()
    orchestrator.stop()
    time.sleep(delay)
    worker.process.terminate()
    assert worker.wait(seconds=20) == 0
