"""The settings that choose a GPU's kernels, and the profilers."""

import json
import pickle
from statistics import mean

import pytest
import torch
from support.runs import DEVICE, KERNELS

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="it needs a GPU: set HONE_TEST_DEVICE=cuda")
GPU_ONLY = [
    "model.kernels=aten",
    "model.kernels=fused",
    "model.fp8=true",
    "model.attn=flash",
    "model.attn=cudnn",
    "rollout.kv_cache_dtype=fp8",
]


@needs_gpu
@pytest.mark.parametrize("setting", [*GPU_ONLY, "model.attn=eager", "model.cuda_graphs=false"])
def test_a_model_learns_with(hone, project, setting):
    if setting == "model.fp8=true" and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("FP8 products need a Hopper GPU")
    result = hone("run", project.spec, "max_steps=30", setting)
    assert result.returncode == 0, result.stderr
    steps = project.trace("step")
    assert mean(step["reward"] for step in steps[-5:]) > steps[0]["reward"] + 0.25
    assert mean(step["mismatch_kl"] for step in steps) < (1e-2 if "fp8" in setting else 1e-3)


@pytest.mark.parametrize("device", ["cpu", "auto"])
@pytest.mark.parametrize("setting", [*GPU_ONLY, "model.attn=eager", "memory_profiler_path=memory"])
def test_a_cpu_refuses(hone, project, setting, device):
    settings = [f"device={device}", "model.kernels=auto", setting]
    result = hone("run", project.spec, *settings, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 2
    assert setting.split("=")[0] in result.stderr
    assert "device cpu" in result.stderr


def test_the_chrome_trace_shows_training_and_sampling(hone, project):
    assert "max_steps under 10" in hone("run", project.spec, "trace_path=t", "max_steps=10").stderr
    result = hone("run", project.spec, "trace_path=traces", cwd=project.folder)
    assert result.returncode == 0, result.stderr
    events = json.loads((project.folder / "traces" / "trace.json").read_text())["traceEvents"]
    assert len({event["tid"] for event in events if event["name"] == "aten::outer"}) == 2
    if KERNELS == "fused":
        assert any("AttendToParts" in event["name"] for event in events)


@needs_gpu
def test_each_step_leaves_a_memory_snapshot(hone, project):
    result = hone("run", project.spec, "memory_profiler_path=memory", cwd=project.folder)
    assert result.returncode == 0, result.stderr
    snapshot = pickle.loads((project.folder / "memory" / "step_3.pickle").read_bytes())
    assert "alloc" in {event["action"] for event in snapshot["device_traces"][0]}
    reserved = sum(segment["total_size"] for segment in snapshot["segments"])
    assert 0 < reserved <= project.trace("step")[-1]["peak_device_bytes"]
