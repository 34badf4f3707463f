"""Times `hone run ... max_steps=1` on a million rows in each format, with the orchestrator's peak memory."""

import argparse
import json
import random
import string
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

FORMATS = ["jsonl", "json", "jsonl.gz", "csv", "parquet", "arrow"]
BATCH_ROWS = 10_000


def batches(rows: int, flat: bool) -> Iterator[list[dict[str, Any]]]:
    """A row is about 1,000 bytes as JSON. It suits both SFT and RL."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
    text = " ".join(rng.choices(words, k=1_000_000))

    def piece(size: int) -> str:
        start = rng.randrange(len(text) - size)
        return text[start : start + size]

    def row() -> dict[str, Any]:
        if flat:
            return {"question": piece(700) + ",\n", "answer": piece(290)}
        turns = [{"role": role, "content": piece(215)} for role in ("user", "assistant") * 2]
        return {"prompt": turns[:3], "completion": turns[3:]}

    for first in range(0, rows, BATCH_ROWS):
        yield [row() for _ in range(min(BATCH_ROWS, rows - first))]


def write_data(path: Path, kind: str, rows: int) -> None:
    source = batches(rows, flat=kind == "csv")
    if kind.startswith("json"):
        with pa.output_stream(str(path), compression="detect") as file:
            for number, batch in enumerate(source):
                if kind == "json":
                    file.write((("," if number else "[") + json.dumps(batch)[1:-1]).encode())
                else:
                    file.write("".join(json.dumps(row) + "\n" for row in batch).encode())
            file.write(b"]" if kind == "json" else b"")
        return
    table = pa.Table.from_batches([pa.RecordBatch.from_pylist(batch) for batch in source])
    if kind == "csv":
        pyarrow.csv.write_csv(table, path)
    elif kind == "parquet":
        pyarrow.parquet.write_table(table, path)
    else:
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)


def orchestrator_peak_mib(parent: int) -> float:
    with suppress(OSError):
        for children in Path(f"/proc/{parent}/task").glob("*/children"):
            for child in children.read_text().split():
                status = dict(
                    line.split(":", 1) for line in Path(f"/proc/{child}/status").read_text().splitlines()
                )
                if "orch" in status["Name"] and "VmHWM" in status:
                    return int(status["VmHWM"].split()[0]) / 1024
    return 0


def measure(hone: Path, spec: Path, data: Path) -> tuple[float, float]:
    start, peak = time.monotonic(), 0.0
    command = [str(hone), "run", str(spec), f"data.path={data}", "--restart"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None:
            peak = max(peak, orchestrator_peak_mib(run.pid))
            time.sleep(0.05)
        if run.returncode != 0:
            sys.exit(run.communicate()[1])
    return time.monotonic() - start, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a small model's folder or hub id")
    parser.add_argument("folder", type=Path, help="for the data, which is made once and kept, and the runs")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--algorithms", nargs="*", choices=["sft", "grpo"], default=["sft", "grpo"])
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    args = parser.parse_args()
    folder = args.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    settings: dict[str, dict[str, Any]] = {
        "sft": {"batch_size": 2},
        "grpo": {
            "rewards": [{"type": "regex", "pattern": "a"}],
            "rollout": {"prompts_per_step": 1, "group_size": 2, "max_tokens": 16},
        },
    }
    model = str(Path(args.model).resolve()) if Path(args.model).is_dir() else args.model
    for kind in args.formats:
        data = folder / f"rows-{args.rows}.{kind}"
        if not data.exists():
            partial = data.with_name("partial-" + data.name)
            write_data(partial, kind, args.rows)
            partial.rename(data)
        for algorithm in args.algorithms:
            spec = folder / f"{algorithm}.yaml"
            common = {"algorithm": algorithm, "max_steps": 1, "model": {"name": model}}
            spec.write_text(json.dumps({**common, "output_dir": f"runs/{algorithm}", **settings[algorithm]}))
            seconds, peak = measure(args.bin / "hone", spec, data)
            size = data.stat().st_size / 1e9
            print(f"{kind:9} {size:.2f} GB  {algorithm:5} {seconds:5.1f} s  {peak:4.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
