"""Each of the block families learns through the services, and leaves what other programs load."""

import re
from statistics import mean

import peft
import pytest
import transformers
from e2e.test_training import MISMATCH_LIMIT, train
from parity.family_cases import with_every_adapter
from parity.oracles import largest_gap, load, score
from parity.test_families import SAMPLES
from peft import PeftModel
from safetensors.torch import load_file
from support.proofs import assert_verified
from support.runs import Project, wait_until
from support.specs import assert_refused
from support.tiny_families import BLOCK_FAMILIES, save_tiny_family, save_tiny_multimodal
from transformers import AutoModelForImageTextToText


def project_on(folder, family):
    """Qwen3.5 is laid out as it is released."""
    save = save_tiny_multimodal if family.startswith("qwen3_5") else save_tiny_family
    return Project(folder, save(folder / "base", family))


def load_whole(folder, family):
    if not family.startswith("qwen3_5"):
        return load(folder)
    model, found = AutoModelForImageTextToText.from_pretrained(folder, output_loading_info=True)
    assert not found["missing_keys"] and not found["unexpected_keys"]
    return model.eval()


def assert_learns_on_policy(project):
    steps = project.trace("step")
    assert mean(step["reward"] for step in steps[-5:]) > steps[0]["reward"] + 0.25
    assert max(step["mismatch_kl"] for step in steps) < MISMATCH_LIMIT


@pytest.mark.filterwarnings("error:Found missing adapter keys")
@pytest.mark.parametrize("family", BLOCK_FAMILIES)
def test_an_adapter_learns_and_loads_in_peft(hone, tmp_path, family):
    project = project_on(tmp_path, family)
    replay = [] if family == "qwen3_5" else ["model.moe.router_replay=true"]
    train(hone, project, "max_steps=40", *replay)
    assert_learns_on_policy(project)
    assert_verified(hone, project.run)
    assert ("max_vio" in project.trace("step")[0].get("metrics", {})) == bool(replay)

    names = load_file(project.run / "adapter" / "adapter_model.safetensors")
    assert not any(".visual." in name for name in names)
    assert any(".experts." in name for name in names) == bool(replay)
    scored = score(hone, tmp_path, tmp_path / "base", SAMPLES, "--adapter", project.run / "adapter")
    adapted = PeftModel.from_pretrained(load_whole(tmp_path / "base", family), project.run / "adapter")
    assert largest_gap(scored, adapted, SAMPLES) < 1e-4
    merged = hone("export", project.run, "--merged", tmp_path / "merged", "--dtype", "float32", input="")
    assert merged.returncode == 0, merged.stderr
    assert largest_gap(scored, load_whole(tmp_path / "merged", family), SAMPLES) < 1e-4


@pytest.mark.filterwarnings("error:Found missing adapter keys")
def test_the_printed_python_loads_the_named_experts_on_a_released_layout(hone, tmp_path):
    project = project_on(tmp_path, "qwen3_5_moe")
    stacks = "model.lora.target_parameters=[mlp.experts.gate_up_proj, mlp.experts.down_proj]"
    result = train(hone, project, "model.lora.target_modules=[q_proj]", stacks)
    scope = {"transformers": transformers, "peft": peft}
    exec("\n".join(re.findall(r"^  (model = .*)", result.stderr, re.MULTILINE)), scope)
    trained = [name for name, x in scope["model"].named_parameters() if "lora_B" in name and x.any()]
    assert len(trained) == 1 + 2 * 3


@pytest.mark.parametrize("saved", ["norm", "linear_attn"])
def test_modules_to_save_load_in_peft_beside_a_tower(hone, tmp_path, saved):
    project = project_on(tmp_path, "qwen3_5")
    train(hone, project, f"model.lora.modules_to_save=[{saved}]")
    scored = score(hone, tmp_path, tmp_path / "base", SAMPLES, "--adapter", project.run / "adapter")
    adapted = PeftModel.from_pretrained(load_whole(tmp_path / "base", "qwen3_5"), project.run / "adapter")
    assert largest_gap(scored, adapted, SAMPLES) < 1e-4


def test_text_is_scored_and_served_with_pefts_adapter_of_tower_and_all(hone, start, tmp_path):
    base = project_on(tmp_path, "qwen3_5").folder / "base"
    adapted = with_every_adapter(load_whole(base, "qwen3_5"), also=lambda name: True)
    adapted.save_pretrained(adapter := tmp_path / "adapter")
    assert largest_gap(score(hone, tmp_path, base, SAMPLES, "--adapter", adapter), adapted, SAMPLES) < 1e-4
    server = start("hone", "serve", base, "--adapter", adapter, "--port", 0)
    wait_until(lambda: "http://" in server.out.read_text() or server.process.poll() is not None, "the server")
    assert server.process.poll() is None, server.stderr()


@pytest.mark.parametrize("family", BLOCK_FAMILIES)
def test_all_weights_learn_resume_and_keep_their_layout(hone, tmp_path, family):
    project = project_on(tmp_path, family)
    del project.settings["model"]["lora"]
    project.save()
    settings = ["placement=split", "rollout.temperature=0.8", "optim.lr=0.001"]
    train(hone, project, "max_steps=20", *settings)
    train(hone, project, "max_steps=40", *settings)
    assert_learns_on_policy(project)
    assert_verified(hone, project.run)

    if family != "qwen3_5":  # the trained routers would be lost
        frozen = hone(
            "run", project.spec, "max_steps=41", *settings, "model.moe.freeze_router=true", "--resume"
        )
        assert_refused(frozen, "another model.moe.freeze_router")

    result = project.run / "model"
    assert (
        load_file(result / "model.safetensors").keys()
        == load_file(tmp_path / "base/model.safetensors").keys()
    )
    assert largest_gap(score(hone, tmp_path, result, SAMPLES), load_whole(result, family), SAMPLES) < 1e-4
