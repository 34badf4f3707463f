"""A real rollout server through many runs, on weights that a real trainer publishes."""

import math
import socket

import pytest
from safetensors.numpy import load_file, save_file
from support.fake_orchestrator import group_batch, orchestrator, run_spec, start_worker  # noqa: F401
from support.runs import DEVICE, wait_until
from support.serving import Endpoint, free_port

# ruff: noqa: F811


def group(prompt=(7, 8, 9), max_tokens=12, group_id=1):
    request = {"group_id": group_id, "prompt_ids": list(prompt), "seeds": [1, 2], "temperature": 1}
    return {**request, "max_tokens": max_tokens}


@pytest.fixture
def server(orchestrator, start_worker):
    return start_worker(program="hone-rollout"), orchestrator.next_lease()


@pytest.fixture
def trained(server, orchestrator, start_worker, tiny_model, tmp_path):
    """Two specs, each with the snapshot of its first step."""
    start_worker()
    trainer, runs = orchestrator.next_lease(), {}
    for run, lora in {"a": {"rank": 2}, "b": {"rank": 8, "use_dora": True}}.items():
        spec = run_spec(tiny_model, tmp_path / run, lora)
        trainer.ask(run, load_run={"spec": spec, "tenants": 2})
        weights = trainer.ask(run, train_batch={"delivery": group_batch(1)}).weights
        runs[run] = spec, weights.snapshot_path
    return runs


def update(path, step=1):
    return {"weights": {"version": {"epoch": 1, "step": step}, "snapshot_path": str(path)}}


def load(lease, run, spec, snapshot, attempt=1, tenants=3):
    lease.ask(run, attempt, load_run={"spec": spec, "tenants": tenants})
    lease.ask(run, attempt, update_weights=update(snapshot))


def test_tenants_sample_as_they_would_alone_whatever_becomes_of_another(server, trained, tmp_path):
    worker, lease = server
    spec, snapshot = trained["a"]
    save_file({name: x * math.nan for name, x in load_file(snapshot).items()}, tmp_path / "nan")
    poisoned = update(tmp_path / "nan", step=2)  # a group waits only for a step that is not yet served
    mishaps = [
        ([{"start_group": group(prompt=[10**6])}], "tokenizer", (True, False)),
        ([{"start_group": group(max_tokens=10**9)}], "tokens of KV cache", (False, False)),
        ([{"update_weights": update(tmp_path / "absent")}], "absent", (False, True)),
        ([{"update_weights": update(trained["b"][1])}], "shape", (False, True)),
        ([{"update_weights": poisoned}, {"start_group": group()}], "finite", (False, False)),
    ]
    alone = {}
    for run in trained:
        load(lease, run, *trained[run], tenants=1)
        alone[run] = lease.ask(run, start_group=group(max_tokens=200)).trajectories
        lease.send(run, unload_run={})
    assert alone["a"] != alone["b"]

    for run in trained:
        load(lease, run, *trained[run], attempt=2)
    for attempt, (commands, words, kind) in enumerate(mishaps):
        load(lease, "doomed", spec, snapshot, attempt)
        lease.send("a", 1, start_group=group(prompt=[10**6]))  # of an attempt that is over
        for run in trained:
            lease.send(run, 2, start_group=group(max_tokens=200))
        for command in commands:
            lease.send("doomed", attempt, **command)
        last = {event.run_id: event for event in (lease.next_event() for _ in range(2 + len(commands)))}
        failure = last["doomed"].failure
        assert failure.run_only and words in failure.message
        assert (failure.bad_input, failure.transient) == kind
        for run in trained:
            sampled = last[run].group_finished.trajectories
            assert sampled == alone[run] if DEVICE == "cpu" else len(sampled) == 2
        lease.send("doomed", attempt, start_group=group())

    wait_until(lambda: worker.metrics()["hone_rollout_kv_usage_ratio"] == 0, "the pages to be freed")
    metrics = worker.metrics()
    assert metrics["hone_rollout_runs_active"] == 2
    assert metrics["hone_rollout_shared_decode_steps_total"] > 0
    assert metrics["hone_rollout_run_tokens_total{a}"] == len(mishaps) * 2 * 200
    assert metrics["hone_rollout_weights_step{b}"] == metrics["hone_rollout_weight_loads_total{b}"] == 1
    assert not any("doomed" in name for name in metrics)
    assert lease.events.empty()


def test_the_cache_grows_for_a_later_run_with_longer_sequences(server, tiny_model, tmp_path):
    _, lease = server
    rollout = {"prompts_per_step": 1, "group_size": 1, "max_staleness": 0}
    for run, length in {"short": 16, "long": 1000}.items():
        spec = run_spec(tiny_model, tmp_path, rollout={**rollout, "max_tokens": length - 3})
        spec["model"]["seq_len"] = length
        lease.ask(run, load_run={"spec": spec, "tenants": 2})
    assert len(lease.ask("long", start_group=group(max_tokens=997)).trajectories[0].token_ids) == 997


def test_the_api_needs_the_token_and_ends_with_its_run(orchestrator, start_worker, tiny_model, tmp_path):
    start_worker(program="hone-rollout", wrapper=["env", "HONE_TOKEN=s3cret"])
    lease, port = orchestrator.next_lease(), free_port()
    api = Endpoint(f"http://127.0.0.1:{port}/v1", "s3cret")
    for run in ("first", "second"):
        lease.ask(
            run, load_run={"spec": run_spec(tiny_model, tmp_path, name=run, rollout={"api_port": port})}
        )
        request = {"model": run, "prompt": "Hi", "max_tokens": 2}
        assert api.http.post("/v1/completions", json=request).status_code == 401
        assert api.http.get("/metrics").status_code == 401
        assert api.client.completions.create(**request).usage.completion_tokens > 0
        lease.send(run, unload_run={})
    lease.ask("third", load_run={"spec": run_spec(tiny_model, tmp_path)})
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
