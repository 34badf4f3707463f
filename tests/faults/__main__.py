"""Drives hone's services through seeded faults, and checks that no run lost or repeated anything.

After `make test`, run: PYTHONPATH=tests HONE_ENV=build/tools scripts/in-env python -m faults
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from faults import sandbox
from faults.harness import run_harness
from support.tiny_models import save_tiny_model

BIN_DIR = os.environ.get("HONE_BIN_DIR", Path(__file__).resolve().parents[2] / "build" / "bin")


def main():
    parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clusters", type=int, default=8, help="how many run side by side")
    arguments = parser.parse_args()
    if arguments.faults < 1 or arguments.clusters < 1:
        parser.error("--faults and --clusters must be 1 or more")
    if reason := sandbox.why_unavailable():
        print(f"skipping some kinds of fault: {reason}")
    folder = Path(tempfile.mkdtemp(prefix="hone-faults-"))
    print(f"working in {folder}, which is kept if there is a problem", flush=True)
    start = time.monotonic()
    model = save_tiny_model(folder / "tiny")
    outcome = run_harness(Path(BIN_DIR).resolve(), model, folder, **vars(arguments))
    print(f"{outcome.table()}\nseed {arguments.seed}, {time.monotonic() - start:.0f} s")
    if not outcome.problems:
        shutil.rmtree(folder)
    return 1 if outcome.problems else 0


if __name__ == "__main__":
    sys.exit(main())
