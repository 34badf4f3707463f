"""A real trainer and rollout server, told exactly what to send and when."""

import os
import socket
from pathlib import Path

import pytest
import torch
from google.protobuf.json_format import MessageToDict
from safetensors.torch import load_file, save_file
from support.fake_orchestrator import group_batch, orchestrator, run_spec, start_worker  # noqa: F401
from support.runs import DEVICE
from support.tiny_models import save_tiny_model
from support.weight_hash import hash_of

# ruff: noqa: F811

NCCL = {"type": "WEIGHT_BROADCAST_TYPE_NCCL"}


@pytest.fixture
def workers(orchestrator, start_worker):
    start_worker()
    trainer = orchestrator.next_lease()
    start_worker(program="hone-rollout")
    return trainer, orchestrator.next_lease()


def full_bf16(model, folder, lr=1e-6, **broadcast):
    spec = run_spec(model, folder, None, weight_broadcast=broadcast, optim={"lr": lr})
    spec["model"]["optimization_dtype"] = "STORAGE_DTYPE_BFLOAT16"
    return spec


def train(trainer, step, run="a"):
    return trainer.ask(run, train_batch={"delivery": group_batch(step)}).weights


def update(weights, **more):
    return {"weights": MessageToDict(weights), **more}


def group(group_id=1, **more):
    request = {"group_id": group_id, "prompt_ids": [7, 8, 9], "seeds": [1, 2], "temperature": 1}
    return {**request, "max_tokens": 20, **more}


def steps_of(finished):
    return {span.version.step for sample in finished.trajectories for span in sample.versions}


def block_fp8(matrix):
    """Its codes, its scales, and what they stand for."""
    codes, widened = torch.empty_like(matrix, dtype=torch.float8_e4m3fn), torch.empty_like(matrix)
    scales = torch.empty([-(-size // 128) for size in matrix.shape])
    for i, j in torch.cartesian_prod(*map(torch.arange, scales.shape)).tolist():
        block = slice(128 * i, 128 * i + 128), slice(128 * j, 128 * j + 128)
        scale = (matrix[block].to(DEVICE).abs().max() / 448).clamp(min=1e-12)
        codes[block] = (matrix[block].to(DEVICE) / scale).clamp(-448, 448).to(torch.float8_e4m3fn)
        scales[i, j] = scale
        widened[block] = codes[block].float() * scales[i, j]
    return codes, scales, widened


def test_quantized_weights_are_torchs_block_fp8_and_take_deltas(workers, tmp_path):
    trainer, server = workers
    model = save_tiny_model(tmp_path / "model", hidden_size=192, intermediate_size=328, head_dim=64)
    for run in ("plain", "fp8"):
        spec = full_bf16(model, tmp_path / run, quantize_in_weight_transfer=run == "fp8")
        trainer.ask(run, load_run={"spec": spec})
        published = [train(trainer, step, run) for step in (1, 2)]
        rewritten = trainer.ask(run, send_weights={}).weights
        trainer.send(run, unload_run={})
    [plain], quantized = (tmp_path / "plain").glob("*/step_1.*"), load_file(published[0].snapshot_path)
    expected, widened = {}, {}
    for name, tensor in load_file(plain).items():
        expected[name] = widened[name] = tensor
        if name.endswith("_proj.weight"):
            expected[name], expected[name + "_scale_inv"], widened[name] = block_fp8(tensor.float())
    assert quantized.keys() == expected.keys() and len(expected) == len(widened) + 14
    for name, tensor in expected.items():
        assert quantized[name].dtype == tensor.dtype, name
        assert DEVICE != "cpu" or torch.equal(quantized[name].float(), tensor.float()), name
        assert (quantized[name].float() != tensor.float()).float().mean() < 0.05, (
            name
        )  # a GPU repeats no step

    save_file(widened, tmp_path / "widened")
    server.ask(load_run={"spec": spec})
    server.ask(
        update_weights={"weights": {"version": {"step": 1}, "snapshot_path": str(tmp_path / "widened")}}
    )
    by_torch = [sample.logprobs for sample in server.ask(start_group=group()).trajectories]
    assert server.ask(update_weights=update(published[0])).hash == published[0].hash
    by_hone = [sample.logprobs for sample in server.ask(start_group=group()).trajectories]
    assert DEVICE != "cpu" or by_hone == by_torch
    assert published[1].delta_path and published[1].update_bytes < published[0].update_bytes / 10
    served = server.ask(update_weights=update(published[1]))
    assert f"{served.hash:016x}" == hash_of(Path(rewritten.snapshot_path))


def test_the_old_weights_go_on_serving_during_a_transfer_and_after_it_fails(workers, tiny_model, tmp_path):
    trainer, server = workers
    for worker in workers:
        worker.ask(load_run={"spec": full_bf16(tiny_model, tmp_path)})
    first, second = train(trainer, 1), train(trainer, 2)
    assert len(list(tmp_path.glob("broadcasts/*.safetensors"))) == 1
    server.ask(update_weights=update(first))
    before = server.ask(start_group=group()).trajectories
    delta = Path(second.delta_path).read_bytes()
    os.remove(second.delta_path), os.mkfifo(second.delta_path)

    server.ask(start_group=group(1, has_turns=True, seeds=[1]))
    server.send(update_weights=update(second))
    server.send(start_group=group(2)), server.send(start_group=group(3))
    server.send(release_group={"group_id": 2})
    extension = {"group_id": 1, "token_ids": [9], "max_tokens": 5}
    with open(second.delta_path, "wb", buffering=0) as pipe:
        pipe.write(delta[:-10])
        assert server.ask(extend_sequence=extension).trajectory.versions[0].version.step == 1
    failed = server.next_event().weights_updated
    assert "damaged" in failed.error and failed.needs_snapshot
    assert server.ask(extend_sequence=extension).trajectory.versions[0].version.step == 1

    snapshot = trainer.ask(send_weights={}).weights
    assert server.ask(update_weights=update(snapshot)).hash == second.hash
    waited = server.next_event().group_finished
    assert (waited.group_id, steps_of(waited)) == (3, {2}) and waited.trajectories != before


def test_the_trainer_broadcasts_in_the_middle_of_a_step(workers, tiny_model, tmp_path):
    trainer, server = workers
    for worker in workers:
        worker.ask(load_run={"spec": run_spec(tiny_model, tmp_path, weight_broadcast=NCCL)})
    weights = train(trainer, 1)
    os.mkfifo(tmp_path / "batch")
    trainer.send(train_batch={"delivery": {"path": str(tmp_path / "batch")}})
    with (tmp_path / "batch").open("wb"):
        server.send(start_group=group(weights_step=1))
        server.send(update_weights=update(weights, group={"id": 1, "size": 2, "member": 1}))
        assert trainer.ask(send_weights={"group": {"id": 1, "size": 2}}).weights.hash == weights.hash
        served = server.next_event().weights_updated
        assert (served.hash, served.received_bytes) == (weights.hash, weights.snapshot_bytes)
        assert steps_of(server.next_event().group_finished) == {1}
    assert not list(tmp_path.glob("broadcasts/*"))


def test_a_peer_that_hangs_holds_up_no_other_tenant_and_no_unload(workers, tiny_model, tmp_path):
    trainer, server = workers
    spec = run_spec(tiny_model, tmp_path, weight_broadcast=NCCL)
    for worker in workers:
        for run in ("stuck", "other"):
            worker.ask(run, load_run={"spec": spec, "tenants": 2})
    weights = train(trainer, 1, "stuck")
    trainer.send("stuck", send_weights={"group": {"id": 1, "size": 2}})
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        weights.meeting_point.port = deaf.getsockname()[1]
        for number in (1, 2):
            server.send("stuck", update_weights=update(weights, group={"id": number, "size": 2, "member": 1}))
            assert steps_of(server.ask("other", start_group=group())) == {0}
            if number == 1:
                assert "called off" in server.ask("stuck", leave_weight_group={"id": 1}).error
        assert train(trainer, 1, "other").version.step == 1
        for worker in workers:
            worker.send("stuck", unload_run={})
            worker.send("next", load_run={"spec": spec, "tenants": 2})
            while (event := worker.next_event()).run_id != "next":
                assert event.weights_sent.error
            assert event.HasField("run_loaded")


def test_fp32_weights_go_whole_unless_nothing_changed(workers, tiny_model, tmp_path):
    trainer, _ = workers
    spec = run_spec(tiny_model, tmp_path, None, optim={"lr": 1e-6})
    spec["model"]["dtype"] = "DTYPE_FLOAT32"
    trainer.ask(load_run={"spec": spec})
    _, second = train(trainer, 1), train(trainer, 2)
    assert f"{second.hash:016x}" == hash_of(Path(second.snapshot_path))
    idle = trainer.ask(train_batch={"delivery": group_batch(3, groups=0)}).weights
    assert idle.delta_path and (idle.update_bytes, idle.hash) == (0, second.hash)
