"""Step time with a reward that sleeps 2 s for each group, beside the same run with an instant one."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml  # type: ignore[import-untyped]

HERE = Path(__file__).resolve().parent
DEMO = HERE.parent / "configs" / "demo"
# The pool of Python workers grows and the pipeline fills.
WARM_UP_STEPS = 3


def step_seconds(sleep: float, args: argparse.Namespace) -> list[float]:
    """The demo's model and prompts. Rewards are noise and the rate is tiny, so the work stays the same."""
    spec = yaml.safe_load((DEMO / "demo.yaml").read_text())
    del spec["eval"]
    spec["data"]["path"] = "train.jsonl"
    spec["rollout"] |= {"prompts_per_step": args.prompts, "max_staleness": args.staleness}
    reward = {"type": "python", "import_path": "reward_functions.noise", "kwargs": {"sleep": sleep}}
    spec |= {"max_steps": args.steps, "output_dir": "run", "rewards": [reward], "optim": {"lr": 1e-9}}
    spec |= {"python": {"path": [str(HERE)]}, "ckpt": {"enabled": False}}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        subprocess.check_call([sys.executable, DEMO / "make_data.py", work])
        (work / "spec.yaml").write_text(yaml.safe_dump(spec))
        subprocess.check_call([args.bin_dir / "hone", "run", work / "spec.yaml"], stdout=sys.stderr)
        events = map(json.loads, (work / "run" / "training_trace.jsonl").read_text().splitlines())
        return [event["seconds"] for event in events if event["event"] == "step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, default=HERE.parent / "build" / "bin")
    parser.add_argument("--prompts", type=int, default=2, help="enough for a step of 2 s or more")
    parser.add_argument("--staleness", type=int, default=2)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    # The last steps have nothing left to sample.
    steady = slice(WARM_UP_STEPS, args.steps - args.staleness - 1)
    for _ in range(args.rounds):
        for sleep in (0, 2):
            before = os.times()
            seconds = step_seconds(sleep, args)
            user, system, elapsed = (now - then for now, then in zip(os.times()[2:], before[2:], strict=True))
            each = sum(seconds[steady]) / len(seconds[steady])
            # A shared machine's speed drifts, but only waiting leaves its cores idle.
            cores = f"{(user + system) / elapsed:.2f} cores busy"
            print(f"sleep {sleep} s: {each:.2f} s a step, {sum(seconds):.1f} s in all, {cores}", flush=True)


if __name__ == "__main__":
    main()
