"""The services as an operator runs them, seen through grpcurl and Prometheus's parser."""

import json
import socket
import subprocess
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.runs import addresses, wait_until

SERVICES = ["hone-orchestrator", "hone-trainer", "hone-rollout", "hone-worker"]


def grpcurl(address, *args, request=None):
    data = ["-d", json.dumps(request)] if request else []
    command = ["grpcurl", "-plaintext", "-max-time", "30", *data, address, *args]
    return subprocess.run(command, capture_output=True, text=True)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
        return response.read().decode()


def metrics(root):
    families = text_string_to_metric_families(get(f"{root}/metrics"))
    return {sample.name: sample.value for family in families for sample in family.samples}


@pytest.fixture
def orchestrate(start, project):
    def start_orchestrator(*flags):
        project.endless()
        orchestrator = start("hone-orchestrator", "--spec", project.spec, *flags)
        return orchestrator, wait_until(orchestrator.out.read_text, "the address").strip()

    return start_orchestrator


@pytest.mark.parametrize("placement", ["colocated", "split"])
def test_every_service_has_health_reflection_and_metrics(start, project, placement):
    project.endless()
    with socket.create_server(("127.0.0.1", 0)) as deaf_proxy:
        proxy = f"http://127.0.0.1:{deaf_proxy.getsockname()[1]}"
        proxies = {"http_proxy": proxy, "grpc_proxy": proxy, "no_proxy": "", "no_grpc_proxy": ""}
        run = start("hone", "run", project.spec, f"placement={placement}", env=proxies)
        project.wait_for_steps(2)
    for name in run.services():
        address, root = addresses(project.run / "logs" / f"{name}.log")
        assert "grpc.reflection.v1.ServerReflection" in grpcurl(address, "list").stdout
        assert json.loads(grpcurl(address, "grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}
        assert get(f"{root}/health") == "ok\n"
        values = metrics(root)
        assert any(key.startswith("hone_") and value > 0 for key, value in values.items()), name
        if name == "orchestrator":
            assert values["hone_run_steps_total"] >= 2
            assert values["hone_trainers"] == values["hone_rollout_servers"] == 1


def test_workers_come_and_go_and_grpcurl_follows_and_cancels_the_run(start, orchestrate, project):
    project.settings["placement"] = "split"
    orchestrator, address = orchestrate("--state-dir", project.folder / "state")
    name = {"name": "runs/digits"}

    def call(method):
        return json.loads(grpcurl(address, f"hone.v1.RunService/{method}", request=name).stdout)

    assert call("GetRun")["state"] == "RUN_STATE_STARTING"
    unknown = grpcurl(address, "hone.v1.RunService/GetRun", request={"name": "runs/other"})
    assert "NotFound" in unknown.stderr

    one_thread = {"OMP_NUM_THREADS": "1"}
    trainer = start("hone-trainer", "--orchestrator", address, env=one_thread)
    first = start("hone-rollout", "--orchestrator", address, "--name", "first", env=one_thread)
    project.wait_for_steps(10)
    first.process.terminate()
    assert first.wait(seconds=10) == 0
    wait_until(lambda: "'first' has left" in orchestrator.stderr(), "its leaving to be noticed")
    assert len(list((project.run / "broadcasts").glob("*.safetensors"))) <= 2

    late = start("hone-rollout", "--orchestrator", address, env=one_thread)
    project.wait_for_steps(5)
    watch = ["grpcurl", "-plaintext", "-d", json.dumps(name), address, "hone.v1.RunService/WatchRun"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
        assert watcher.stdout.readline() == "{\n"
        call("CancelRun")
        assert "RUN_STATE_CANCELLED" in watcher.stdout.read()
    assert (watcher.returncode, orchestrator.wait(), trainer.wait(), late.wait()) == (0, 0, 0, 0)
    assert {(step["staleness"], step["skipped_groups"]) for step in project.trace("step")} == {(0, 0)}
    assert (project.folder / "state" / "journal.sqlite").exists()
    assert (project.run / "adapter" / "adapter_config.json").exists()
    assert not list(project.run.glob("batches/*"))

    trace = project.trace()
    assert start("hone-orchestrator", "--spec", project.spec).wait() == 2
    assert project.trace() == trace


def test_hone_run_keeps_out_of_a_folder_that_an_orchestrator_uses(hone, orchestrate, project):
    orchestrate()
    wait_until(project.trace, "the trace")
    result = hone("run", project.spec, "--restart")
    assert result.returncode == 2
    assert "in use" in result.stderr


@pytest.mark.parametrize("patience", [0, 1])
def test_a_worker_exits_when_its_orchestrator_stays_dead(start, orchestrate, project, patience):
    orchestrator, address = orchestrate()
    worker = start("hone-worker", "--orchestrator", address, "--reconnect-seconds", patience)
    project.wait_for_steps(1)
    orchestrator.process.kill()
    assert worker.wait(seconds=20) == 1
    assert f"lost the orchestrator at {address}" in worker.stderr()


def test_a_worker_finds_an_orchestrator_that_recovers(start, orchestrate, project):
    first, address = orchestrate()
    worker = start("hone-worker", "--orchestrator", address)
    project.wait_for_steps(5)
    first.stop()
    before = project.trace("step")
    flags = ["--listen", address, "--recover", "--cancel-on-signal"]
    second = start("hone-orchestrator", "--spec", project.spec, *flags)
    project.wait_for_steps(5)
    second.process.terminate()
    assert (second.wait(), worker.wait()) == (0, 0)
    steps = project.trace("step")
    assert steps[: len(before)] == before
    assert [step["step"] for step in steps] == list(range(1, len(steps) + 1))


def test_a_run_with_no_workers_fails_and_names_the_role(orchestrate):
    orchestrator, _ = orchestrate("--join-seconds", "0.5")
    assert orchestrator.wait(seconds=10) == 1
    assert "no trainer registered within 0.5 s" in orchestrator.stderr()


@pytest.mark.parametrize(("flag", "index"), [("--listen", 0), ("--metrics-listen", 1)])
def test_two_services_cannot_share_a_port(start, orchestrate, project, flag, index):
    first, _ = orchestrate()
    taken = addresses(first.err)[index].removeprefix("http://")
    second = start("hone-orchestrator", "--spec", project.spec, flag, taken)
    assert second.wait() == 1
    assert f"cannot listen on {taken}" in second.stderr()


@pytest.mark.parametrize("program", SERVICES)
def test_an_open_address_needs_insecure(start, program):
    required = ["--spec", "absent.yaml"] if program == "hone-orchestrator" else ["--orchestrator", "unset"]
    service = start(program, *required, "--listen", "0.0.0.0:0")
    assert service.wait() == 2
    assert "--insecure" in service.stderr()
