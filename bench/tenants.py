"""Times four small GRPO runs on one worker: all at once, and one after another."""

import argparse
import contextlib
import json
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from shapes import SHAPES

HERE = Path(__file__).resolve().parent
TENANTS = [
    ["model.lora.rank=8", "optim.max_norm=0.5"],
    ["model.lora.rank=16", "loss.type=clip", "scheduler.type=cosine"],
    ["model.lora.rank=16", "optim.type=lion", "loss.type=ipo"],
    ["model.lora.rank=32", "optim.type=sgd", "scheduler.type=linear"],
]


def write_inputs(root: Path, args: argparse.Namespace) -> Path:
    """Random weights and rewards. With no end token, every completion runs to `max_tokens`."""
    shape = SHAPES[args.shape]
    words = [f"w{i}" for i in range(shape.vocab_size)]
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "unk_token": "w0", "vocab": {word: i for i, word in enumerate(words)}},
    }
    (root / "model").mkdir(parents=True)
    (root / "model" / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {**shape.config(), "tie_word_embeddings": True, "rope_theta": 10000}
    (root / "model" / "config.json").write_text(json.dumps(config))
    draw = random.Random(0)
    rows = ({"prompt": " ".join(draw.choices(words, k=args.prompt_tokens))} for _ in range(64))
    (root / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    model = {"name": "./model", "lora": {}, "debug": {"random_init": True}}
    rollout = {"prompts_per_step": args.prompts, "group_size": args.group_size, "max_tokens": args.max_tokens}
    spec = {
        "max_steps": args.steps,
        "model": {**model, "seq_len": args.prompt_tokens + args.max_tokens},
        "data": {"path": "prompts.jsonl"},
        "rewards": [{"type": "random"}],
        "rollout": {**rollout, "max_staleness": args.staleness},
        "ckpt": {"enabled": False},
    }
    (root / "spec.yaml").write_text(json.dumps(spec))
    return root / "spec.yaml"


@contextlib.contextmanager
def service(bin_dir: Path, folder: Path) -> Iterator[str]:
    """An orchestrator and one worker. It yields the address."""
    with contextlib.ExitStack() as stack:

        def start(program: str, *flags: object) -> subprocess.Popen[str]:
            command = map(str, [bin_dir / program, "--log-level", "error", *flags])
            process = stack.enter_context(subprocess.Popen(list(command), stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            return process

        places = ["--state-dir", folder / "state", "--data-root", folder / "root"]
        orchestrator = start("hone-orchestrator", *places, "--max-concurrent-runs", len(TENANTS))
        assert orchestrator.stdout is not None
        address = orchestrator.stdout.readline().strip()
        start("hone-worker", "--orchestrator", address)
        yield address


def seconds_for(tenants: list[list[str]], hone: Path, spec: Path, address: str) -> float:
    """From submitting them all until the last has exported its adapter."""

    def call(*words: str) -> str:
        env = {**os.environ, "HONE_ORCHESTRATOR": address}
        done = subprocess.run([hone, *words], env=env, capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(done.stderr)
        return done.stdout.strip()

    start = time.monotonic()
    for run in [call("submit", str(spec), *own, "--data-root", str(spec.parent)) for own in tenants]:
        call("watch", run)
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--shape", choices=SHAPES, default="smollm2-135m")
    parser.add_argument("--prompts", type=int, default=1)
    parser.add_argument("--group-size", type=int, default=4)
    parser.add_argument("--prompt-tokens", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--staleness", type=int, default=0)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        spec = write_inputs(Path(name) / "root", args)
        where = args.bin_dir / "hone", spec, stack.enter_context(service(args.bin_dir, Path(name)))
        # The worker keeps the base model, so neither way pays for loading it.
        seconds_for([["max_steps=1"]], *where)
        for _ in range(args.rounds):
            apart = sum(seconds_for([own], *where) for own in TENANTS)
            together = seconds_for(TENANTS, *where)
            print(
                f"one after another {apart:.1f} s, together {together:.1f} s: {together / apart:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
