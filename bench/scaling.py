"""Sharded training on a CPU: two one-core ranks against one, and a rank's memory among four."""

import argparse
import contextlib
import json
import os
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from shapes import SHAPES

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests"))
# The tests' orchestrator sends one command at a time, so the ranks can be measured in between.
from support.fake_orchestrator import FakeOrchestrator, Worker, run_spec  # noqa: E402
from support.ranks import FakeRanks  # noqa: E402

MIB = 1 << 20


@contextlib.contextmanager
def pinned_ranks(bin_dir: Path, count: int, folder: Path) -> Iterator[Any]:
    """Each has one core, for all of its threads."""
    cores = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        orchestrator = FakeOrchestrator()
        stack.callback(orchestrator.stop)

        def start(env: dict[str, str]) -> Any:
            pin = ["taskset", "-c", str(cores[int(env["RANK"]) % len(cores)])]
            command = [*pin, bin_dir / "hone-trainer", "--orchestrator", orchestrator.address]
            worker = Worker(
                command, Path(tempfile.mkdtemp(dir=folder)) / "log", {**env, "OMP_NUM_THREADS": "1"}
            )
            stack.callback(worker.stop)
            return worker

        yield FakeRanks(start, orchestrator, count)


def train(ranks: Any, step: int, rows: int, longest: int) -> int:
    """Takes a step, and gives its tokens. Rows differ in length, and their first third is a prompt."""
    draw = random.Random(step)
    lengths = [draw.randint(longest // 3, longest) for _ in range(rows)]
    segments = [
        {"token_ids": draw.choices(range(1000), k=n), "ce_weights": [0] * (n // 3) + [1] * (n - n // 3)}
        for n in lengths
    ]
    batch = {"format_version": 1, "step": step, "tokens": {"segments": segments}}
    ranks.send(train_batch={"delivery": {"batch": batch}, "unserved": True})
    event = ranks.leases[0].events.get(timeout=3600)
    if not event.HasField("batch_trained"):
        raise RuntimeError(event.failure.message)
    return sum(lengths)


def timed_step(ranks: Any, step: int, args: argparse.Namespace) -> tuple[int, float, float]:
    """Its tokens, its seconds, and those of the ranks' CPU time."""

    def cpu_seconds() -> float:
        return float(sum(sum(psutil.Process(worker.process.pid).cpu_times()[:2]) for worker in ranks.workers))

    start, used = time.perf_counter(), cpu_seconds()
    return train(ranks, step, args.rows, args.longest), time.perf_counter() - start, cpu_seconds() - used


def speed(spec: dict[str, Any], args: argparse.Namespace, folder: Path) -> str:
    with pinned_ranks(args.bin_dir, 1, folder) as one, pinned_ranks(args.bin_dir, 2, folder) as two:
        one.ask(load_run={"spec": spec})
        two.ask(load_run={"spec": {**spec, "parallel": args.parallel}})
        # A shared machine's speed drifts, so the two take turns.
        steps = [
            timed_step(one, step, args) + timed_step(two, step, args) for step in range(1, args.steps + 2)
        ]
    tokens, alone, cpu_alone, _, paired, cpu_paired = map(sum, zip(*steps[1:], strict=True))
    rates = f"{tokens / alone:.1f} tokens/s on one rank, {tokens / paired:.1f} on two"
    return f"{rates}: {alone / paired:.2f} times, for {cpu_paired / cpu_alone:.2f} of the CPU time"


def memory(ranks: Any, spec: dict[str, Any]) -> dict[str, float]:
    """The largest rank's. What is resident counts from before the run is loaded, without files."""

    def resident() -> list[int]:
        usages = [psutil.Process(worker.process.pid).memory_info() for worker in ranks.workers]
        return [usage.rss - usage.shared for usage in usages]

    def growth() -> float:
        return max(now - before for now, before in zip(resident(), idle, strict=True))

    idle = resident()
    ranks.ask(load_run={"spec": spec})
    # No rank answers this before all have loaded.
    ranks.ask(evaluate_batch={"delivery": {"batch": {"format_version": 1, "step": 1, "tokens": {}}}})
    loaded = growth()
    train(ranks, 1, rows=4, longest=9)
    gauges = ranks.workers[0].metrics()
    held = sum(gauges[f"hone_trainer_run_{part}_bytes{{a}}"] for part in ("parameter", "optimizer"))
    return {"by its metrics": held, "resident once loaded": loaded, "resident after a tiny step": growth()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, default=ROOT / "build" / "bin")
    parser.add_argument("--shape", choices=SHAPES, default="smollm2-135m")
    parser.add_argument("--train", nargs="+", choices=["full", "lora"], default=["full", "lora"])
    parser.add_argument("--measure", nargs="+", choices=["speed", "memory"], default=["speed", "memory"])
    parser.add_argument("--rows", type=int, default=16, help="in a step")
    parser.add_argument("--longest", type=int, default=180, help="the most tokens in a row")
    parser.add_argument("--steps", type=int, default=1, help="timed, after one that is not")
    parser.add_argument("--parallel", type=json.loads, default={}, metavar="JSON", help="those settings")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = {**SHAPES[args.shape].config(), "tie_word_embeddings": True}
        (folder / "config.json").write_text(json.dumps(config))

        for kind in args.train:
            settings = {"algorithm": "ALGORITHM_SFT", "device": "DEVICE_CPU", "optim": {"lr": 1e-5}}
            spec = run_spec(folder, folder / "out", {"rank": 16} if kind == "lora" else None, **settings)
            spec["model"] |= {"seq_len": 2048, "debug": {"random_init": True}}
            if "speed" in args.measure:
                print(f"{kind}: {speed(spec, args, folder)}", flush=True)
            if "memory" in args.measure:
                with pinned_ranks(args.bin_dir, 1, folder) as ranks:
                    alone = memory(ranks, spec)
                with pinned_ranks(args.bin_dir, 4, folder) as ranks:
                    among = memory(ranks, {**spec, "parallel": args.parallel})
                for how in alone:
                    sizes = f"{alone[how] / MIB:.0f} MiB on one rank, {among[how] / MIB:.0f} on each of four"
                    print(f"{kind}, {how}: {sizes}: {among[how] / alone[how]:.3f}")


if __name__ == "__main__":
    main()
