"""The SFT benchmarks of a GPU: `hone bench SPEC` on random weights."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from compare import last_line
from shapes import SHAPES, Shape

NINE_BILLION = Shape("qwen3", 40, 4096, 32, 8, 128, 12288, 151936)
QLORA = ["model.seq_len=8192", "data.fake.batch_size=1", "model.lora={}", "model.quantization=nf4"]
SHORT = ["model.seq_len=1024", "data.fake.batch_size=32"]
# Each has a shape, overrides, and the GiB of the card that it may use.
RUNS: dict[str, tuple[Shape, list[str], int | None]] = {
    "qwen3-0.6b, length 1,024": (SHAPES["qwen3-0.6b"], SHORT, None),
    "the same, 8-bit AdamW, fused": (
        SHAPES["qwen3-0.6b"],
        [*SHORT, "optim.type=adamw_8bit", "model.kernels=fused"],
        None,
    ),
    "the same, paged": (SHAPES["qwen3-0.6b"], [*SHORT, "optim.type=paged_adamw_8bit"], None),
    "the same, activations offloaded": (SHAPES["qwen3-0.6b"], [*SHORT, "model.ac.offload={}"], None),
    "qwen3-0.6b, length 16,384": (SHAPES["qwen3-0.6b"], ["model.seq_len=16384"], None),
    "9B in NF4, length 8,192, in 16 GiB": (NINE_BILLION, QLORA, 16),
    "the same, fused": (NINE_BILLION, [*QLORA, "model.kernels=fused"], 16),
}


def bench_sft(hone: Path, shape: Shape, overrides: list[str], gib: int | None) -> Any:
    # Holding the rest of the card makes it a smaller one.
    ballast = (
        None
        if gib is None
        else torch.empty(max(0, torch.cuda.mem_get_info()[0] - gib * 2**30), dtype=torch.uint8, device="cuda")
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = {**shape.config(), "tie_word_embeddings": shape != NINE_BILLION}
        (folder / "config.json").write_text(json.dumps(config))
        spec = {"algorithm": "sft", "model": {"name": name, "debug": {"random_init": True}}}
        (folder / "spec.yaml").write_text(json.dumps(spec))
        figures = json.loads(last_line(hone, "bench", folder / "spec.yaml", *overrides, "--json"))
    del ballast
    torch.cuda.empty_cache()
    return figures
