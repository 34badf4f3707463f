"""`hone run` starts again the services that die or freeze, a bounded number of times."""

import re
import shutil

import pytest
from support.runs import DEVICE, is_alive, wait_until

WEIGHTS = "adapter/adapter_model.safetensors"


def successor(run, name, process):
    def find():
        found = run.services().get(name)
        return found if found != process else None

    return wait_until(find, f"another {name}")


def assert_stops_with_every_step_once(run, project, status=0):
    assert run.wait() == status, run.stderr()
    assert not run.leftovers()
    steps = [step["step"] for step in project.trace("step")]
    assert steps == list(range(1, len(steps) + 1))
    assert [int(step) for step in re.findall(r"^step (\d+)", run.stderr(), re.MULTILINE)] == steps
    assert project.checkpoints()[-1] == steps[-1]
    assert (project.run / WEIGHTS).exists()


def test_a_run_outlives_each_of_its_services(launch, hone, project):
    run, _ = launch("placement=split", "ckpt.interval=7")
    for count, name in enumerate(["trainer", "rollout", "orchestrator", "trainer"], 1):
        log = project.run / "logs" / f"{name}.log"
        victim, logged = run.services()[name], log.read_text()
        victim.kill()
        successor(run, name, victim)
        project.wait_for_steps(3)
        assert re.search(f"'{name}' was killed by signal 9.*again \\(restart {count} of 10\\)", run.stderr())
        assert log.read_text().startswith(logged)
    run.press_ctrl_c()
    assert_stops_with_every_step_once(run, project)
    assert "waiting for a trainer" in run.stderr()

    if DEVICE == "cpu":  # a GPU's sums have no fixed order
        weights, steps = (project.run / WEIGHTS).read_bytes(), len(project.trace("step"))
        shutil.rmtree(project.run)
        assert hone("run", project.spec, "placement=split", f"max_steps={steps}").returncode == 0
        assert (project.run / WEIGHTS).read_bytes() == weights


@pytest.mark.parametrize(
    ("name", "message"),
    [("trainer", "'trainer' lost its lease and did not come back"), ("orchestrator", "does not answer")],
)
def test_a_frozen_service_is_replaced(launch, project, name, message):
    run, services = launch("placement=split")
    services[name].suspend()
    successor(run, name, services[name])
    project.wait_for_steps(3)
    assert message in run.stderr()
    assert not is_alive(services[name])
    run.press_ctrl_c()
    assert_stops_with_every_step_once(run, project)
    assert run.stderr().count("(restart ") == 1


def test_a_worker_that_comes_back_by_itself_is_kept_and_still_dies_with_hone(launch, project):
    run, services = launch()
    services["worker"].suspend()
    wait_until(lambda: "sent no heartbeat" in run.stderr(), "the lease to end")
    services["worker"].resume()
    project.wait_for_steps(3)
    assert run.services() == services
    services["worker"].suspend()
    run.process.kill()
    wait_until(lambda: not run.leftovers(), "the services to die")


def test_a_worker_that_was_told_to_stop_is_replaced(launch, project):
    run, services = launch()
    services["worker"].terminate()
    successor(run, "worker", services["worker"])
    project.wait_for_steps(3)
    run.press_ctrl_c()
    assert_stops_with_every_step_once(run, project)


@pytest.mark.parametrize("name", ["worker", "orchestrator"])
def test_a_ctrl_c_that_a_crash_interrupts_still_completes(launch, project, name):
    run, services = launch()
    services[name].suspend()
    run.press_ctrl_c()
    wait_until(lambda: "Ctrl-C again" in run.stderr(), "the Ctrl-C")
    services[name].kill()
    assert_stops_with_every_step_once(run, project)


@pytest.mark.parametrize(
    ("name", "exports"), [("rollout", True), ("trainer", False), ("orchestrator", False)]
)
def test_when_the_restarts_run_out_the_service_is_named(launch, start, project, name, exports):
    run, services = launch("placement=split", "--max-restarts", 1)
    services[name].kill()
    second = successor(run, name, services[name])
    project.wait_for_steps(3)
    run.services()
    second.kill()
    assert run.wait(seconds=20) == 1
    last_words = run.stderr().rsplit("hone: ", 1)[1]
    assert re.search(f"'{name}' was killed by signal 9.*--max-restarts 1 allows no more", last_words)
    assert (project.run / "logs" / f"{name}.log").read_text().splitlines()[-1] in last_words
    assert not run.leftovers()
    assert (project.run / WEIGHTS).exists() == exports

    before = project.trace("step")
    start("hone", "run", project.spec)
    project.wait_for_steps(3)
    assert project.trace("step")[: len(before)] == before


def test_restarts_that_bring_no_step_are_given_up(launch):
    run, services = launch()
    worker = services["worker"]
    for _ in range(3):
        worker.kill()
        worker = successor(run, "worker", worker)
    worker.kill()
    assert run.wait(seconds=20) == 1
    assert "3 restarts in a row brought no new step" in run.stderr()


def test_a_worker_that_refuses_its_input_is_not_started_again(start, project, bin_dir, tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    shutil.copy(bin_dir / "hone", programs)
    (programs / "hone-orchestrator").symlink_to(bin_dir / "hone-orchestrator")
    (programs / "hone-worker").write_text("#!/bin/sh\necho no such flag >&2\nexit 2\n")
    (programs / "hone-worker").chmod(0o755)
    run = start(programs / "hone", "run", project.spec)
    assert run.wait(seconds=20) == 2
    assert "the service 'worker' exited with status 2" in run.stderr()
    assert (project.run / "logs" / "worker.log").read_text() == "no such flag\n"


def test_a_benchmark_that_loses_a_service_gives_no_time(start, project):
    project.supervised()
    run = start("hone", "bench", project.spec, "max_steps=1000000")
    wait_until(lambda: "step 2" in run.stderr(), "a step")
    run.services()["trainer"].kill()
    assert run.wait(seconds=20) == 1
    assert "the service 'trainer' was killed" in run.stderr()
    assert not run.out.read_text()
