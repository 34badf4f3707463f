"""Sets `hone plan`'s least memory against the smallest cap under which each run really finishes.

On a CPU the cap is a control group, made inside one that you may write to. With --gpu it is what
another process leaves free.
"""

import argparse
import contextlib
import json
import math
import os
import random
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from gpu import gpu_held_to

ROOT = Path(__file__).resolve().parent.parent
GIB = 1 << 30
# Under this share of the least memory, hone refuses to start.
LOWEST_CAP = 0.912
HIGHEST_CAP = 1.44

SIZES = {"hidden_size": 512, "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64}
SMALL = {**SIZES, "num_hidden_layers": 8, "intermediate_size": 2048, "vocab_size": 16384}
EXPERTS = {"num_experts": 16, "num_experts_per_tok": 2, "moe_intermediate_size": 384}
MODELS: dict[str, dict[str, Any]] = {
    "small": {**SMALL, "model_type": "llama"},
    "wide": {**SMALL, "model_type": "qwen3", "hidden_size": 1024, "intermediate_size": 4096},
    "deep": {**SMALL, "model_type": "qwen2", "num_hidden_layers": 20, "intermediate_size": 1280},
    "wordy": {**SMALL, "model_type": "qwen3", "vocab_size": 151936, "tie_word_embeddings": True},
    "experts": {**SMALL, **EXPERTS, "model_type": "qwen3_moe"},
    "hybrid": {**SMALL, "model_type": "qwen3_5_text", "linear_num_key_heads": 8, "linear_num_value_heads": 8},
}
LORA = "model.lora.rank=16"
NF4 = f"{LORA} model.quantization=nf4"
# The algorithm, the model, the length and further settings.
CASES = [
    ("sft", "small", 256, ""),
    ("sft", "small", 1024, "optim.type=adamw_8bit"),
    ("sft", "small", 512, "model.optimization_dtype=bfloat16"),
    ("sft", "small", 256, "parallel.trainers=2"),
    ("sft", "small", 4096, LORA),
    ("sft", "small", 2048, f"{LORA} model.ac.mode=none"),
    ("sft", "wide", 256, "optim.type=lion"),
    ("sft", "wide", 256, LORA),
    ("sft", "wide", 256, "model.lora.rank=64 model.lora.use_dora=true"),
    ("sft", "wide", 512, NF4),
    ("sft", "wordy", 512, LORA),
    ("sft", "wordy", 512, f"{LORA} model.fused_lm_head_token_chunk_size=128"),
    ("sft", "experts", 256, ""),
    ("sft", "experts", 512, LORA),
    ("sft", "hybrid", 1024, LORA),
    ("grpo", "small", 256, ""),
    ("grpo", "small", 2048, LORA),
    ("grpo", "wide", 256, LORA),
    ("grpo", "wide", 256, NF4),
    ("grpo", "small", 256, f"{LORA} placement=split"),
    ("grpo", "experts", 256, LORA),
    ("grpo", "hybrid", 256, LORA),
    ("sft", "deep", 512, ""),
    ("sft", "deep", 1536, NF4),
    ("sft", "hybrid", 384, ""),
    ("grpo", "wordy", 384, LORA),
]
COMPLETION = 4


def save_model(name: str, folder: Path) -> None:
    config = transformers.AutoConfig.for_model(**MODELS[name], max_position_embeddings=1 << 16)
    config.eos_token_id = None
    transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(folder)
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{i}": i for i in range(config.vocab_size)}, "w0")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w0").save_pretrained(folder)


def write_spec(folder: Path, algorithm: str, model: Path, length: int) -> Path:
    """Each sequence fills model.seq_len."""
    draw = random.Random(0)
    column, tokens = ("text", length) if algorithm == "sft" else ("prompt", length - COMPLETION)
    rows = [{column: " ".join(f"w{draw.randrange(2, 16384)}" for _ in range(tokens))} for _ in range(4)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    spec: dict[str, Any] = {"algorithm": algorithm, "max_steps": 2, "output_dir": "run"}
    spec |= {"model": {"name": str(model), "seq_len": length}, "data": {"path": "rows.jsonl"}}
    if algorithm == "sft":
        spec["batch_size"] = 2
    else:
        spec["rewards"] = [{"type": "random"}]
        spec["rollout"] = {"prompts_per_step": 1, "group_size": 2, "max_tokens": COMPLETION}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


@contextlib.contextmanager
def control_group(parent: Path, gib: float) -> Iterator[list[str]]:
    """Gives the words that start a command inside it."""
    (group := parent / f"hone-cap-{os.getpid()}").mkdir()
    try:
        for name in ("memory.max", "memory.limit_in_bytes"):
            if (group / name).exists():
                (group / name).write_text(str(int(gib * GIB)))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        while (group / "cgroup.procs").read_text():
            pass
        group.rmdir()


def finishes(args: argparse.Namespace, command: list[str], run: Path, gib: float) -> bool:
    shutil.rmtree(run, ignore_errors=True)
    with gpu_held_to(gib) if args.gpu else control_group(args.cgroup, gib) as prefix:
        ran = subprocess.run(
            [*(prefix or []), "timeout", "-s", "KILL", "120", *command], capture_output=True, text=True
        )
    if ran.returncode == 2:
        raise RuntimeError(ran.stderr)
    return ran.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--cgroup", type=Path, help="a folder of the memory controller, with no swap")
    where.add_argument("--gpu", action="store_true")
    parser.add_argument("--bin-dir", type=Path, default=ROOT / "build" / "bin")
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--halvings", type=int, default=4)
    args = parser.parse_args()
    torch.manual_seed(0)
    print("| Case | Plan, GiB | Smallest cap, GiB | Error |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for algorithm, model, length, settings in (CASES[i] for i in args.cases):
            if not (folder / model).exists():
                save_model(model, folder / model)
            words = [str(write_spec(folder, algorithm, folder / model, length)), *settings.split()]
            words.append(f"device={'cuda' if args.gpu else 'cpu'}")
            hone = str(args.bin_dir / "hone")
            least = json.loads(subprocess.check_output([hone, "plan", *words, "--json"]))["least_gib"]
            fails, works = LOWEST_CAP * least, HIGHEST_CAP * least
            for _ in range(args.halvings):
                cap = math.sqrt(fails * works)
                ended = finishes(args, [hone, "run", *words, "--max-restarts=0"], folder / "run", cap)
                fails, works = (fails, cap) if ended else (cap, works)
            # The search never tried its own two ends.
            untried = works == HIGHEST_CAP * least or (
                fails == LOWEST_CAP * least
                and finishes(args, [hone, "run", *words, "--max-restarts=0"], folder / "run", fails)
            )
            error = "out of range" if untried else f"{least / works - 1:+.0%}"
            print(
                f"| {algorithm} {model} {length} {settings} | {least:.3f} | {works:.3f} | {error} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
