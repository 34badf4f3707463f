"""Rewrites the key tables of docs/settings.md from the comments in spec.proto."""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCHEMA = ROOT / "proto" / "hone" / "v1" / "spec.proto"
PAGE = ROOT / "docs" / "settings.md"
BEGIN = "<!-- Written by scripts/settings_page.py from spec.proto. -->\n"
END = "<!-- End of the written part. -->\n"

FIELD = re.compile(
    r"(?P<comment>(?: *//.*\n)*) *(?P<repeated>repeated )?(?P<type>map<.*>|[\w.]+) (?P<name>\w+) = \d+"
    r"(?: \[default = (?P<default>.*)\])?;"
)
SCALARS = {
    "bool": "true, false",
    "double": "number",
    "int32": "whole number",
    "int64": "whole number",
    "string": "text",
    "map<string, string>": "names and values",
    "JsonObject": "any mapping",
}


@dataclass(frozen=True)
class Schema:
    messages: dict[str, str]
    words: dict[str, dict[str, str]]  # for each enum, its values and how YAML spells them


def read_schema(text: str) -> Schema:
    def blocks(kind: str) -> dict[str, str]:
        return dict(re.findall(rf"^{kind} (\w+) {{\n(.*?)^}}", text, re.MULTILINE | re.DOTALL))

    words = {}
    for name, body in blocks("enum").items():
        unspecified, *values = re.findall(r"(\w+) = \d+;", body)
        prefix = unspecified.removesuffix("UNSPECIFIED")
        words[name] = {value: value.removeprefix(prefix).lower() for value in values}
    return Schema(blocks("message"), words)


def tables(schema: Schema, message: str, key: str, shown: dict[str, str]) -> str:
    """A section's table, then those of the sections in it. `shown` has each message's first key."""
    rows = [
        f"### {f'`{key}`' if key else 'Top level'}\n",
        "| Key | Takes | Default | Meaning |",
        "|---|---|---|---|",
    ]
    inner = []
    for field in FIELD.finditer(schema.messages[message]):
        kind, name = field["type"], field["name"]
        default = field["default"] or ("false" if kind == "bool" else "")
        if kind in schema.words:
            takes, default = ", ".join(schema.words[kind].values()), schema.words[kind].get(default, "")
        elif kind in SCALARS:
            takes = SCALARS[kind]
        elif kind in shown:
            takes = f"as `{shown[kind]}`"
        else:
            takes = "list of sections" if field["repeated"] else "section"
            shown[kind] = f"{key}.{name}".lstrip(".")
            inner.append(kind)
        if field["repeated"] and kind not in schema.messages:
            takes = f"list of: {takes}"
        meaning = " ".join(line.strip().removeprefix("// ") for line in field["comment"].splitlines())
        rows.append(f"| `{name}` | {takes} | {default} | {meaning} |")
    return "\n".join(rows) + "\n\n" + "".join(tables(schema, kind, shown[kind], shown) for kind in inner)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the page is stale, and write nothing")
    args = parser.parse_args()
    page = PAGE.read_text()
    written = tables(read_schema(SCHEMA.read_text()), "RunSpec", "", {})
    current = page[: page.index(BEGIN)] + BEGIN + "\n" + written + page[page.index(END) :]
    if not args.check:
        PAGE.write_text(current)
    elif current != page:
        print("docs/settings.md is stale; run scripts/settings_page.py", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
