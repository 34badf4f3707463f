"""The trainer's packed groups against PyTorch's autograd on one row for each completion."""

import json
import random
import subprocess

import pytest
import torch
from parity.oracles import DEVICE, FAMILIES, all_logprobs, load, logprobs, with_random_adapter
from safetensors.torch import load_file
from support.tiny_models import GPU_SIZES, VOCAB, save_tiny_model

TEMPERATURE = 0.7
LOSS = {"dppo_mask_low": 0.01, "dppo_mask_high": 0.005, "adv_tau": 1.5, "kl_tau": 0.1}
OPTIM = {"lr": 1e-3, "weight_decay": 0.1, "max_norm": 0.05, "betas1": 0.8, "betas2": 0.9}


def make_batch(model, noise=0.5):
    """Two groups whose sampler was off-policy, with a one-token and a masked completion."""
    rng = random.Random(0)
    segments = []
    for prompt_length, lengths in [(19, [1, 9, 33, 4]), (140, [2, 101, 7])]:
        prompt, root = [rng.randrange(len(VOCAB)) for _ in range(prompt_length)], len(segments)
        segments.append({"parent": -1, "token_ids": prompt})
        for length in lengths:
            ids = [rng.randrange(len(VOCAB)) for _ in range(length)]
            exact = logprobs(model, prompt + ids, TEMPERATURE)[-length:].tolist()
            segments.append(
                {
                    "parent": root,
                    "token_ids": ids,
                    "logprobs": [value + rng.gauss(0, noise) for value in exact],
                    "advantages": [rng.gauss(0, 1)] * length,
                    "rl_weights": [0.0 if length == 4 else 1.0] * length,
                }
            )
    return segments


def torch_backward(model, segments, loss_spec=LOSS):
    terms = []
    for segment in segments:
        if not any(segment.get("rl_weights", [])):
            continue
        ids = segment["token_ids"]
        every = all_logprobs(model, segments[segment["parent"]]["token_ids"] + ids, TEMPERATURE)[-len(ids) :]
        new = every[range(len(ids)), ids]
        old, advantage = torch.tensor(segment["logprobs"]), torch.tensor(segment["advantages"])
        rise, delta = new.exp() - old.exp(), new - old
        dropped = torch.where(
            advantage > 0, rise > loss_spec["dppo_mask_high"], rise < -loss_spec["dppo_mask_low"]
        )
        loss = -(~dropped * loss_spec["adv_tau"] * advantage * delta.exp()) + loss_spec["kl_tau"] * delta**2
        entropy = -(every.exp() * every).sum(-1)
        terms.append(torch.stack([loss, entropy, delta.exp() - delta - 1, dropped]))
    means = torch.cat(terms, 1).mean(1)
    means[0].backward()
    return dict(zip(["loss", "entropy", "mismatchKl", "maskedFraction"], means.tolist(), strict=True))


def trained(model):
    return {name.replace(".default", ""): p for name, p in model.named_parameters() if p.requires_grad}


def largest_relative_error(ours, theirs):
    assert ours.keys() == theirs.keys()
    return max(((ours[name] - value).norm() / value.norm()).item() for name, value in theirs.items())


class Case:
    def __init__(self, bin_dir, folder, family, lora, rank=4, **sizes):
        self.probe, self.folder = bin_dir / "gradient_probe", folder
        self.model = load(save_tiny_model(folder / "model", **{**FAMILIES[family], **sizes}))
        self.rank = rank
        self.adapter = [folder / "adapter"] if lora else []
        if lora:
            self.model = with_random_adapter(self.model, r=rank)
            self.model.save_pretrained(folder / "adapter")
        self.segments = make_batch(self.model)

    def run(
        self,
        steps=1,
        tokens=4096,
        chunk=1024,
        dtype="DTYPE_FLOAT32",
        loss=LOSS,
        kernels="KERNELS_AUTO",
        **model,
    ):
        spec = {
            "device": f"DEVICE_{DEVICE.upper()}",
            "matmul_precision": "MATMUL_PRECISION_HIGHEST",
            "max_micro_batch_tokens": tokens,
            "model": {"name": str(self.folder / "model"), "dtype": dtype, "kernels": kernels, **model},
            "loss": loss,
            "optim": OPTIM,
        }
        spec["model"]["fused_lm_head_token_chunk_size"] = chunk
        if self.adapter:
            spec["model"]["lora"] = {"rank": self.rank}
        files = [self.folder / "spec.json", self.folder / "batch.json"]
        files[0].write_text(json.dumps(spec))
        files[1].write_text(json.dumps({"segments": self.segments, "temperature": TEMPERATURE}))
        command = [self.probe, *files, str(steps), self.folder, *self.adapter]
        return [json.loads(line) for line in subprocess.check_output(command, timeout=120).splitlines()]

    def gradient_error(self):
        expected = {name: p.grad for name, p in trained(self.model).items()}
        return largest_relative_error(load_file(self.folder / "grads.safetensors"), expected)


@pytest.mark.parametrize("lora", [True, False], ids=["lora", "full"])
@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_separate_rows(bin_dir, tmp_path, family, lora):
    case = Case(bin_dir, tmp_path, family, lora)
    expected = torch_backward(case.model, case.segments)
    assert 0 < expected["maskedFraction"] < 0.5
    (metrics,) = case.run()
    print(f"relative error: {case.gradient_error():.2g}")
    assert case.gradient_error() < 1e-4
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert int(metrics["trainedTokens"]) == 1 + 9 + 33 + 2 + 101 + 7


@pytest.mark.parametrize(("tokens", "chunk", "micro_batches"), [(1, 0, 6), (250, 7, 2), (50, 1, 5)])
def test_how_a_batch_is_cut_does_not_matter(bin_dir, tmp_path, tokens, chunk, micro_batches):
    case = Case(bin_dir, tmp_path, "qwen3", lora=False)
    expected = torch_backward(case.model, case.segments)
    (metrics,) = case.run(tokens=tokens, chunk=chunk)
    assert metrics["microBatches"] == micro_batches
    assert metrics["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert case.gradient_error() < 1e-4


@pytest.mark.parametrize("lora", [True, False], ids=["lora", "full"])
def test_clipped_adamw_steps_match_torch(bin_dir, tmp_path, lora):
    case = Case(bin_dir, tmp_path, "qwen3", lora)
    parameters = trained(case.model)
    start = {name: p.detach().clone() for name, p in parameters.items()}
    betas = OPTIM["betas1"], OPTIM["betas2"]
    optimizer = torch.optim.AdamW(parameters.values(), OPTIM["lr"], betas, weight_decay=OPTIM["weight_decay"])
    for metrics in case.run(steps=4):
        torch_backward(case.model, case.segments)
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), OPTIM["max_norm"]).item()
        assert norm > OPTIM["max_norm"]
        assert metrics["gradNorm"] == pytest.approx(norm, rel=1e-3)
        optimizer.step()
        optimizer.zero_grad()
    ours = {name: value - start[name] for name, value in load_file(tmp_path / "weights.safetensors").items()}
    assert largest_relative_error(ours, {name: p - start[name] for name, p in parameters.items()}) < 1e-3


@pytest.mark.skipif(DEVICE != "cuda", reason="bf16 needs a GPU: set HONE_TEST_DEVICE=cuda")
@pytest.mark.parametrize("lora", [True, False], ids=["lora", "full"])
@pytest.mark.parametrize("family", ["llama-tied-biased", "qwen3"])
@pytest.mark.parametrize("sizes", [{}, {"rank": 16, **GPU_SIZES}], ids=["awkward", "even"])
@pytest.mark.parametrize("kernels", ["KERNELS_ATEN", "KERNELS_FUSED"])
def test_bf16_gradients_are_within_rounding(bin_dir, tmp_path, family, lora, sizes, kernels):
    # With no trust region, since rounding would move tokens across its edge.
    loss = {**LOSS, "dppo_mask_low": 9, "dppo_mask_high": 9}
    case = Case(bin_dir, tmp_path, family, lora, **sizes)
    torch_backward(case.model, case.segments, loss)
    case.run(dtype="DTYPE_BFLOAT16", loss=loss, kernels=kernels)
    print(f"relative error: {case.gradient_error():.2g}")
    assert case.gradient_error() < 0.06
