"""Rates of hashing, delta coding and broadcast of bf16 weights, in GB of snapshot a second.

With --model, the size of real deltas instead: a few GRPO steps at lr 1e-6 with bf16 weights.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path


def rates(bin_dir: Path, device: str, mib: int, servers: int, gpus: int) -> None:
    with contextlib.ExitStack() as stack:

        def start(member: int, port: str) -> subprocess.Popen[str]:
            env = {"CUDA_VISIBLE_DEVICES": str(member % gpus)} if gpus > 1 else {}
            if gpus <= servers:  # NCCL takes members that share a GPU for hosts of their own
                env |= {"NCCL_HOSTID": f"member{member}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
            command = [bin_dir / "weight_sync_benchmark", device, mib, servers + 1, member, port]
            process = subprocess.Popen(
                list(map(str, command)), env=os.environ | env, stdout=subprocess.PIPE, text=True
            )
            stack.callback(process.kill)
            return process

        lines = start(0, "0").stdout
        assert lines is not None
        port = lines.readline().strip()
        for member in range(1, servers + 1):
            start(member, port)
        measured = json.loads(next(line for line in lines if line.startswith("{")))
    print(f"{mib} MiB on {device}, to {servers} server(s) over {measured.pop('over')}")
    print(f"a delta is {measured.pop('delta_share'):.1%} of a snapshot")
    for name, rate in measured.items():
        print(f"{name:15} {rate / 1e9:6.1f} GB/s")


def real_deltas(bin_dir: Path, device: str, model: str, steps: int) -> None:
    # A CPU computes in fp32, so there the trained weights themselves are bf16.
    masters = "bfloat16" if device == "cpu" else "float32"
    spec = {
        "max_steps": steps,
        "device": device,
        "placement": "split",
        "model": {"name": model, "seq_len": 128, "optimization_dtype": masters},
        "data": {"path": "rows.jsonl"},
        "rewards": [{"type": "random"}],
        "rollout": {"prompts_per_step": 2, "group_size": 4, "max_tokens": 8, "max_staleness": 0},
        "optim": {"lr": 1e-6},
        "weight_broadcast": {"type": "nccl"},
        "ckpt": {"enabled": False},
        "output_dir": "out",
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [json.dumps({"prompt": f"What is {i} times {i + 3}?"}) for i in range(64)]
        (folder / "rows.jsonl").write_text("\n".join(rows))
        (folder / "spec.yaml").write_text(json.dumps(spec))
        subprocess.run([bin_dir / "hone", "run", folder / "spec.yaml"], check=True, stdout=subprocess.DEVNULL)
        for line in map(json.loads, (folder / "out" / "training_trace.jsonl").read_text().splitlines()):
            if line["event"] == "step":
                share = line["update_bytes"] / line["snapshot_bytes"]
                seconds = f"published in {line['publish_seconds']:.2f} s"
                print(f"step {line['step']}: {line['update_bytes']:,} bytes, {share:.2%}, {seconds}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin-dir", type=Path, default=Path(__file__).parent.parent / "build" / "bin")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--mib", type=int, default=256)
    parser.add_argument("--servers", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=1, help="that the members are dealt over")
    parser.add_argument("--model")
    parser.add_argument("--steps", type=int, default=5)
    args = parser.parse_args()
    if args.model:
        real_deltas(args.bin_dir, args.device, args.model, args.steps)
    else:
        rates(args.bin_dir, args.device, args.mib, args.servers, args.gpus)
