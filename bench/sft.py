"""Times SFT on a CPU, in hone and in TRL, on the same rows in the same order."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import HERE, last_line

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH = 16


def write_rows(source: Path, count: int, target: Path) -> None:
    with source.open() as lines, target.open("w") as out:
        for row in map(json.loads, itertools.islice(lines, count)):
            prompt = [{"role": "user", "content": row["question"]}]
            completion = [{"role": "assistant", "content": row["answer"]}]
            print(json.dumps({"prompt": prompt, "completion": completion}), file=out)


def time_hone(hone: Path, folder: Path, lora: bool) -> tuple[int, float]:
    """The tokens and seconds of the steps after the first."""
    spec = {
        "algorithm": "sft",
        "device": "cpu",
        "epochs": 1,
        "batch_size": BATCH,
        "output_dir": "run",
        "model": {"name": MODEL, "lora": {} if lora else None},
        "data": {"path": "rows.jsonl", "shuffle": False},
        "ckpt": {"enabled": False},
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    subprocess.run([hone, "run", folder / "spec.yaml", "--restart"], check=True, capture_output=True)
    trace = map(json.loads, (folder / "run" / "training_trace.jsonl").read_text().splitlines())
    steps = [line for line in trace if line["event"] == "step"][1:]
    return sum(step["tokens"] for step in steps), sum(step["seconds"] for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="JSON Lines of question and answer, such as GSM8K")
    parser.add_argument("--bin-dir", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--lora", action="store_true")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument(
        "--trl", nargs="*", default=["{}"], metavar="JSON", help="each is one SFTConfig to time"
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        rows = Path(name) / "rows.jsonl"
        write_rows(args.data, BATCH * args.steps, rows)
        # A shared machine's speed drifts, so hone is timed again before each of TRL's runs.
        for settings in args.trl or [None]:
            tokens, seconds = time_hone(args.bin_dir / "hone", rows.parent, args.lora)
            print(f"hone {tokens / seconds:6.0f} tokens/s", flush=True)
            if settings is None:
                break
            flags = [f"--batch-size={BATCH}", f"--settings={settings}", *(["--lora"] if args.lora else [])]
            theirs = float(last_line(sys.executable, HERE / "trl_sft.py", MODEL, rows, *flags))
            print(f"TRL  {tokens / theirs:6.0f} tokens/s, {theirs / seconds:.2f} times as slow: {settings}")


if __name__ == "__main__":
    main()
