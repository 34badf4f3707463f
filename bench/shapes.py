"""The models and workloads of `hone bench`, and the least time that a step of one can take."""

from typing import NamedTuple


class Shape(NamedTuple):
    model_type: str
    num_hidden_layers: int
    hidden_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    intermediate_size: int
    vocab_size: int


class Workload(NamedTuple):
    prompts: int
    group_size: int
    prompt_tokens: int
    completion_tokens: int


class Rates(NamedTuple):
    flops: float
    bytes_per_second: float
    bytes_per_value: int


SHAPES = {
    "smollm2-135m": Shape("llama", 30, 576, 9, 3, 64, 1536, 49152),
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 16, 8, 128, 3072, 151936),
    "qwen3-4b": Shape("qwen3", 36, 2560, 32, 8, 128, 9728, 151936),
}
WORKLOADS = {
    "laptop": Workload(2, 8, 96, 32),
    "math": Workload(32, 8, 256, 512),
    "long-prompt": Workload(8, 16, 2048, 128),
}


def floor_seconds(shape: Shape, work: Workload, rates: Rates) -> float:
    """Counts each prompt once, and nothing for the adapter or for anything but matrix products."""
    q_width = shape.num_attention_heads * shape.head_dim
    kv_width = shape.num_key_value_heads * shape.head_dim
    layer_weights = shape.hidden_size * (2 * q_width + 2 * kv_width + 3 * shape.intermediate_size)
    body = shape.num_hidden_layers * layer_weights
    head = shape.hidden_size * shape.vocab_size

    sequences = work.prompts * work.group_size
    prompted = work.prompts * work.prompt_tokens
    sampled = sequences * work.completion_tokens
    flops_per_key = 4 * shape.num_hidden_layers * q_width
    prompt_attention = flops_per_key * prompted * work.prompt_tokens / 2
    sampled_attention = flops_per_key * sampled * (work.prompt_tokens + work.completion_tokens / 2)

    def to_read(values: float) -> float:
        return values * rates.bytes_per_value / rates.bytes_per_second

    prefill = (2 * body * prompted + prompt_attention) / rates.flops
    decode_step = max(to_read(body + head), 2 * (body + head) * sequences / rates.flops)
    decode_step += to_read(2 * shape.num_hidden_layers * kv_width * (prompted + sampled / 2))
    # A frozen weight takes two products, and attention's backward pass 2.5 times its forward one.
    train = 4 * (body * (prompted + sampled) + head * sampled) + 3.5 * (prompt_attention + sampled_attention)
    return prefill + work.completion_tokens * decode_step + train / rates.flops
