"""The models and workloads of `hone bench`, and the least time that a step of one can take."""

from typing import Any, NamedTuple

KEY_HEADS = 16
STATE_SIDE = 128


class Shape(NamedTuple):
    model_type: str
    num_hidden_layers: int
    hidden_size: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    intermediate_size: int
    vocab_size: int
    # If set, three layers in four are Gated DeltaNet.
    linear_num_value_heads: int = 0

    def config(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value}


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
    "qwen3.5-0.8b": Shape("qwen3_5_text", 24, 1024, 8, 2, 256, 3584, 248320, 16),
    "qwen3.5-4b": Shape("qwen3_5_text", 32, 2560, 16, 4, 256, 9216, 248320, 32),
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
    heads = shape.linear_num_value_heads
    attending = shape.num_hidden_layers // 4 if heads else shape.num_hidden_layers
    recurrent = shape.num_hidden_layers - attending
    body = shape.hidden_size * (
        attending * ((3 if heads else 2) * q_width + 2 * kv_width)
        + recurrent * ((2 * KEY_HEADS + 3 * heads) * STATE_SIDE + 2 * heads)
        + shape.num_hidden_layers * 3 * shape.intermediate_size
    )
    state = recurrent * heads * STATE_SIDE**2
    head = shape.hidden_size * shape.vocab_size

    sequences = work.prompts * work.group_size
    prompted = work.prompts * work.prompt_tokens
    sampled = sequences * work.completion_tokens
    flops_per_key = 4 * attending * q_width
    prompt_attention = flops_per_key * prompted * work.prompt_tokens / 2
    sampled_attention = flops_per_key * sampled * (work.prompt_tokens + work.completion_tokens / 2)

    def to_read(values: float) -> float:
        return values * rates.bytes_per_value / rates.bytes_per_second

    prefill = ((2 * body + 6 * state) * prompted + prompt_attention) / rates.flops
    decode_step = max(to_read(body + head), 2 * (body + head) * sequences / rates.flops)
    decode_step += to_read(2 * attending * kv_width * (prompted + sampled / 2))
    # Each sequence's state is read and written, in fp32.
    decode_step += 2 * 4 * state * sequences / rates.bytes_per_second
    # A frozen weight takes two products, and attention's backward pass 2.5 times its forward one.
    train = 4 * (body * (prompted + sampled) + head * sampled) + 3.5 * (prompt_attention + sampled_attention)
    train += 18 * state * (prompted + sampled)
    return prefill + work.completion_tokens * decode_step + train / rates.flops
