"""Models and log-probs from transformers and PEFT, for hone's to be compared with."""

import json
import os

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

DEVICE = os.environ.get("HONE_TEST_DEVICE", "cpu")
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

FAMILIES = {
    "llama": {"family": "llama"},
    "llama-tied-biased": {
        "family": "llama",
        "tie_word_embeddings": True,
        "attention_bias": True,
        "mlp_bias": True,
        "num_key_value_heads": 4,
    },
    "qwen2": {"family": "qwen2", "num_key_value_heads": 1},
    "qwen3": {"family": "qwen3", "head_dim": 24, "tie_word_embeddings": True},
}


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def with_random_adapter(model, **settings):
    torch.manual_seed(1)
    config = {"r": 4, "lora_alpha": 8, "target_modules": "all-linear", "init_lora_weights": False}
    return get_peft_model(model, LoraConfig(**{**config, **settings}))


def all_logprobs(model, ids, temperature=1.0):
    return (model(torch.tensor([ids])).logits[0, :-1] / temperature).log_softmax(-1)


def logprobs(model, ids, temperature=1.0):
    return all_logprobs(model, ids, temperature).gather(1, torch.tensor(ids[1:])[:, None])[:, 0]


def score(hone, folder, model, samples, *flags):
    """What `hone score` prints for the samples, in fp32."""
    file = folder / "samples.jsonl"
    file.write_text("".join(json.dumps({"token_ids": ids}) + "\n" for ids in samples))
    result = hone("score", model, file, *flags, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0, result.stderr
    return [torch.tensor(json.loads(line)["logprobs"]) for line in result.stdout.splitlines()]


@torch.no_grad()
def largest_gap(scored, model, samples):
    pairs = zip(scored, samples, strict=True)
    return max((ours - logprobs(model, ids)).abs().max().item() for ours, ids in pairs)
