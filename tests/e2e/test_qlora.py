"""Real services train an adapter over an NF4 base."""

import re
import shutil
from pathlib import Path
from statistics import mean

import pytest
import torch
from parity.oracles import largest_gap, score
from peft import PeftModel
from support.nf4_models import load_nf4, save_nf4
from support.runs import DEVICE
from support.specs import assert_refused
from support.tiny_models import save_tiny_model

MISMATCH_LIMIT = 1e-6 if DEVICE == "cpu" else 1e-3


@pytest.fixture(scope="module")
def checkpoint(tiny_model, tmp_path_factory):
    return save_nf4(load_nf4(tiny_model), tiny_model, tmp_path_factory.mktemp("nf4") / "model")


@pytest.mark.parametrize(("placement", "stored"), [("colocated", True), ("split", False)])
def test_reward_rises_on_policy(hone, project, tiny_model, checkpoint, placement, stored):
    base = f"model.name={checkpoint}" if stored else "model.quantization=nf4"
    result = hone("run", project.spec, "max_steps=40", f"placement={placement}", base)
    assert result.returncode == 0, result.stderr
    steps = project.trace("step")
    assert mean(step["reward"] for step in steps[-5:]) > steps[0]["reward"] + 0.25
    assert max(step["mismatch_kl"] for step in steps) < MISMATCH_LIMIT

    samples, adapter = [list(range(5, 40))], project.run / "adapter"
    scored = score(hone, project.folder, checkpoint, samples, "--adapter", adapter)
    assert (
        largest_gap(scored, PeftModel.from_pretrained(load_nf4(tiny_model), adapter).train(), samples) < 1e-4
    )


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"quantization": "none"}, "model.quantization"),
        ({"lora": None}, "model.lora"),
        ({"fp8": True}, "model.fp8"),
    ],
)
def test_what_a_checkpoint_cannot_serve_is_refused_without_its_weights(
    hone, project, checkpoint, change, key
):
    folder = shutil.copytree(
        checkpoint, project.folder / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    model = {**project.settings["model"], "name": str(folder), **change}
    project.settings.update(device="auto", model={k: v for k, v in model.items() if v is not None})
    project.save()
    assert_refused(hone("run", project.spec), key, "NF4")
    assert not project.run.exists()


@pytest.mark.skipif(DEVICE != "cpu", reason="it measures the host's memory")
def test_the_dense_weights_never_exist_at_once(start, project, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 24}
    large = save_tiny_model(tmp_path / "large", dtype=torch.bfloat16, **sizes)
    project.endless()

    def peak_bytes(name, *overrides):
        project.run = tmp_path / name
        small = ["rollout.prompts_per_step=1", "rollout.group_size=2", "model.lora.rank=1"]
        run = start("hone", "run", project.spec, f"output_dir={project.run}", *small, *overrides)
        project.wait_for_steps(1)
        statuses = [Path(f"/proc/{service.pid}/status").read_text() for service in run.services().values()]
        run.stop()
        return 1024 * max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)

    idle = peak_bytes("tiny", "model.quantization=nf4")
    added = peak_bytes("large-run", f"model.name={large}", "model.quantization=nf4") - idle
    in_bf16 = (large / "model.safetensors").stat().st_size
    print(f"{added >> 20} MiB for {in_bf16 >> 20} MiB of bf16")
    assert in_bf16 / 4 < added < in_bf16 * 0.7
