"""Measures the best rates of arithmetic and of memory that this machine reaches."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch
from shapes import Rates


def fastest_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_rates(bin_dir: Path) -> Rates:
    gpu = torch.cuda.is_available()
    device, dtype, side = ("cuda", torch.bfloat16, 8192) if gpu else ("cpu", torch.float32, 2048)
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    block = torch.ones(2**31 if gpu else 2**28, device=device, dtype=dtype)
    flops = 2 * side**3 / fastest_seconds(lambda: matrix @ matrix)
    bandwidth = block.nbytes / fastest_seconds(block.sum)
    if not gpu:
        # Where hone's own product beats PyTorch's, a floor from PyTorch's would flatter hone.
        command = [str(bin_dir / "gemm_benchmark"), "--benchmark_format=json", "--benchmark_filter=forward"]
        runs = json.loads(subprocess.check_output(command))["benchmarks"]
        flops = max(flops, *(run["flops"] for run in runs))
        bandwidth = max(bandwidth, *(run["bytes_per_second"] for run in runs))
    return Rates(flops, bandwidth, dtype.itemsize)
