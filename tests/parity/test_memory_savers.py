"""However a batch is cut and whatever is kept of it, the gradient is that of PEFT, dropout included."""

import json
import random
import subprocess

import pytest
import torch
from parity.oracles import DEVICE, FAMILIES, load, logprobs, with_random_adapter
from parity.test_gradients import largest_relative_error
from safetensors.torch import load_file
from support.tiny_models import VOCAB, save_tiny_model

DROPOUT = 0.25
SITES = {"q_proj": 0, "k_proj": 0, "v_proj": 0, "o_proj": 1, "gate_proj": 2, "up_proj": 2, "down_proj": 3}
TARGETS = [f"RECOMPUTE_TARGET_{name}" for name in ("NORM", "ATTN", "ATTN_PROJ", "MLP")]
FULL = {"mode": "RECOMPUTE_MODE_FULL"}
SAVERS = [
    {},
    {"packing": False},
    {"max_micro_batch_tokens": 60},
    {"ac": FULL},
    {"ac": {**FULL, "freq": 2, "offload": {"max_inflight_activations": 1}}},
    {"ac": {"offload": {"pin_memory": False}}},
    *({"ac": {"mode": "RECOMPUTE_MODE_SELECTIVE", "targets": [target]}} for target in TARGETS),
    {"ac": {"mode": "RECOMPUTE_MODE_SELECTIVE", "targets": TARGETS}},
]


def mix_seed(seed, counter):
    def mix(z):
        z = (z + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    return mix(mix(seed) + counter)


class SameDropout(torch.nn.Module):
    """Gives PEFT the masks that hone draws."""

    row = 0

    def __init__(self, use):
        super().__init__()
        self.use = use

    def forward(self, x):
        rows = [mix_seed(mix_seed(0, 1), SameDropout.row << 32 | i) % 2**32 | 1 for i in range(x.shape[1])]
        columns = [mix_seed(mix_seed(mix_seed(0, 0), self.use), i) % 2**32 for i in range(x.shape[2])]
        mask = torch.outer(torch.tensor(rows), torch.tensor(columns)).int() >= (DROPOUT - 0.5) * 2**32
        assert mask.float().mean().item() == pytest.approx(1 - DROPOUT, abs=0.08)
        return x * mask / (1 - DROPOUT)


@pytest.mark.parametrize("kind", ["full", "lora", "dora"])
def test_the_gradient_stays_the_same(bin_dir, tmp_path, kind):
    model = load(
        save_tiny_model(tmp_path / "model", **FAMILIES["qwen3"], num_hidden_layers=4, attention_bias=True)
    )
    if kind != "full":
        model = with_random_adapter(
            model, use_dora=kind == "dora", lora_dropout=DROPOUT, exclude_modules=["k_proj"]
        ).train()
        model.save_pretrained(tmp_path / "adapter")
    for name, module in model.named_modules():
        if hasattr(module, "lora_dropout"):
            module.lora_dropout["default"] = SameDropout(
                4 * int(name.split(".")[4]) + SITES[name.split(".")[-1]]
            )
    rng = random.Random(0)
    segments = [
        {
            "token_ids": [rng.randrange(len(VOCAB)) for _ in range(n)],
            "ce_weights": [0] + [rng.randrange(2) for _ in range(n - 2)] + [1],
        }
        for n in (9, 70, 23, 31)
    ]
    count = sum(sum(segment["ce_weights"]) for segment in segments)
    for SameDropout.row, segment in enumerate(segments):
        (
            -logprobs(model, segment["token_ids"]) @ torch.tensor(segment["ce_weights"][1:]).float() / count
        ).backward()
    expected = {
        name.replace(".default", "").replace("vector.weight", "vector"): p.grad
        for name, p in model.named_parameters()
        if p.requires_grad
    }

    (tmp_path / "batch.json").write_text(json.dumps({"segments": segments}))
    for saver in SAVERS:
        spec = {
            "device": f"DEVICE_{DEVICE.upper()}",
            "matmul_precision": "MATMUL_PRECISION_HIGHEST",
            "max_micro_batch_tokens": 999,
            **saver,
        }
        spec["model"] = {"name": str(tmp_path / "model"), "dtype": "DTYPE_FLOAT32", "ac": spec.pop("ac", {})}
        adapter = [] if kind == "full" else [tmp_path / "adapter"]
        if adapter:
            spec["model"]["lora"] = {"dropout": DROPOUT}
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        command = [
            bin_dir / "gradient_probe",
            tmp_path / "spec.json",
            tmp_path / "batch.json",
            "1",
            tmp_path,
            *adapter,
        ]
        metrics = json.loads(subprocess.check_output(command, timeout=120))
        assert metrics["microBatches"] == (
            4 if "packing" in saver else 3 if "max_micro_batch_tokens" in saver else 1
        )
        assert largest_relative_error(load_file(tmp_path / "grads.safetensors"), expected) < 1e-4, saver
