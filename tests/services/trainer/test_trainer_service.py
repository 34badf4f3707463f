"""A real trainer with several runs, and with too little memory or disk."""

import errno
import json
import math
import os
import resource
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from safetensors.numpy import load_file
from support.fake_orchestrator import group_batch, orchestrator, run_spec, start_worker  # noqa: F401
from support.runs import DEVICE, wait_until

# ruff: noqa: F811

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="it limits or measures the host's memory")


@pytest.fixture
def trainer(orchestrator, start_worker):
    return start_worker(), orchestrator.next_lease()


def train(lease, step, run="a", attempt=1, cap=0, **shape):
    command = {"delivery": group_batch(step, **shape), "micro_batch_tokens": cap}
    return lease.ask(run, attempt, train_batch=command)


def weights(trained):
    return Path(trained.weights.snapshot_path).read_bytes()


def save(lease, folder):
    folder.mkdir()
    saved = lease.ask(save_checkpoint={"shared_folder": str(folder)})
    position = dict.fromkeys(["step", "cursor", "next_group_id", "schedule_origin", "data_origin"], 1)
    manifest = {"format_version": 1, **position, "inputs": {}, "crc32c": dict(saved.checksums)}
    (folder / "checkpoint.json").write_text(json.dumps(manifest))
    return folder


def random_model(tiny_model, folder, **sizes):
    """With `debug.random_init`, a config is a whole model."""
    shutil.copytree(tiny_model, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, **sizes}))
    spec = run_spec(folder, folder / "out", {"dropout": 0.1, "init": "LORA_INIT_RANDOM"})
    spec["model"]["debug"] = {"random_init": True}
    return spec


def test_tenants_end_as_they_would_alone_whatever_becomes_of_another(trainer, tiny_model, tmp_path):
    worker, lease = trainer
    specs = {
        "a": run_spec(tiny_model, tmp_path / "a", {"rank": 2, "dropout": 0.1}, log={"json": True}),
        "b": run_spec(tiny_model, tmp_path / "b", {"rank": 8}, optim={"lr": 0.1, "max_norm": 0.01}),
    }
    for run in ("a", "b", "doomed"):
        lease.ask(run, load_run={"spec": specs.get(run, specs["b"]), "tenants": 3})
    order = [("a", 1), ("b", 1), ("doomed", 5), ("doomed", 1), ("b", 2), ("a", 2)]
    for run, step in order:
        lease.send(run, train_batch={"delivery": group_batch(step)})
    events = [lease.next_event() for _ in range(5)]
    assert [event.run_id for event in events] == ["a", "b", "doomed", "b", "a"]
    assert events[2].failure.run_only
    assert "got batch 5 after batch 0" in events[2].failure.message
    assert "{" not in worker.stderr()
    together = {event.run_id: weights(event.batch_trained) for event in events[3:]}
    assert together["a"] != together["b"]

    for run in specs:
        lease.send(run, unload_run={})
    for run, spec in specs.items():
        lease.ask(run, 2, load_run={"spec": spec})
        lease.send(run, 1, train_batch={"delivery": group_batch(9)})
        train(lease, 1, run, 2)
        assert weights(train(lease, 2, run, 2)) == together[run]
        lease.send(run, 2, unload_run={})


def test_a_run_that_cannot_be_loaded_fails_alone(trainer, tiny_model, tmp_path):
    _, lease = trainer
    lease.send(load_run={"spec": run_spec(tmp_path / "absent", tmp_path)})
    failure = lease.next_event().failure
    assert (failure.run_only, failure.bad_input, failure.transient) == (True, True, False)
    lease.ask("b", load_run={"spec": run_spec(tiny_model, tmp_path)})
    lease.send("b", train_batch={"delivery": {"path": str(tmp_path / "absent")}})
    assert lease.next_event().failure.transient


def test_a_new_attempt_replaces_the_last_with_its_profiler(trainer, tiny_model, tmp_path):
    worker, lease = trainer
    spec = run_spec(tiny_model, tmp_path, trace_path=str(tmp_path / "trace"))
    for attempt in (1, 2):
        lease.ask("a", attempt, load_run={"spec": spec})
        train(lease, 1, "a", attempt)
    lease.ask("a", 2, export_result={})
    assert json.loads((tmp_path / "trace" / "trace.json").read_text())["traceEvents"]
    assert worker.metrics()["hone_trainer_runs_active"] == 1


@pytest.mark.parametrize("in_spec", [False, True])
def test_the_command_wins_over_skip_optimizer_in_the_spec(trainer, tiny_model, tmp_path, in_spec):
    _, lease = trainer
    spec = run_spec(tiny_model, tmp_path, ckpt={"skip_optimizer": in_spec})
    lease.ask(load_run={"spec": spec})
    train(lease, 1)
    folder = save(lease, tmp_path / "checkpoint")
    unbroken = weights(train(lease, 2))
    for attempt, asked in enumerate([{}, {"skip_optimizer": False}, {"skip_optimizer": True}], 2):
        lease.ask("a", attempt, load_run={"spec": spec})
        lease.ask("a", attempt, restore_training={"shared_folder": str(folder), "step": 1, **asked})
        assert (weights(train(lease, 2, "a", attempt)) != unbroken) == asked.get("skip_optimizer", in_spec)


@pytest.mark.parametrize("place", [0, -1])
def test_a_damaged_checkpoint_is_worth_another_attempt(trainer, tiny_model, tmp_path, place):
    _, lease = trainer
    lease.ask(load_run={"spec": run_spec(tiny_model, tmp_path)})
    file = save(lease, tmp_path / "checkpoint") / "optimizer.safetensors"
    damaged = bytearray(file.read_bytes())
    damaged[place] ^= 0x80
    file.write_bytes(damaged)
    lease.send(restore_training={"shared_folder": str(file.parent), "step": 1})
    failure = lease.next_event().failure
    assert (failure.message, failure.transient) == (f"{file} is damaged", True)


@on_cpu
def test_unloading_gives_the_memory_back(trainer, tiny_model, tmp_path):
    worker, lease = trainer
    spec = random_model(tiny_model, tmp_path / "model", intermediate_size=32768)
    del spec["model"]["lora"]
    lease.ask(load_run={"spec": spec})
    lease.ask(train_batch={"delivery": group_batch(1), "unserved": True})
    process = psutil.Process(worker.process.pid)
    loaded = process.memory_info().rss
    lease.send(unload_run={})
    weights_gradients_and_moments = 4 * 4 * (2 * 3 * 64 * 32768)
    wait_until(lambda: process.memory_info().rss < loaded - weights_gradients_and_moments, "the memory", 10)


def limit_memory(worker, more_bytes):
    process = psutil.Process(worker.process.pid)
    process.rlimit(resource.RLIMIT_AS, (process.memory_info().vms + more_bytes, resource.RLIM_INFINITY))


@on_cpu
def test_out_of_memory_halves_the_micro_batch_and_changes_nothing(
    orchestrator, start_worker, tiny_model, tmp_path
):
    spec = random_model(tiny_model, tmp_path / "model", intermediate_size=4096)
    spec.update(max_micro_batch_tokens=4096, optim={"type": "OPTIMIZER_TYPE_SGD", "lr": 1, "max_norm": 0})
    spec["model"]["ac"] = {"mode": "RECOMPUTE_MODE_FULL"}
    # A small tree, whose gradient is in before one that takes about 400 MB.
    large = group_batch(2, groups=1, size=127, length=32)
    segments = large["batch"]["tokens"]["segments"]
    for segment in segments[1:]:
        segment["parent"] = 1
    segments.insert(0, {"token_ids": list(range(5, 45)) * 4, "ce_weights": [0] + [1] * 159})
    results = {}
    for limited in (False, True):
        worker, lease = start_worker(), orchestrator.next_lease()
        lease.ask(load_run={"spec": spec})
        train(lease, 1)
        if limited:
            limit_memory(worker, 150 << 20)
        trained = lease.ask(train_batch={"delivery": large})
        results[limited] = trained.metrics, load_file(trained.weights.snapshot_path)

    (whole, expected), (halved, actual) = results[False], results[True]
    assert (whole.micro_batches, whole.HasField("micro_batch_tokens")) == (2, False)
    assert 0 < halved.micro_batch_tokens <= 2048
    assert (halved.loss, halved.grad_norm) == pytest.approx((whole.loss, whole.grad_norm), rel=1e-5)
    assert halved.trained_tokens == whole.trained_tokens
    for name, tensor in expected.items():
        assert actual[name] == pytest.approx(tensor, abs=1e-6)

    retries = worker.metrics()["hone_trainer_out_of_memory_retries_total"]
    limit_memory(worker, 1 << 40)  # the smaller size stays, though there is room again
    large["batch"]["step"] = 3
    after = lease.ask(train_batch={"delivery": large}).metrics
    assert (after.micro_batches, after.HasField("micro_batch_tokens")) == (halved.micro_batches, False)
    assert worker.metrics()["hone_trainer_out_of_memory_retries_total"] == retries > 0


@on_cpu
@pytest.mark.parametrize("command", ["evaluate_batch", "score_batch"])
def test_a_forward_pass_halves_too_until_one_sequence_is_too_much(trainer, tiny_model, tmp_path, command):
    worker, lease = trainer
    spec = random_model(tiny_model, tmp_path / "model", intermediate_size=4096, num_hidden_layers=1)
    lease.ask(load_run={"spec": {**spec, "max_micro_batch_tokens": 4096}, "tenants": 2})
    train(lease, 1)
    limit_memory(worker, 100 << 20)
    lease.ask(**{command: {"delivery": group_batch(2, groups=1, size=127, length=32)}})
    assert 0 < train(lease, 2).metrics.micro_batch_tokens <= 2048

    lease.send(**{command: {"delivery": group_batch(3, groups=1, size=1, length=4000)}})
    failure = lease.next_event().failure
    assert failure.run_only
    assert "out of memory with one sequence in each micro-batch, of up to 7999 tokens" in failure.message
    lease.ask("b", load_run={"spec": spec, "tenants": 2})
    assert train(lease, 1, "b").metrics.grad_norm > 0


def test_an_earlier_trainers_cap_holds_for_later_batches(trainer, tiny_model, tmp_path):
    _, lease = trainer
    lease.ask(load_run={"spec": run_spec(tiny_model, tmp_path)})
    steps = [train(lease, step, cap=cap).metrics for step, cap in enumerate([0, 12, 0, 1000], 1)]
    assert [step.micro_batches for step in steps] == [1, 6, 6, 6]
    assert not any(step.HasField("micro_batch_tokens") for step in steps)


@pytest.mark.parametrize("command", ["train_batch", "save_checkpoint", "export_result"])
def test_a_full_disk_is_named_and_leaves_no_partial_file(
    orchestrator, start_worker, tiny_model, tmp_path, command
):
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=8k none "$0" && mkdir "$0/broadcasts" && exec "$@"'
    mount = ["unshare", "-Urm", "sh", "-c", script, disk]
    if subprocess.run([*mount, "true"]).returncode != 0:
        pytest.skip("this user cannot mount a tmpfs in a namespace")
    worker, lease = start_worker(wrapper=mount), orchestrator.next_lease()
    lease.ask(load_run={"spec": run_spec(tiny_model, disk)})
    fields = {"delivery": group_batch(1)} if command == "train_batch" else {"shared_folder": str(disk)}
    lease.send(**{command: fields})
    event = lease.next_event()
    assert event.failure.run_only == (command != "save_checkpoint")
    assert os.strerror(errno.ENOSPC) in event.failure.message + event.checkpoint_saved.error
    assert not any(files for _, _, files in os.walk(f"/proc/{worker.process.pid}/root{disk}"))


def test_a_checkpoint_that_hangs_is_reported_while_training_goes_on(trainer, tiny_model, tmp_path):
    _, lease = trainer
    config = shutil.copytree(tiny_model, tmp_path / "model") / "generation_config.json"
    lease.ask(load_run={"spec": run_spec(config.parent, tmp_path, lora=None)})
    config.unlink()
    os.mkfifo(config)
    (folder := tmp_path / "checkpoint").mkdir()
    lease.send(save_checkpoint={"shared_folder": str(folder)})
    assert train(lease, 1).metrics.grad_norm > 0
    wait_until(lambda: lease.stalled_in("SAVING", seconds=0.5), "the stall to be reported")
    config.write_text("{}")
    assert lease.next_event().checkpoint_saved.checksums
    wait_until(lambda: lease.stalled_in("IDLE"), "the stall to end")


def test_metrics_follow_each_run_and_go_with_it(trainer, tiny_model, tmp_path):
    worker, lease = trainer
    for run in "ab":
        lease.ask(run, load_run={"spec": run_spec(tiny_model, tmp_path / run), "tenants": 4})
    first = train(lease, 1)
    step, tensors = first.metrics, load_file(first.weights.snapshot_path)
    before = train(lease, 1, "b").weights.hash
    skipped = train(lease, 2, "b", advantage=1e38)
    assert not math.isfinite(skipped.metrics.grad_norm)
    assert (skipped.weights.hash, skipped.weights.update_bytes) == (before, 0)

    os.mkfifo(pipe := tmp_path / "batch")
    lease.send("b", train_batch={"delivery": {"path": str(pipe)}})
    lease.send("a", unload_run={})
    wait_until(lambda: worker.metrics()["hone_trainer_queued_commands"] == 2, "the queue to show")
    values = {name.removeprefix("hone_trainer_"): value for name, value in worker.metrics().items()}
    # B starts at zero, so A has no gradient in the first step.
    a_share = sum(x.size for name, x in tensors.items() if "lora_A" in name) / sum(
        x.size for x in tensors.values()
    )
    expected = {
        "runs_active": 2,
        "runs_ready": 1,
        "runs_max": 4,
        "run_loads_total": 2,
        "steps_total": 3,
        "skipped_steps_total": 1,
        "run_ready{a}": 0,
        "run_ready{b}": 1,
        "run_step{a}": 1,
        "run_step{b}": 2,
        "run_tokens_total{a}": 36,
        "run_learning_rate{a}": 0.01,
        "run_loss{a}": step.loss,
        "run_kl_entropy_ratio{a}": step.mismatch_kl / step.entropy,
        "run_zero_grad_ratio{a}": a_share,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected)
    for name in ("throughput_tokens_per_second", "peak_memory_bytes", "publish_seconds_total"):
        assert values[name] > 0

    pipe.write_bytes(b"")
    assert lease.next_event().failure.run_only
    wait_until(lambda: worker.metrics()["hone_trainer_queued_commands"] == 0, "the queue to empty")
    assert not [name for name in worker.metrics() if "{" in name]
    assert worker.metrics()["hone_trainer_run_failures_total"] == 1
