"""Tiny random models of the families with recurrent layers, experts, latent attention or a tower."""

import torch
from safetensors.torch import load_file, save_file
from support.tiny_models import VOCAB, character_tokenizer, save_tiny_model
from transformers import AutoConfig, AutoModelForImageTextToText

EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QWEN35 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1000.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
# The settings of save_tiny_model for each.
BLOCK_FAMILIES = {
    "qwen3_5": {"family": "qwen3_5_text", **QWEN35},
    "qwen3_moe": {"family": "qwen3_moe", **EXPERTS, "norm_topk_prob": True},
    "qwen3_5_moe": {"family": "qwen3_5_moe_text", **QWEN35, **EXPERTS, "shared_expert_intermediate_size": 40},
    "glm_moe_dsa": {
        "family": "glm_moe_dsa",
        "num_hidden_layers": 3,
        "num_key_value_heads": 4,
        "n_routed_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "first_k_dense_replace": 1,
        "n_group": 4,
        "topk_group": 2,
        "q_lora_rank": 24,
        "kv_lora_rank": 20,
        "qk_nope_head_dim": 12,
        "qk_rope_head_dim": 8,
        "v_head_dim": 16,
        "index_n_heads": 24,
        "index_head_dim": 16,
        "index_topk": 12,
        "indexer_types": ["full", "shared", "full"],
    },
}
IMAGE_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
TOWER = {
    "depth": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_heads": 2,
    "patch_size": 4,
    "num_position_embeddings": 25,
    "initializer_range": 0.08,
}
IMAGE_TEMPLATE = (
    "{% for m in messages %}{{ '<' + m['role'] + '>' }}"
    "{% if m['content'] is string %}{{ m['content'] }}{% else %}{% for part in m['content'] %}"
    "{% if 'image' in part or 'image_url' in part or part['type'] == 'image' %}"
    "<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part['text'] }}{% endif %}"
    "{% endfor %}{% endif %}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def slow_the_decay(tensors):
    """As transformers starts them, most heads forget within a token, which would hide a lost state."""
    slow = {name: torch.linspace(-5, 1, len(x)) for name, x in tensors.items() if name.endswith("A_log")}
    return tensors | slow


def save_tiny_family(folder, name, **settings):
    edit_tensors(save_tiny_model(folder, **{**BLOCK_FAMILIES[name], **settings}), slow_the_decay)
    return folder


def edit_tensors(folder, edit):
    """Replaces a checkpoint's tensors with what `edit` makes of them."""
    path = folder / "model.safetensors"
    save_file({name: x.contiguous() for name, x in edit(load_file(path)).items()}, path, {"format": "pt"})


def save_tiny_multimodal(folder, name="qwen3_5", *, tied=True, **settings):
    """Laid out as the released Qwen3.5 checkpoints are, with their processor's settings."""
    from transformers import Qwen2VLImageProcessor

    text = {
        "vocab_size": len(VOCAB) + len(IMAGE_TOKENS),
        "hidden_size": 64,
        "intermediate_size": 104,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "initializer_range": 0.08,
        "eos_token_id": VOCAB.index("<eos>"),
        "tie_word_embeddings": tied,
        **BLOCK_FAMILIES[name],
        **settings,
    }
    del text["family"]
    keys = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
    config = AutoConfig.for_model(
        name,
        text_config=text,
        vision_config={**TOWER, "out_hidden_size": text["hidden_size"]},
        tie_word_embeddings=tied,
        **{key: len(VOCAB) + i for i, key in enumerate(keys)},
    )
    torch.manual_seed(0)
    model = AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    edit_tensors(folder, slow_the_decay)
    tokenizer = character_tokenizer()
    tokenizer.add_tokens(IMAGE_TOKENS, special_tokens=True)
    tokenizer.chat_template = IMAGE_TEMPLATE
    tokenizer.save_pretrained(folder)
    Qwen2VLImageProcessor(
        patch_size=TOWER["patch_size"],
        size={"shortest_edge": 16 * 16, "longest_edge": 48 * 48},
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    ).save_pretrained(folder)
    return folder
