"""Two types of one name link without complaint, and then run each other's inline functions."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def shared_types(path):
    namespaces = []
    for line in path.read_text().splitlines():
        if opened := re.match(r"namespace ?([\w:]*) ?\{$", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif all(namespaces) and (
            found := re.match(r"(?:struct|class|enum class|enum) ([\w:]+)[^;]*\{", line)
        ):
            yield "::".join([*namespaces, found[1]])


def test_no_two_files_define_one_type():
    files = defaultdict(set)
    for folder in ("bench", "cli", "common", "services", "tests"):
        for path in [*(ROOT / folder).rglob("*.h"), *(ROOT / folder).rglob("*.cc")]:
            for name in shared_types(path):
                files[name].add(path)
    assert "hone::Decoder" in files
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
