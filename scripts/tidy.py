"""Runs clang-tidy on a finished build, skipping files that passed before with the same inputs."""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ["HONE_CACHE"]) / "tidy"
# Parsing these is most of a file's time, so they are parsed once.
SHARED_HEADERS = [
    *("algorithm", "deque", "filesystem", "fstream", "iostream", "random", "ranges", "thread"),
    *("absl/container/flat_hash_map.h", "absl/status/statusor.h", "absl/strings/str_split.h"),
    *("gmock/gmock.h", "nlohmann/json.hpp", "re2/re2.h", "hone/v1/runs.pb.h", "hone/v1/workers.pb.h"),
]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def clang_flags(command: str) -> list[str]:
    """The compile flags, less the output, the source, optimisation and GCC's precompiled header."""
    words = iter(shlex.split(command))
    compiler = Path(next(words))
    target = compiler.name.removesuffix("-g++")
    prefix = compiler.parent.parent
    flags = [f"--target={target}", f"--gcc-toolchain={prefix}", f"--sysroot={prefix / target / 'sysroot'}"]
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif word not in ("-Winvalid-pch", "-fopenmp") and not word.startswith("-O"):
            flags.append(word)
    return flags


def project_inputs(build: Path, output: str) -> list[Path]:
    """The project's own files that an object was compiled from, as ninja recorded them."""
    target = os.path.relpath(build / output, build)
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", target], text=True)
    lines = [line.strip() for line in listing.splitlines() if line.startswith(" ")]
    paths = {Path(os.path.normpath(build / line)) for line in lines}
    return sorted(path for path in paths if path.is_relative_to(ROOT) and "_pch" not in path.name)


def uses_tensors(entry: dict[str, str]) -> bool:
    return "cmake_pch" in entry["command"]


def pass_marker(build: Path, entry: dict[str, str]) -> Path:
    inputs = project_inputs(build, entry["output"])
    if not inputs:
        sys.exit(f"{entry['file']}: build it first")
    facts = [entry["file"], *clang_flags(entry["command"])]
    facts += [digest(path) for path in [ROOT / ".clang-tidy", *inputs]]
    return PASSES / hashlib.sha256("\n".join(facts).replace(str(ROOT), "").encode()).hexdigest()


def precompile(build: Path, folder: Path, entry: dict[str, str]) -> Path:
    """The shared headers, for files of the same kind as this one."""
    header = folder / ("tensors.h" if uses_tensors(entry) else "plain.h")
    names = SHARED_HEADERS + ["ATen/ATen.h"] * uses_tensors(entry)
    header.write_text("".join(f"#include <{name}>\n" for name in names))
    flags = [
        flag for flag in clang_flags(entry["command"]) if flag == "-DNDEBUG" or not flag.startswith("-D")
    ]
    output = header.with_suffix(".pch")
    own = ["-isystem", str(build / "generated"), "-fpch-instantiate-templates", "-x", "c++-header"]
    subprocess.run(["clang", "--no-default-config", *flags, *own, header, "-o", output], check=True)
    return output


def check(entry: dict[str, str], precompiled: Path, marker: Path) -> bool:
    flags = [*clang_flags(entry["command"]), "-include-pch", str(precompiled)]
    result = subprocess.run(
        ["clang-tidy", "--quiet", entry["file"], "--", *flags], capture_output=True, text=True
    )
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
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool, tempfile.TemporaryDirectory() as folder:
        markers = pool.map(functools.partial(pass_marker, build), entries)
        due = [(entry, marker) for entry, marker in zip(entries, markers, strict=True) if not marker.exists()]
        kinds = {uses_tensors(entry): entry for entry, _ in due}
        headers = {kind: pool.submit(precompile, build, Path(folder), entry) for kind, entry in kinds.items()}
        checks = [
            pool.submit(check, entry, headers[uses_tensors(entry)].result(), marker) for entry, marker in due
        ]
        failures = sum(not result.result() for result in checks)
    print(f"clang-tidy: {len(entries) - failures} of {len(entries)} files are clean")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
