"""Prints the table of docs/scaling.md: a projection from measured parts, and not a measurement."""

import argparse
import math

from shapes import SHAPES, WORKLOADS, Shape

GB = 1e9
SHAPE, SHARE = SHAPES["qwen3-4b"], WORKLOADS["math"]
GPUS_IN_A_MACHINE = 8

# Measured. The page says where.
GENERATE_SECONDS = 5.31
TRAIN_LORA_SECONDS = 4.88
ORCHESTRATOR_TOKENS_PER_SECOND = 1.28e6
DELTA_SHARE = 0.042
APPLY_RATE = 5.2 * GB
GLOO_RATE = 2.3 * GB

FULL_OVER_LORA = 1.5  # three products for each weight, against two
BATCH_BYTES_PER_TOKEN = 16  # an id, a log-prob, an advantage and a weight


def matrix_weights(shape: Shape) -> tuple[int, int]:
    """In the layers, and in a tied embedding."""
    widths = 2 * (shape.num_attention_heads + shape.num_key_value_heads) * shape.head_dim
    layer = shape.hidden_size * (widths + 3 * shape.intermediate_size)
    return shape.num_hidden_layers * layer, shape.hidden_size * shape.vocab_size


def shard_bytes(shape: Shape, shards: int, rounds: int, value_bytes: int) -> float:
    """What a rank sends within its replica in a step of full fine-tuning, with fp32 gradients."""
    layers, embedding = matrix_weights(shape)
    whole = rounds * layers * (2 * value_bytes + 4) + embedding * (value_bytes + 4)
    return whole * (shards - 1) / shards


def replica_bytes(shape: Shape, shards: int, replicas: int) -> float:
    return 2 * 4 * sum(matrix_weights(shape)) / shards * (replicas - 1) / replicas


def project(gpus: int, args: argparse.Namespace) -> dict[str, str]:
    ranks = gpus // 2
    shards = min(ranks, GPUS_IN_A_MACHINE)
    sampled = SHARE.prompts * SHARE.group_size * SHARE.completion_tokens
    rows = sampled + SHARE.prompts * SHARE.prompt_tokens
    within = shard_bytes(SHAPE, shards, math.ceil(rows / args.micro_batch), value_bytes=2)
    between = replica_bytes(SHAPE, shards, ranks // shards)
    batch = ranks * rows * BATCH_BYTES_PER_TOKEN
    snapshot = 2 * sum(matrix_weights(SHAPE))
    delta = DELTA_SHARE * snapshot

    transfers = within / (args.nvlink * GB) + between / (args.network * GB)
    transfers += min(ranks - 1, 4) * math.ceil(math.log(ranks, 4)) * batch / GLOO_RATE
    over_pcie = snapshot / (args.pcie * GB)
    trainer = FULL_OVER_LORA * TRAIN_LORA_SECONDS + transfers + 2 * over_pcie
    server = GENERATE_SECONDS + over_pcie
    update = delta / (args.network * GB) + snapshot / APPLY_RATE
    orchestrator = ranks * sampled / ORCHESTRATOR_TOKENS_PER_SECOND
    # Two steps are under way at once, and each goes through all four.
    step = max(trainer, server, orchestrator, (trainer + server + orchestrator + update) / 2)
    return {
        "trainer ranks (replicas x shards)": f"{ranks // shards} x {shards}",
        "completions in a step": f"{ranks * SHARE.prompts * SHARE.group_size:,}",
        "a rank sends within its machine": f"{within / GB:.0f} GB",
        "a rank sends to other replicas": f"{between / GB:.1f} GB",
        "the batch": f"{batch / 1e6:.0f} MB",
        "a server receives": f"{delta / GB:.2f} GB",
        "the trainer's time (of which transfers)": f"{trainer:.1f} s ({transfers:.1f})",
        "a server's time": f"{server:.1f} s",
        "the weights' way to a server": f"{update:.1f} s",
        "the orchestrator's time": f"{orchestrator:.1f} s",
        "**projected step**": f"**{step:.1f} s**",
        "sampled tokens a second for each GPU": f"{ranks * sampled / step / gpus:,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--gpus", type=int, nargs="+", default=[8, 64, 512], choices=[2**n for n in range(2, 13)]
    )
    parser.add_argument("--nvlink", type=float, default=300, help="GB/s from a GPU, within a machine")
    parser.add_argument("--network", type=float, default=35, help="GB/s from a GPU, between machines")
    parser.add_argument("--pcie", type=float, default=25, help="GB/s between a GPU and its host")
    parser.add_argument("--micro-batch", type=int, default=16384, help="tokens")
    args = parser.parse_args()
    columns = [project(gpus, args) for gpus in args.gpus]
    print("| GPUs |", " | ".join(map(str, args.gpus)), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name in columns[0]:
        print("|", name, "|", " | ".join(column[name] for column in columns), "|")


if __name__ == "__main__":
    main()
