"""An NF4 base against transformers with bitsandbytes and PEFT."""

import random

import bitsandbytes as bnb
import pytest
import torch
from parity.oracles import DEVICE, FAMILIES, largest_gap, load, score, with_random_adapter
from parity.test_gradients import LOSS, Case, make_batch, torch_backward
from safetensors.torch import load_file, save_file
from support.nf4_models import load_nf4, save_nf4
from support.tiny_models import GPU_SIZES, VOCAB, save_tiny_model

SAMPLES = [random.Random(length).choices(range(len(VOCAB)), k=length) for length in (2, 9, 150)]
# Several runs of nested scales in each matrix.
WIDE = {"hidden_size": 192, "intermediate_size": 328, "initializer_range": 0.05}


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("dense"), "qwen2", **WIDE)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bnb_4bit_use_double_quant": False},
        {"bnb_4bit_quant_storage": torch.float32},
        {"bnb_4bit_quant_storage": torch.bfloat16},
        {"llm_int8_skip_modules": ["lm_head", "model.layers.0.mlp", "model.layers.1.self_attn.k_proj"]},
        {"llm_int8_skip_modules": ["model.layers.0.mlp.up_proj"]},
    ],
    ids=["nested", "plain", "fp32-storage", "bf16-storage", "some-dense", "quantized-head"],
)
def test_a_saved_checkpoint_scores_as_in_transformers(hone, tmp_path, dense, settings):
    model = load_nf4(dense, **settings)
    folder = save_nf4(model, dense, tmp_path / "nf4", max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    scored = score(hone, tmp_path, folder, SAMPLES)
    assert largest_gap(scored, model, SAMPLES) < 1e-4
    assert largest_gap(scored, load(dense), SAMPLES) > 1e-2


@pytest.mark.parametrize("block", [32, 128, 1024])
def test_other_block_sizes(hone, tmp_path, block):
    # bitsandbytes' AVX-512 code misreads blocks that span rows. It takes only multiples of 32 columns.
    dense = save_tiny_model(tmp_path / "dense", hidden_size=200, head_dim=18)
    model, original = load_nf4(dense), load(dense)
    for name, module in model.named_modules():
        if isinstance(module, bnb.nn.Linear4bit):
            weight = original.get_submodule(name).weight.data
            module.weight = bnb.nn.Params4bit(weight, blocksize=block, quant_type="nf4").to("cpu")
            assert module.weight.quant_state.blocksize == block
    scored = score(hone, tmp_path, save_nf4(model, dense, tmp_path / "nf4"), SAMPLES)
    assert largest_gap(scored, model, SAMPLES) < 1e-4


class Nf4Case(Case):
    """`model` is the dense one in `dense`, quantized by bitsandbytes, with an adapter."""

    def __init__(self, bin_dir, folder, dense, rank=4):
        self.probe, self.folder, self.rank = bin_dir / "gradient_probe", folder, rank
        base = load_nf4(dense)
        save_nf4(base, dense, folder / "model")
        self.model = with_random_adapter(base, r=rank)
        self.adapter = [folder / "adapter"]
        self.model.save_pretrained(folder / "adapter")
        self.segments = make_batch(self.model)


@pytest.mark.parametrize("family", ["llama-tied-biased", "qwen3"])
def test_lora_gradients_match_peft(hone, bin_dir, tmp_path, family):
    dense = save_tiny_model(tmp_path / "dense", **{**FAMILIES[family], "head_dim": 32})
    case = Nf4Case(bin_dir, tmp_path, dense)
    expected = torch_backward(case.model, case.segments)
    (metrics,) = case.run()
    assert metrics["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert case.gradient_error() < 1e-4
    scored = score(hone, tmp_path, tmp_path / "model", SAMPLES, "--adapter", tmp_path / "adapter")
    assert largest_gap(scored, case.model, SAMPLES) < 1e-4


@pytest.mark.skipif(DEVICE != "cpu", reason="bitsandbytes' nested scales differ between devices")
@pytest.mark.parametrize(
    "sizes",
    [{**WIDE, "dtype": torch.bfloat16}, {"hidden_size": 36, "intermediate_size": 50}],
    ids=["bf16", "a-short-last-block"],
)
def test_quantizing_at_load_gives_the_checkpoint_of_bitsandbytes(bin_dir, tmp_path, sizes):
    dense = save_tiny_model(tmp_path / "dense", **sizes)
    weights = load_file(dense / "model.safetensors")
    weights["model.layers.0.mlp.up_proj.weight"][3:9] = 0
    weights["model.layers.1.self_attn.k_proj.weight"][:] = 0
    save_file(weights, dense / "model.safetensors", {"format": "pt"})
    case = Nf4Case(bin_dir, tmp_path, dense)

    read = case.run(), (tmp_path / "grads.safetensors").read_bytes()
    assert case.run(name=str(dense), quantization="QUANTIZATION_NF4")[0]["loss"] == read[0][0]["loss"]
    assert (tmp_path / "grads.safetensors").read_bytes() == read[1]
    assert case.run(name=str(dense))[0]["loss"] != read[0][0]["loss"]


@pytest.mark.skipif(DEVICE != "cuda", reason="bf16 needs a GPU: set HONE_TEST_DEVICE=cuda")
@pytest.mark.parametrize("kernels", ["KERNELS_ATEN", "KERNELS_AUTO", "KERNELS_FUSED"])
def test_bf16_gradients_are_within_rounding(bin_dir, tmp_path, kernels):
    loss = {**LOSS, "dppo_mask_low": 9, "dppo_mask_high": 9}
    case = Nf4Case(bin_dir, tmp_path, save_tiny_model(tmp_path / "dense", **GPU_SIZES), rank=16)
    torch_backward(case.model, case.segments, loss)
    case.run(dtype="DTYPE_BFLOAT16", loss=loss, kernels=kernels)
    assert case.gradient_error() < 0.06
