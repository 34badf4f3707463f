"""Recurrent layers, experts and sparse attention against transformers, one sequence at a time."""

import base64
import json
import random
import shutil

import pytest
import torch
from parity.family_cases import FamilyCase, with_every_adapter
from parity.oracles import largest_gap, load, score
from parity.test_gradients import torch_backward
from safetensors.torch import load_file
from support.specs import assert_refused, write_spec
from support.tiny_families import BLOCK_FAMILIES, edit_tensors, save_tiny_family, save_tiny_multimodal
from support.tiny_models import VOCAB
from transformers import AutoModelForImageTextToText

SAMPLES = [random.Random(length).choices(range(len(VOCAB)), k=length) for length in (2, 4, 33, 64, 150)]
TARGETS = {
    "qwen3_5": ["LINEAR_ATTN", "ATTN_PROJ", "ATTN", "NORM"],
    "qwen3_5_moe": ["ROUTED_EXPERTS", "MLP"],
    "glm_moe_dsa": ["MLA_UP_PROJ", "ATTN_PROJ", "ATTN", "ROUTED_EXPERTS", "MLP", "NORM"],
}


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize("family", BLOCK_FAMILIES)
def test_logprobs_match_with_and_without_an_adapter(hone, tmp_path, family):
    model = load(folder := save_tiny_family(tmp_path / "model", family))
    gaps = [largest_gap(score(hone, tmp_path, folder, SAMPLES), model, SAMPLES)]
    (model := with_every_adapter(model)).save_pretrained(tmp_path / "adapter")
    adapted = score(hone, tmp_path, folder, SAMPLES, "--adapter", tmp_path / "adapter")
    gaps.append(largest_gap(adapted, model, SAMPLES))
    print(f"largest gap: {max(gaps):.2g}")
    assert max(gaps) < 1e-4


@pytest.mark.parametrize("lora", [True, False], ids=["lora", "full"])
@pytest.mark.parametrize("family", BLOCK_FAMILIES)
def test_packed_gradients_match_one_sequence_at_a_time(bin_dir, tmp_path, family, lora):
    case = FamilyCase(bin_dir, tmp_path, family, lora)
    expected = torch_backward(case.model, case.segments)
    (metrics,) = case.run()
    print(f"relative error: {case.gradient_error():.2g}")
    assert case.gradient_error() < 1e-4
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-4)

    selective = [
        {"mode": "RECOMPUTE_MODE_SELECTIVE", "targets": [f"RECOMPUTE_TARGET_{target}"]}
        for target in TARGETS.get(family, [])
    ]
    for ac in [{"mode": "RECOMPUTE_MODE_FULL", "offload": {}}, *(selective if lora else [])]:
        case.run(tokens=200, ac=ac)
        assert case.gradient_error() < 1e-4, ac


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_a_multimodal_checkpoint_reads_text_with_either_prefix(hone, tmp_path, family):
    folder = save_tiny_multimodal(tmp_path / "model", family, tied=family == "qwen3_5")
    model = AutoModelForImageTextToText.from_pretrained(folder).eval()
    assert largest_gap(score(hone, tmp_path, folder, SAMPLES), model, SAMPLES) < 1e-4

    # An adapter of the text-only class, on a checkpoint with no tower and a head for speculation.
    (adapted := with_every_adapter(load(folder))).save_pretrained(tmp_path / "adapter")
    edit_tensors(
        folder,
        lambda all: (
            {name.replace("language_model.", ""): x for name, x in all.items() if ".visual." not in name}
            | {"mtp.fc.weight": torch.zeros(2, 2)}
        ),
    )
    scored = score(hone, tmp_path, folder, SAMPLES, "--adapter", tmp_path / "adapter")
    assert largest_gap(scored, adapted, SAMPLES) < 1e-4


def with_fused_experts(folder):
    tensors = load(folder).state_dict()
    edit_tensors(folder, lambda _: {name: x.clone() for name, x in tensors.items()})
    assert any(name.endswith("gate_up_proj") for name in load_file(folder / "model.safetensors"))
    return folder


@pytest.mark.parametrize("fused", [False, True], ids=["apart", "fused"])
def test_block_fp8_gives_the_values_that_its_scales_stand_for(hone, tmp_path, fused):
    dense = save_tiny_family(tmp_path / "dense", "qwen3_moe")
    assert any(".experts.7." in name for name in load_file(dense / "model.safetensors"))
    coded = shutil.copytree(with_fused_experts(dense) if fused else dense, tmp_path / "coded")
    block, codes, widened = (16, 48), {}, {}
    for name, x in load_file(dense / "model.safetensors").items():
        if "_proj" in name:
            counts = [*x.shape[:-2], -(-x.shape[-2] // block[0]), -(-x.shape[-1] // block[1])]
            scales = torch.rand(counts, generator=torch.manual_seed(0)) / 400 + 1e-3
            spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
            spread = spread[..., : x.shape[-2], : x.shape[-1]]
            codes |= {name: (x / spread).to(torch.float8_e4m3fn), name + "_scale_inv": scales}
            widened[name] = codes[name].float() * spread
    edit_tensors(dense, lambda all: all | widened)
    edit_tensors(coded, lambda all: all | codes)
    edit_config(coded, quantization_config={"quant_method": "fp8", "weight_block_size": block})
    assert largest_gap(score(hone, tmp_path, coded, SAMPLES), load(dense), SAMPLES) < 1e-4


@pytest.mark.parametrize("cache", [{"topk_pattern": "FSF"}, {"topk_freq": 2}])
def test_an_index_cache_gives_the_model_with_that_schedule(bin_dir, tmp_path, cache):
    case = FamilyCase(bin_dir, tmp_path, "glm_moe_dsa", lora=False, indexer_types=["full"] * 3)
    shared = shutil.copytree(tmp_path / "model", tmp_path / "shared")
    edit_config(shared, indexer_types=["full", "shared", "full"])
    case.model = load(shared)
    torch_backward(case.model, case.segments)
    case.run(index_cache=cache)
    assert case.gradient_error() < 1e-4
    case.run()
    assert case.gradient_error() > 1e-2


def force_experts(model, choose):
    """Each router gives its own scores at the experts that `choose` names for the tokens."""
    ids = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, given: ids.append(given[0][0]))

    def route(_module, _given, output):
        chosen = choose(ids[-1])
        scores = output[0].softmax(-1).gather(1, chosen)
        return output[0], scores / scores.sum(-1, keepdim=True), chosen

    for layer in model.model.layers:
        layer.mlp.gate.register_forward_hook(route)


def test_replayed_experts_are_used_and_the_router_still_learns(bin_dir, tmp_path):
    def choose(ids):
        return torch.stack([ids % 7, (ids + 3) % 7], 1)

    case = FamilyCase(bin_dir, tmp_path, "qwen3_moe", lora=False)
    force_experts(case.model, choose)
    for segment in case.segments:
        each = choose(torch.tensor(segment["token_ids"])).repeat(1, 2)
        segment["experts"] = base64.b64encode(each.numpy().astype("<u2").tobytes()).decode()
    torch_backward(case.model, case.segments)
    (metrics,) = case.run(moe={"router_replay": True})
    assert case.gradient_error() < 1e-4
    assert metrics["metrics"]["idle_experts"] == 1 / 8


def test_the_other_settings_of_experts(bin_dir, tmp_path):
    case = FamilyCase(bin_dir, tmp_path, "qwen3_moe", lora=False)
    for layer in case.model.model.layers:
        layer.mlp.gate.requires_grad_(False)
    torch_backward(case.model, case.segments)
    (free,) = case.run(moe={"freeze_router": True, "grouped_mm": False})
    assert case.gradient_error() < 1e-4
    (balanced,) = case.run(debug={"force_balanced_routing": True})
    assert balanced["metrics"]["max_vio"] < 0.02 < free["metrics"]["max_vio"]


@pytest.mark.parametrize(
    ("family", "override", "phrase"),
    [
        ("qwen3_5", "parallel={trainers: 2, ep: 2}", "has no experts"),
        ("qwen3_5", "model.moe.router_replay=true", "has no experts"),
        ("qwen3_5", "model.vlm={}", "has no vision tower"),
        ("qwen3_5", "parallel={trainers: 2, cp: 2}", "only plain attention"),
        ("qwen3_moe", "model.index_cache.topk_freq=2", "has no sparse attention"),
        ("qwen3_moe", "parallel={trainers: 3, ep: 3}", "must divide the model's 8 experts"),
        ("qwen3_moe", "model.lora.target_parameters=[experts.down_proj]", "must name both"),
        ("qwen3_5", "model.lora.target_parameters=[mlp.experts.down_proj]", "a model that has experts"),
        ("qwen3_moe", "model.lora.dropout=0.1", "exclude_modules"),
        ("glm_moe_dsa", "model.index_cache.topk_pattern=FFF", "no indexer there"),
        ("glm_moe_dsa", "model.index_cache.topk_pattern=SFF", "must begin with F"),
        ("glm_moe_dsa", "rollout.kv_cache_dtype=fp8", "caches latents"),
    ],
)
def test_a_setting_that_the_model_cannot_follow_is_refused(hone, tmp_path, family, override, phrase):
    spec = write_spec(tmp_path, save_tiny_family(tmp_path / "model", family))
    assert_refused(hone("data", spec, override), phrase)
