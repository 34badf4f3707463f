"""Runs clang-tidy on a finished build, skipping files that passed before with the same inputs."""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ["HONE_CACHE"]) / "tidy"


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def clang_flags(command: str) -> list[str]:
    """The compile flags, less the output, the source and GCC's precompiled header."""
    words = iter(shlex.split(command))
    compiler = Path(next(words))
    target = compiler.name.removesuffix("-g++")
    prefix = compiler.parent.parent
    flags = [f"--target={target}", f"--gcc-toolchain={prefix}", f"--sysroot={prefix / target / 'sysroot'}"]
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif word not in ("-Winvalid-pch", "-fopenmp"):
            flags.append(word)
    return flags


def project_inputs(build: Path, output: str) -> list[Path]:
    """The project's own files that an object was compiled from, as ninja recorded them."""
    target = os.path.relpath(build / output, build)
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", target], text=True)
    lines = [line.strip() for line in listing.splitlines() if line.startswith(" ")]
    paths = {Path(os.path.normpath(build / line)) for line in lines}
    return sorted(path for path in paths if path.is_relative_to(ROOT) and "_pch" not in path.name)


def check(build: Path, entry: dict[str, str]) -> bool:
    flags = clang_flags(entry["command"])
    inputs = project_inputs(build, entry["output"])
    if not inputs:
        print(f"{entry['file']}: build it first", file=sys.stderr)
        return False
    facts = [entry["file"], *flags, *(digest(path) for path in [ROOT / ".clang-tidy", *inputs])]
    marker = PASSES / hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()
    if marker.exists():
        return True
    command = ["clang-tidy", "--quiet", entry["file"], "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, file=sys.stderr)
        return False
    marker.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders to check")
    args = parser.parse_args()
    build = args.build.resolve()
    PASSES.mkdir(parents=True, exist_ok=True)

    def wanted(source: Path) -> bool:
        chosen = any(source.is_relative_to(path.resolve()) for path in args.paths)
        return chosen and source.suffix == ".cc" and not source.is_relative_to(build)

    database = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in database if wanted(Path(entry["file"]))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(functools.partial(check, build), entries))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
