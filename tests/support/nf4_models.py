"""Models in 4 bits, as transformers makes and saves them with bitsandbytes."""

import shutil

import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig


def load_nf4(folder, **settings):
    defaults = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
    config = BitsAndBytesConfig(load_in_4bit=True, **{**defaults, **settings})
    model = AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=config, dtype=torch.float32, device_map="cpu"
    )
    # In eval mode, bitsandbytes multiplies in bf16 on the processors that have it.
    return model.train()


def save_nf4(model, dense, folder, **settings):
    """`dense` is the folder that has the tokenizer."""
    shutil.copytree(dense, folder, ignore=shutil.ignore_patterns("model*.safetensors*"))
    model.save_pretrained(folder, **settings)
    return folder
