"""Adds up the GPU's time in a `trace_path` trace, by stream and kernel, for the run's last step."""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Kernel(NamedTuple):
    start: float
    end: float
    name: str
    stream: int


def short_name(name: str) -> str:
    return re.sub(r"void |hone::gpu::|at::native::|\(anonymous namespace\)::", "", name).split("(")[0][:70]


def last_step(kernels: list[Kernel]) -> list[Kernel]:
    """A step ends with the optimizer's kernels."""
    updates = [index for index, kernel in enumerate(kernels) if kernel.name == "AdamW"]
    ends = [index for index, later in zip(updates, [*updates[1:], -1], strict=True) if later != index + 1]
    return kernels[ends[-2] + 1 if len(ends) > 1 else 0 : ends[-1] + 1]


def print_stream(kernels: list[Kernel], rows: int) -> None:
    times: dict[str, list[float]] = defaultdict(list)
    busy_until = kernels[0].start
    for kernel in kernels:
        times["(idle)"].append(max(0, kernel.start - busy_until))
        # A kernel that starts early waits for the one before it, and that is not its own time.
        times[kernel.name].append(max(0, kernel.end - max(kernel.start, busy_until)))
        busy_until = max(busy_until, kernel.end)
    print(f"stream {kernels[0].stream}: {(busy_until - kernels[0].start) / 1e3:.1f} ms")
    for name, each in sorted(times.items(), key=lambda item: -sum(item[1]))[:rows]:
        print(f"{sum(each) / 1e3:9.1f} ms {len(each):7} x {sum(each) / len(each):7.1f} us  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--rows", type=int, default=20)
    args = parser.parse_args()
    kernels = sorted(
        Kernel(event["ts"], event["ts"] + event["dur"], short_name(event["name"]), event["tid"])
        for event in json.loads(args.trace.read_bytes())["traceEvents"]
        if event.get("cat") == "kernel"
    )
    step = last_step(kernels)
    for stream in sorted({kernel.stream for kernel in step}):
        print_stream([kernel for kernel in step if kernel.stream == stream], args.rows)


if __name__ == "__main__":
    main()
