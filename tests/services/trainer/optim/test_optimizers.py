"""Each optimizer and schedule against another library's, on the same gradients."""

import json
import subprocess

import bitsandbytes
import pytest
import torch
import transformers
from lion_pytorch import Lion
from peft import LoraConfig, get_peft_model
from peft.optimizers import create_loraplus_optimizer
from safetensors.torch import load_file, save_file
from support.runs import DEVICE
from torch.optim import _muon

STEPS = 20
LR = 1e-2
DECAY = 0.1
SHAPES = {
    "model.embed_tokens.weight": (700, 400),
    "model.layers.0.wide.weight": (48, 128),
    "model.layers.0.tall.weight": (131, 37),
    "model.layers.0.small.weight": (5, 3),
    "model.layers.0.row.weight": (1, 9),
    "model.norm.weight": (37,),
    "lm_head.weight": (70, 64),
}
MUON_ROUNDS = [
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
]


class Case:
    """Weights and gradients. About half of the steps are clipped, and some rows have no gradient."""

    def __init__(self, bin_dir, folder, weights=None, steps=STEPS):
        torch.manual_seed(0)
        self.probe, self.folder, self.steps = bin_dir / "optimizer_probe", folder, steps
        self.weights = weights or {
            name: torch.randn(shape).requires_grad_() for name, shape in SHAPES.items()
        }
        self.start = {name: weight.detach().clone() for name, weight in self.weights.items()}
        sizes = 2 * torch.rand(steps) / sum(weight.numel() for weight in self.start.values()) ** 0.5
        self.grads = {}
        for name, weight in self.start.items():
            drift = 0.3 * torch.randn_like(weight)
            grads = torch.stack([size * (drift + torch.randn_like(weight)) for size in sizes])
            if "embed" in name:
                grads *= torch.rand(steps, len(weight), 1) < 0.7
            self.grads[name] = grads

    def ours(self, type="adamw", spec=None, **optim):
        optim = {"type": f"OPTIMIZER_TYPE_{type.upper()}", "lr": LR, "weight_decay": DECAY, **optim}
        spec = {"device": f"DEVICE_{DEVICE.upper()}", "max_steps": STEPS, "optim": optim, **(spec or {})}
        (self.folder / "spec.json").write_text(json.dumps(spec))
        save_file(self.start, self.folder / "weights.safetensors")
        save_file(self.grads, self.folder / "grads.safetensors")
        subprocess.run([self.probe, self.folder], check=True, timeout=60)
        return load_file(self.folder / "result.safetensors")

    def theirs(self, *optimizers, max_norm=1.0, scheduler=None):
        norms = []
        for step in range(self.steps):
            for name, weight in self.weights.items():
                weight.grad = self.grads[name][step].clone()
            norms.append(torch.nn.utils.clip_grad_norm_(self.weights.values(), max_norm).item())
            for optimizer in optimizers:
                optimizer.step()
            if scheduler:
                scheduler.step()
        return norms

    def error(self, ours):
        """The largest for any tensor, as a share of how far it moved."""
        return max(
            ((ours[name] - weight).norm() / (weight - self.start[name]).norm()).item()
            for name, weight in self.weights.items()
        )

    def split(self, belongs):
        return (
            [weight for name, weight in self.weights.items() if belongs(name) == side]
            for side in (True, False)
        )


@pytest.fixture
def case(bin_dir, tmp_path):
    return Case(bin_dir, tmp_path)


def is_embedding_or_head(name):
    return "embed" in name or "lm_head" in name


ADAFACTOR = {"relative_step": False, "scale_parameter": False}


@pytest.mark.parametrize(
    ("type", "settings", "library", "arguments"),
    [
        ("adamw", {}, torch.optim.AdamW, {}),
        ("adamw", {"betas1": 0.5, "betas2": 0.8}, torch.optim.AdamW, {"betas": (0.5, 0.8)}),
        ("sgd", {}, torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        ("sgd", {"momentum": 0.5, "nesterov": False}, torch.optim.SGD, {"momentum": 0.5}),
        ("sgd", {"momentum": 0}, torch.optim.SGD, {}),
        ("lion", {"betas2": 0.99}, Lion, {}),
        ("sign_sgd", {}, Lion, {"betas": (0, 0)}),
        ("adafactor", {}, transformers.Adafactor, ADAFACTOR),
        ("adafactor", {"cpu_offload": True}, transformers.Adafactor, ADAFACTOR),
    ],
)
def test_an_optimizer_matches_its_library(case, type, settings, library, arguments):
    ours = case.ours(type, **settings)
    norms = case.theirs(library(case.weights.values(), lr=LR, weight_decay=DECAY, **arguments))
    assert min(norms) < 1 < max(norms)
    assert ours["norm"].tolist() == pytest.approx(norms, rel=1e-4)
    # One sign in six million, of a sum that rounds to either side of 0, makes an error of 5e-4.
    assert case.error(ours) < (1e-3 if type == "lion" else 5e-5)


def test_a_max_norm_of_zero_clips_nothing(case):
    ours = case.ours("sgd", momentum=0, max_norm=0)
    case.theirs(torch.optim.SGD(case.weights.values(), lr=LR, weight_decay=DECAY), max_norm=float("inf"))
    assert case.error(ours) < 5e-5


def newton_schulz_in_float64(momentum, *_):
    u, s, v = torch.linalg.svd(momentum.double(), full_matrices=False)
    s = s / s.norm()
    for a, b, c in MUON_ROUNDS:
        s = a * s + b * s**3 + c * s**5
    return (u * s @ v).float()


def run_both_muons(case):
    matrices, rest = case.split(lambda name: "layers" in name)
    rates = {"lr": LR, "weight_decay": DECAY}
    case.theirs(
        torch.optim.Muon(matrices, momentum=0.8, nesterov=False, adjust_lr_fn="match_rms_adamw", **rates),
        torch.optim.AdamW(rest, betas=(0.9, 0.95), **rates),
    )
    return case.ours("muon", mu=0.8, betas2=0.95)


def test_muon_matches_torch_given_the_same_polynomials(case, monkeypatch):
    monkeypatch.setattr(_muon, "_zeropower_via_newtonschulz", newton_schulz_in_float64)
    assert case.error(run_both_muons(case)) < (5e-5 if DEVICE == "cpu" else 0.05)


def test_muon_goes_the_way_of_torchs_whose_rounds_are_all_alike(case):
    ours = run_both_muons(case)
    for name, start in case.start.items():
        moves = [(end - start).flatten() for end in (ours[name], case.weights[name])]
        assert torch.cosine_similarity(*moves, dim=0) > 0.97


def nearest_codes(values, levels, absmax, codes, block):
    """With bitsandbytes' portable quantizer. Its CPU one first rounds to 65,536 evenly spaced values."""
    quantize = torch.library.get_kernel("bitsandbytes::quantize_blockwise", "XLA").call_boxed
    new_codes, new_absmax = quantize(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), values, levels, block)
    codes.copy_(new_codes)
    absmax.copy_(new_absmax)


@pytest.mark.parametrize("type", ["adamw_8bit", "paged_adamw_8bit"])
def test_8bit_adamw_matches_bitsandbytes(case, monkeypatch, type):
    monkeypatch.setattr("bitsandbytes.backends.cpu.ops._quant_blockwise_fp32_direct", nearest_codes)
    ours = case.ours(type)
    optimizer = bitsandbytes.optim.AdamW8bit(case.weights.values(), lr=LR, weight_decay=DECAY)
    case.theirs(optimizer)
    for name, weight in case.weights.items():
        # In the embedding, a few of their second moments round to 0, and those weights leap.
        assert (ours[name] - weight).abs().quantile(0.999) < 1e-5
        state = optimizer.state[weight]
        assert (f"{name}.exp_avg_codes" in ours) == (state["state1"].dtype == torch.uint8)
        for i, moment in enumerate(["exp_avg", "exp_avg_sq"] if "absmax1" in state else [], 1):
            assert (ours[f"{name}.{moment}_codes"] == state[f"state{i}"]).float().mean() > 0.999
            assert torch.allclose(ours[f"{name}.{moment}_absmax"], state[f"absmax{i}"], rtol=0.02, atol=0)


def test_8bit_adamw_is_near_bitsandbytes_cpu_version_on_dense_gradients(case):
    del case.weights["model.embed_tokens.weight"]
    case.grads["model.embed_tokens.weight"].zero_()
    ours = case.ours("adamw_8bit")
    case.theirs(bitsandbytes.optim.AdamW8bit(case.weights.values(), lr=LR, weight_decay=DECAY))
    assert case.error(ours) < 5e-3


def test_8bit_adamw_stays_near_adamw_where_a_gradient_is_tiny_and_then_absent(case):
    for grads in case.grads.values():
        grads[0] *= 1e3 * 10 ** (-5 * torch.rand_like(grads[0]))
        grads[1:] = 0
    ours = case.ours("adamw_8bit", max_norm=0, weight_decay=0)
    assert max((ours[name] - start).abs().max() for name, start in case.start.items()) < STEPS * LR


def test_the_embedding_and_head_follow_the_schedule_at_their_own_rate(case):
    ours = case.ours(
        embedding_lr=LR / 7, spec={"scheduler": {"type": "SCHEDULER_TYPE_COSINE", "warmup_steps": 3}}
    )
    ends, rest = case.split(is_embedding_or_head)
    optimizer = torch.optim.AdamW(
        [{"params": ends, "lr": LR / 7}, {"params": rest}], lr=LR, weight_decay=DECAY
    )
    case.theirs(optimizer, scheduler=transformers.get_scheduler("cosine", optimizer, 3, STEPS))
    assert case.error(ours) < 1e-4


def test_lora_plus_gives_the_rates_of_peft(bin_dir, tmp_path, tiny_model):
    model = get_peft_model(
        transformers.AutoModelForCausalLM.from_pretrained(tiny_model, dtype=torch.float32),
        LoraConfig(r=3, target_modules="all-linear", use_dora=True, modules_to_save=["lm_head", "norm"]),
    )
    saved_names = {
        name.replace(".modules_to_save", "")
        .replace(".default", "")
        .replace("vector.weight", "vector"): weight
        for name, weight in model.named_parameters()
        if weight.requires_grad
    }
    case = Case(bin_dir, tmp_path, saved_names)
    ours = case.ours(weight_decay=0, spec={"model": {"lora": {"loraplus_lr_ratio": 16}}})
    case.theirs(create_loraplus_optimizer(model, torch.optim.AdamW, lr=LR, loraplus_lr_ratio=16))
    assert case.error(ours) < 5e-5


@pytest.mark.parametrize(
    ("type", "settings", "name", "warmup", "arguments"),
    [
        ("constant", {}, "constant", 0, {}),
        ("constant", {"warmup_steps": 5}, "constant_with_warmup", 5, {}),
        ("linear", {}, "linear", 0, {}),
        ("linear", {"warmup_ratio": 0.25}, "linear", 5, {}),
        ("linear", {"warmup_steps": 4, "decay_steps": 6}, "warmup_stable_decay", 4, {"num_decay_steps": 6}),
        ("cosine", {"warmup_steps": 3}, "cosine", 3, {}),
        ("cosine", {"min_lr": LR / 10}, "cosine_with_min_lr", 0, {"min_lr": LR / 10}),
        (
            "cosine_with_restarts",
            {"warmup_steps": 4, "num_restarts": 4},
            "cosine_with_restarts",
            4,
            {"num_cycles": 4},
        ),
        ("polynomial", {"warmup_steps": 2, "power": 2}, "polynomial", 2, {"power": 2, "lr_end": 0}),
        ("polynomial", {"power": 0.5, "min_lr": LR / 10}, "polynomial", 0, {"power": 0.5, "lr_end": LR / 10}),
        (
            "wsd",
            {"warmup_steps": 2, "min_lr": LR / 10},
            "warmup_stable_decay",
            2,
            {"num_decay_steps": 6, "min_lr_ratio": 0.1},
        ),
        ("wsd", {"stable_ratio": 0.5}, "warmup_stable_decay", 0, {"num_decay_steps": 10}),
    ],
)
def test_a_schedule_matches_transformers(bin_dir, tmp_path, type, settings, name, warmup, arguments):
    case = Case(bin_dir, tmp_path, {"weight": torch.ones(1)}, steps=STEPS + 1)
    ours = case.ours(spec={"scheduler": {"type": f"SCHEDULER_TYPE_{type.upper()}", **settings}})
    if name == "warmup_stable_decay":
        arguments = {**arguments, "decay_type": "linear"}
    optimizer = torch.optim.SGD(case.weights.values(), lr=LR)
    factor = transformers.get_scheduler(name, optimizer, warmup, STEPS, arguments).lr_lambdas[0]
    assert ours["lr"].tolist() == pytest.approx([LR * factor(step) for step in range(STEPS + 1)], abs=1e-15)
