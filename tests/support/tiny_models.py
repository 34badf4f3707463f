"""Tiny random models, made and saved by transformers."""

import string

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

SPECIAL = ["<unk>", "<eos>", "<user>", "<assistant>", "<system>"]
VOCAB = [*SPECIAL, *string.ascii_letters, *string.digits, *string.punctuation, " ", "\n"]
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ '<' + m['role'] + '>' + m['content'] + '<eos>' }}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
# The least that all of a GPU's own kernels take, FP8 included.
GPU_SIZES = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 64, "initializer_range": 0.05}


def character_tokenizer():
    characters = Tokenizer(models.WordLevel({token: i for i, token in enumerate(VOCAB)}, unk_token="<unk>"))
    characters.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    characters.decoder = decoders.Fuse()
    characters.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=characters,
        unk_token="<unk>",
        eos_token="<eos>",
        pad_token="<eos>",
        chat_template=CHAT_TEMPLATE,
    )


def save_tiny_model(folder, family="llama", *, dtype=torch.float32, max_shard_size="1GB", **settings):
    defaults = {
        "vocab_size": len(VOCAB),
        "hidden_size": 64,
        "intermediate_size": 104,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 2048,
        "initializer_range": 0.08,
        "bos_token_id": None,
        "eos_token_id": VOCAB.index("<eos>"),
    }
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **{**defaults, **settings}))
    # Norms start at one and biases at zero, which would hide a mix-up of either.
    with torch.no_grad():
        biases = [x for name, x in model.named_buffers() if name.endswith("_bias")]
        for parameter in [*model.parameters(), *biases]:
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    character_tokenizer().save_pretrained(folder)
    return folder
