"""The orchestrator's throughput and memory with many rollout servers that cost nothing.

Each simulated worker has its own connection, lease and heartbeats. The orchestrator does all of its real
work: it tokenizes, decodes, scores, journals, keeps batches, and writes the rollouts and the trace.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parent.parent
VOCAB = 49152
WORKLOADS = {
    "throughput": {"steps": 60, "prompts_per_step": 256, "group_size": 8, "max_tokens": 256},
    "memory": {"steps": 10_000, "prompts_per_step": 16, "group_size": 4, "max_tokens": 32},
}


def write_spec(folder: Path, model: str, workload: dict[str, int]) -> Path:
    rows = ({"prompt": f"What is {i} times {i + 7}?", "answer": i * (i + 7)} for i in range(5000))
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    rollout = dict(workload)
    spec = {
        "max_steps": rollout.pop("steps"),
        "output_dir": "run",
        "placement": "split",
        "model": {"name": model, "lora": {"rank": 16}},
        "data": {"path": "train.jsonl"},
        "rewards": [{"type": "math"}, {"type": "random"}],
        "rollout": rollout,
        "ckpt": {"interval": max(5, workload["steps"] // 100)},
        "log": {"level": "warning"},
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


def follow(orchestrator: psutil.Process, run: Path) -> list[dict[str, Any]]:
    """Each step's line of the trace, with the orchestrator's memory and CPU time soon after it."""
    steps: list[dict[str, Any]] = []
    while not (run / "training_trace.jsonl").exists() and orchestrator.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.05)
    with (run / "training_trace.jsonl").open() as trace:
        text = ""
        while orchestrator.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
            text += trace.read()
            *lines, text = text.split("\n")
            use = {"mib": orchestrator.memory_info().rss / 2**20, "cpu": sum(orchestrator.cpu_times()[:2])}
            for line in map(json.loads, lines):
                if line["event"] == "step" and use["mib"] > 0:
                    steps.append({**line, **use})
                    (run / "rollouts" / f"step_{line['step']}.jsonl").unlink()
    return steps


def measure(programs: Path, spec: Path, servers: int) -> list[dict[str, Any]]:
    command = [str(programs / "hone-orchestrator"), "--spec", str(spec)]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True)]
    try:
        assert started[0].stdout is not None
        address = started[0].stdout.readline().strip()
        orchestrator = psutil.Process(started[0].pid)
        for role, count in (("rollout", servers), ("trainer", 1)):  # nothing starts without the trainer
            workers = [str(programs / "simulated_worker"), address, role, str(count), str(VOCAB)]
            started.append(subprocess.Popen(workers, stdout=subprocess.DEVNULL, text=True))
            deadline = time.monotonic() + 60
            while sum(each.status == "ESTABLISHED" for each in orchestrator.net_connections()) < servers:
                if time.monotonic() > deadline:
                    raise SystemExit(f"the orchestrator never had {servers} connections")
                time.sleep(0.2)
        steps = follow(orchestrator, spec.parent / "run")
        if any(process.wait(30) != 0 for process in started):
            raise SystemExit("the run failed, or lost a worker")
        return steps
    finally:
        for process in started:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--servers", type=int, default=256)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for its tokenizer")
    parser.add_argument("--programs", type=Path, default=ROOT / "build" / "bin")
    args = parser.parse_args()
    workload = WORKLOADS[args.workload] | ({"steps": args.steps} if args.steps else {})
    with tempfile.TemporaryDirectory() as folder:
        steps = measure(args.programs, write_spec(Path(folder), args.model, workload), args.servers)

    # The last steps were sampled ahead, so they would flatter the rate.
    first, *timed = steps[len(steps) // 10 : -3]
    tokens, seconds = sum(step["tokens"] for step in timed), timed[-1]["time"] - first["time"]
    cores = (timed[-1]["cpu"] - first["cpu"]) / seconds
    print(f"{tokens / seconds:,.0f} tokens/s and {len(timed) / seconds:.1f} steps/s, on {cores:.2f} cores")
    tenth = max(1, len(steps) // 10)
    for start in range(0, len(steps) - tenth + 1, tenth):
        part = steps[start : start + tenth]
        print(f"up to step {part[-1]['step']:6}: at most {max(step['mib'] for step in part):.1f} MiB")


if __name__ == "__main__":
    main()
