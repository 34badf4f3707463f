"""Trains the demo's task with hone and with TRL, on one loss and the same prompts, and compares the curves.

Each finished run stays in the folder, so running this again does only what is missing.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml  # type: ignore[import-untyped]
from compare import last_line
from curves import Curve, draw, report

HERE = Path(__file__).resolve().parent
DEMO = HERE.parent / "configs" / "demo"
# What hone's workers set for themselves. Without it, a third of TRL's step is page faults.
ALLOCATOR = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=68719476736:glibc.malloc.hugetlb=1"


def write_spec(work: Path, seed: int, steps: int, model: str | None) -> Path:
    """The demo with TRL's default loss, and with rows shuffled here so that both read them in one order."""
    subprocess.check_call([sys.executable, DEMO / "make_data.py", work])
    rows = (work / "train.jsonl").read_text().splitlines(keepends=True)
    random.Random(seed).shuffle(rows)
    (work / "train.jsonl").write_text("".join(rows))

    spec = yaml.safe_load((DEMO / "demo.yaml").read_text())
    del spec["eval"]
    spec["data"] |= {"path": "train.jsonl", "shuffle": False}
    spec["model"]["name"] = model or spec["model"]["name"]
    spec |= {
        "seed": seed,
        "max_steps": steps,
        "device": "cpu",
        "output_dir": "run",
        "ckpt": {"enabled": False},
    }
    spec |= {"loss": {"type": "clip"}, "advantage": {"scale": "group", "filters": []}}
    (work / "spec.yaml").write_text(yaml.safe_dump(spec))
    return work / "spec.yaml"


def run_hone(hone: Path, spec: Path) -> Curve:
    subprocess.check_call([hone, "run", spec], stdout=sys.stderr)
    events = map(json.loads, (spec.parent / "run" / "training_trace.jsonl").read_text().splitlines())
    steps = [event for event in events if event["event"] == "step"]
    start = steps[0]["time"] - steps[0]["seconds"]
    return Curve([step["reward"] for step in steps], [step["time"] - start for step in steps])


def run_trl(hone: Path, spec: Path, micro_batch: int) -> Curve:
    resolved = spec.with_suffix(".json")
    resolved.write_bytes(subprocess.check_output([hone, "config", spec, "--json"]))
    python = ("env", f"GLIBC_TUNABLES={ALLOCATOR}", sys.executable)
    line = last_line(*python, HERE / "trl_learning.py", resolved, "--micro-batch", micro_batch)
    return Curve(**json.loads(line))


def curve_of(trainer: str, seed: int, args: argparse.Namespace) -> Curve:
    file = args.folder / f"{trainer}-seed{seed}-steps{args.steps}.json"
    settings = {"model": args.model, "micro_batch": args.micro_batch if trainer == "TRL" else None}
    if file.exists() and (kept := json.loads(file.read_text()))["settings"] == settings:
        return Curve(**kept["curve"])
    with tempfile.TemporaryDirectory(dir=args.folder) as work:
        hone, spec = args.bin_dir / "hone", write_spec(Path(work), seed, args.steps, args.model)
        curve = run_hone(hone, spec) if trainer == "hone" else run_trl(hone, spec, args.micro_batch)
        written = Path(work) / file.name
        written.write_text(json.dumps({"version": 1, "settings": settings, "curve": curve._asdict()}))
        written.replace(file)
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build" / "learning")
    parser.add_argument("--bin-dir", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--model", help="a hub id or an absolute folder, in place of the demo's")
    parser.add_argument("--micro-batch", type=int, default=16, help="TRL's completions in one backward pass")
    parser.add_argument("--target", type=float, help="default: the best reward that every run reaches")
    args = parser.parse_args()

    args.folder.mkdir(parents=True, exist_ok=True)
    runs: dict[str, list[Curve]] = {"hone": [], "TRL": []}
    for seed in args.seeds:  # in turns, since a shared machine's speed drifts
        for trainer, curves in runs.items():
            curves.append(curve_of(trainer, seed, args))
    print(report(runs, args.target))
    draw(runs, args.folder / "learning.svg")
    print(f"plot: {args.folder / 'learning.svg'}")


if __name__ == "__main__":
    main()
