"""Measures a CPU rank's peak memory and step time on one long sequence, for each context layout."""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from compare import HERE
from sft import MODEL


def trainers_peak(parent: psutil.Process) -> int:
    peak = 0
    with contextlib.suppress(psutil.Error, OSError):
        for child in parent.children():
            status = Path(f"/proc/{child.pid}/status").read_text().splitlines()
            if child.name() in ("hone-trainer", "hone-worker"):
                peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM"))])
    return peak * 1024


def measure(args: argparse.Namespace, folder: Path, parallel: dict[str, object]) -> str:
    spec = {
        "algorithm": "sft",
        "device": "cpu",
        "max_steps": 1,
        "batch_size": 1,
        "output_dir": "run",
        "model": {"name": MODEL, "seq_len": args.tokens, "lora": {}, "debug": {"num_layers": args.layers}},
        "data": {"path": "rows.jsonl"},
        "ckpt": {"enabled": False},
        "parallel": parallel,
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    command = [args.bin_dir / "hone", "run", folder / "spec.yaml", "--restart"]
    peak = 0
    with (folder / "log").open("w") as log:
        run = psutil.Popen(
            command, stdout=log, stderr=subprocess.STDOUT, env={**os.environ, "OMP_NUM_THREADS": "1"}
        )
        while run.poll() is None:
            peak = max(peak, trainers_peak(run))
            time.sleep(0.05)
    if run.returncode != 0:
        raise SystemExit((folder / "log").read_text())
    trace = map(json.loads, (folder / "run" / "training_trace.jsonl").read_text().splitlines())
    step = next(line for line in trace if line["event"] == "step")
    sent = step.get("rank_sent_bytes", 0)
    return (
        f"{step['tokens']} tokens, peak {peak / 1e6:.0f} MB, {step['seconds']:.1f} s, "
        f"sent {sent / 1e6:.0f} MB, loss {step['loss']:.6f}, gradient norm {step['grad_norm']:.6f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--cp", type=int, nargs="+", default=[2, 4])
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Each of these words is one token, and the chat template adds a few dozen.
        row = {"prompt": " one two" * ((args.tokens - 1100) // 2), "answer": " three four" * 512}
        (folder / "rows.jsonl").write_text(json.dumps(row) + "\n")
        print(f"one rank: {measure(args, folder, {})}", flush=True)
        for cp in args.cp:
            for style in ("ring", "ulysses"):
                layout = {"trainers": cp, "dp_replicate": cp, "cp": cp, "cp_style": style}
                print(f"{style} on {cp}: {measure(args, folder, layout)}", flush=True)


if __name__ == "__main__":
    main()
