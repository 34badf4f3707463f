"""Runs `hone bench` and TRL one after the other, and sets both against this machine's floor."""

import argparse
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from rates import measure_rates
from shapes import SHAPES, WORKLOADS, Rates, floor_seconds

HERE = Path(__file__).resolve().parent


def last_line(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True).splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--bin-dir", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-trl", action="store_true", help="compare with the floor alone")
    args = parser.parse_args()

    # A shared machine's speed drifts, so the two take turns, and the best of each are compared.
    all_rates, runs = [], []
    for _ in range(args.rounds):
        all_rates.append(measure_rates(args.bin_dir))
        runs.append(
            json.loads(last_line(args.bin_dir / "hone", "bench", args.shape, args.workload, "--json"))
        )
    rates = Rates(*map(max, zip(*all_rates, strict=True)))
    floor = floor_seconds(SHAPES[args.shape], WORKLOADS[args.workload], rates)
    ours = min(runs, key=lambda run: run["step_s"])
    step = ours["step_s"]
    print(f"{args.shape} {args.workload} on {ours['device']}")
    print(
        f"floor {floor:7.2f} s  at {rates.flops / 1e9:.0f} GFLOP/s, {rates.bytes_per_second / 1e9:.1f} GB/s"
    )
    print(
        f"hone  {step:7.2f} s  {step / floor:.2f} times the floor; generate {ours['generate_s']:.2f} s, "
        f"train {ours['train_s']:.2f} s, peak {ours['peak_gib']:.2f} GiB; "
        f"slowest round {max(run['step_s'] for run in runs):.2f} s",
        flush=True,
    )
    if not args.no_trl:
        theirs = float(last_line(sys.executable, HERE / "trl_step.py", args.shape, args.workload))
        print(f"TRL   {theirs:7.2f} s  {theirs / step:.1f} times hone's; version {version('trl')}")


if __name__ == "__main__":
    main()
