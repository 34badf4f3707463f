"""However a run ends, it says why and leaves no process behind."""

import signal
import time

import pytest
from support.runs import is_alive, wait_until

NO_RESTARTS = "--max-restarts=0"


def test_success(start, project):
    run = start("hone", "run", project.spec, "placement=split", "env_vars.HONE_TEST_MARK=yes")
    wait_until(lambda: set(run.services()) == {"orchestrator", "trainer", "rollout"}, "the services")
    assert {service.environ()["HONE_TEST_MARK"] for service in run.services().values()} == {"yes"}
    assert run.wait() == 0, run.stderr()
    assert not run.leftovers()


def test_ctrl_c_ends_an_open_ended_run_and_keeps_its_weights(launch, project):
    run, _ = launch()
    run.press_ctrl_c()
    assert run.wait() == 0, run.stderr()
    assert not run.leftovers()
    finish = project.trace()[-1]
    assert (finish["state"], finish["steps"]) == ("cancelled", len(project.trace("step")))
    assert (
        f"the weights of step {finish['steps']} " in (project.run / "logs" / "orchestrator.log").read_text()
    )
    assert (project.run / "adapter" / "adapter_model.safetensors").exists()


def test_sigterm_before_the_last_step_exits_1_and_keeps_the_weights(launch, hone, project):
    run, _ = launch("max_steps=1000000", "placement=split", "rollout.max_staleness=1")
    run.process.terminate()
    assert run.wait() == 1
    assert "of 1000000" in run.stderr().splitlines()[-1]
    assert not run.leftovers()
    assert (project.run / "adapter" / "adapter_model.safetensors").exists()

    more = len(project.trace("step")) + 3
    again = hone(
        "run", project.spec, f"max_steps={more}", "placement=split", "rollout.max_staleness=1", "--resume"
    )
    assert again.returncode == 0, again.stderr
    assert [step["step"] for step in project.trace("step")] == list(range(1, more + 1))


def launch_with_hangups(launch, handler):
    """A run inherits this, and the tests may themselves be under nohup."""
    before = signal.signal(signal.SIGHUP, handler)
    try:
        return launch()
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_hangup_keeps_the_weights_even_if_it_is_signalled_twice(launch, project):
    run, services = launch_with_hangups(launch, signal.SIG_DFL)
    services["worker"].suspend()
    run.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "stopping" in run.stderr(), "the first signal")
    run.process.send_signal(signal.SIGHUP)
    services["worker"].resume()
    assert run.wait() == 0, run.stderr()
    assert not run.leftovers()
    assert (project.run / "adapter" / "adapter_model.safetensors").exists()


def test_under_nohup_a_hangup_is_ignored(launch, project):
    run, services = launch_with_hangups(launch, signal.SIG_IGN)
    for process in [run.process, *services.values()]:
        process.send_signal(signal.SIGHUP)
    project.wait_for_steps(5)
    assert "stopping" not in run.stderr()


@pytest.mark.parametrize("placement", ["colocated", "split"])
def test_sigterm_to_every_process_keeps_the_weights(launch, project, placement):
    run, services = launch(f"placement={placement}")
    orchestrator = services.pop("orchestrator")
    for worker in services.values():
        worker.terminate()
    time.sleep(0.2)  # the worst order
    run.process.terminate()
    orchestrator.terminate()
    assert run.wait(seconds=15) == 0, run.stderr()
    assert not run.leftovers()
    assert project.trace()[-1]["state"] == "cancelled"
    assert (project.run / "adapter" / "adapter_model.safetensors").exists()


def test_with_no_restarts_sigterm_to_the_worker_alone_ends_the_run(launch):
    run, services = launch(NO_RESTARTS)
    services["worker"].terminate()
    assert run.wait(seconds=15) == 1
    assert "the service 'worker' exited" in run.stderr()
    assert not run.leftovers()


def test_a_second_ctrl_c_stops_at_once(launch):
    run, services = launch()
    services["worker"].suspend()
    run.press_ctrl_c()
    wait_until(lambda: "Ctrl-C again" in run.stderr(), "the first Ctrl-C")
    run.press_ctrl_c()
    assert run.wait(seconds=3) == 1
    assert not run.leftovers()


def test_a_run_that_ends_while_hone_is_suspended_still_succeeds(launch, project):
    run, _ = launch("max_steps=80")
    run.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not run.leftovers(), "the services to finish")
    run.process.send_signal(signal.SIGCONT)
    assert run.wait() == 0, run.stderr()
    assert run.out.read_text() == f"adapter: {project.run / 'adapter'}\n"


def test_kill_9_of_hone_itself(launch):
    run, services = launch("placement=split")
    services["trainer"].suspend()
    run.process.kill()
    wait_until(lambda: not run.leftovers(), "the services to die", seconds=3)


@pytest.mark.parametrize(
    ("victim", "settings", "weights_survive"),
    [
        ("worker", [], False),
        ("orchestrator", [], False),
        ("trainer", ["placement=split"], False),
        ("rollout", ["placement=split"], True),
    ],
)
def test_a_killed_service_is_named_with_the_end_of_its_log(
    launch, project, victim, settings, weights_survive
):
    run, services = launch(*settings, NO_RESTARTS)
    log = project.run / "logs" / f"{victim}.log"
    wait_until(log.read_text, "the victim's log")
    services[victim].kill()
    assert run.wait(seconds=15) == 1
    assert f"the service '{victim}' was killed by signal 9" in run.stderr()
    assert log.read_text().splitlines()[-1] in run.stderr()
    assert not run.leftovers()
    assert (project.run / "adapter").exists() == weights_survive


def test_a_run_lasts_as_long_as_one_replica(launch, project):
    run, services = launch("placement=split", "rollout.replicas=2", NO_RESTARTS)
    log = project.run / "logs" / "orchestrator.log"
    wait_until(lambda: log.read_text().count("has loaded") == 3, "both replicas")
    services["rollout-1"].kill()
    wait_until(lambda: "warning: the service 'rollout-1' was killed" in run.stderr(), "the warning")
    assert (project.run / "logs" / "rollout-1.log").read_text().splitlines()[-1] in run.stderr()
    time.sleep(1.5)  # longer than hone waits before it ends a run that lost a service
    project.wait_for_steps(3)

    services["rollout-2"].kill()
    assert run.wait(seconds=15) == 1
    assert "the service 'rollout-2' was killed by signal 9" in run.stderr()
    assert not run.leftovers()
    assert (project.run / "adapter").exists()


@pytest.mark.parametrize(
    ("victim", "message"),
    [("worker", "'worker' was lost: it sent no heartbeat"), ("orchestrator", "orchestrator does not answer")],
)
def test_a_frozen_service_does_not_hang_the_run(launch, victim, message):
    run, services = launch(NO_RESTARTS)
    services[victim].suspend()
    assert run.wait(seconds=25) == 1
    assert message in run.stderr()
    assert f"{victim}.log" in run.stderr()
    assert not run.leftovers()


def test_a_frozen_replicas_groups_go_to_the_other(launch, project):
    run, services = launch("placement=split", "rollout.replicas=2")
    log = project.run / "logs" / "orchestrator.log"
    wait_until(lambda: "'rollout-1' has loaded" in log.read_text(), "the replica")
    services["rollout-1"].suspend()
    wait_until(lambda: "its groups go to another server" in run.stderr(), "the lease to end", seconds=15)
    project.wait_for_steps(3)
    run.press_ctrl_c()
    assert run.wait() == 0, run.stderr()
    assert not is_alive(services["rollout-1"])
    steps = project.trace("step")
    assert all(len(project.rollouts(f"step_{step['step']}")) == 64 for step in steps)
