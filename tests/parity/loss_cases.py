"""Batches of episodes, and the trainer's steps on them next to PyTorch's."""

import copy
import json
import random
import subprocess

import torch
from parity.oracles import DEVICE, FAMILIES, load, logprobs, with_random_adapter
from parity.test_gradients import largest_relative_error, trained
from safetensors.torch import load_file
from support.tiny_models import VOCAB, save_tiny_model

TEMPERATURE = 0.7
RATE = 0.05


def path_ids(segments, index):
    return [] if index < 0 else path_ids(segments, segments[index]["parent"]) + segments[index]["token_ids"]


def scored(model, segments, index, temperature=TEMPERATURE):
    """A segment's log-probs, from a row of its own."""
    return logprobs(model, path_ids(segments, index), temperature)[-len(segments[index]["token_ids"]) :]


@torch.no_grad()
def make_forest(model, shape, seed=0, replies=False, old=True):
    """`shape` has each segment's parent, length and sample, which is None for a prompt."""
    rng, segments, advantages = random.Random(seed), [], {}
    for parent, length, sample in shape:
        segment = {"parent": parent, "token_ids": [rng.randrange(len(VOCAB)) for _ in range(length)]}
        segments.append(segment)
        if sample is None:
            continue
        exact, drift = scored(model, segments, len(segments) - 1).tolist(), rng.gauss(0, 0.25)
        reply = [replies and length // 3 <= i < length // 2 for i in range(length)]
        segment["sample"] = sample
        segment["logprobs"] = [0 if r else x + rng.gauss(0, 0.5) for x, r in zip(exact, reply, strict=True)]
        segment["advantages"] = [advantages.setdefault(sample, rng.gauss(0, 1))] * length
        segment["rl_weights"] = [float(not r) for r in reply]
        if old:
            segment["old_logprobs"] = [x + drift + rng.gauss(0, 0.2) for x in exact]
    return segments


class Trial:
    """A policy, and the copy of it that a run starts from."""

    def __init__(self, bin_dir, folder, adapter=None):
        self.probe, self.folder = bin_dir / "gradient_probe", folder
        self.model = load(save_tiny_model(folder / "model", **FAMILIES["qwen3"]))
        self.adapter = []
        if adapter is not None:
            self.model = with_random_adapter(self.model, **adapter)
            self.model.save_pretrained(folder / "adapter")
            self.adapter = [folder / "adapter"]
        self.start = copy.deepcopy(self.model)

    def run(self, segments, loss, steps=1, tokens=4096, chunk=1024, **settings):
        """Plain SGD, so that the change of the weights is the sum of the gradients."""
        spec = {
            "device": f"DEVICE_{DEVICE.upper()}",
            "matmul_precision": "MATMUL_PRECISION_HIGHEST",
            "max_micro_batch_tokens": tokens,
            "model": {
                "name": str(self.folder / "model"),
                "dtype": "DTYPE_FLOAT32",
                "fused_lm_head_token_chunk_size": chunk,
            },
            "loss": loss,
            "optim": {
                "type": "OPTIMIZER_TYPE_SGD",
                "lr": RATE,
                "momentum": 0,
                "weight_decay": 0,
                "max_norm": 0,
            },
            **settings,
        }
        files = [self.folder / "spec.json", self.folder / "batch.json"]
        files[0].write_text(json.dumps(spec))
        files[1].write_text(json.dumps({"segments": segments, "temperature": TEMPERATURE}))
        command = [self.probe, *files, str(steps), self.folder, *self.adapter]
        return [json.loads(line) for line in subprocess.check_output(command, timeout=120).splitlines()]

    def torch_step(self, loss):
        loss.backward()
        with torch.no_grad():
            for parameter in trained(self.model).values():
                parameter -= RATE * parameter.grad
        self.model.zero_grad()
        return loss.item()

    def error(self):
        """Of the trainer's change to each tensor, against that of the `torch_step`s."""
        start, ours = trained(self.start), load_file(self.folder / "weights.safetensors")
        ours = {name.replace("_vector", "_vector.weight"): value for name, value in ours.items()}  # DoRA
        return largest_relative_error(
            {name: value - start[name] for name, value in ours.items()},
            {name: value - start[name] for name, value in trained(self.model).items()},
        )
