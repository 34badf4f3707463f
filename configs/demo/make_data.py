"""Writes the demo's task: read one field out of a short record. All the records are made up."""

import argparse
import json
import random
from collections.abc import Callable
from pathlib import Path

Field = Callable[[random.Random], str]


def one_of(words: str) -> Field:
    return lambda rng: rng.choice(words.split())


def number(low: int, high: int) -> Field:
    return lambda rng: str(rng.randint(low, high))


FIELDS: dict[str, Field] = {
    "city": one_of(
        "Paris Tokyo Lima Cairo Oslo Dublin Madrid Sydney Berlin Toronto Vienna Seoul Boston Rome"
    ),
    "color": one_of("red green blue yellow purple orange black white brown pink silver gold"),
    "item": one_of("lamp chair kettle jacket guitar camera helmet mirror basket blanket wallet clock"),
    "material": one_of("wood steel glass cotton leather paper copper rubber wool plastic stone"),
    "day": one_of("Monday Tuesday Wednesday Thursday Friday Saturday Sunday"),
    "status": one_of("shipped pending lost returned delayed sold reserved damaged"),
    "quantity": number(2, 99),
    "price": number(10, 999),
    "shelf": number(1, 60),
    "year": number(1985, 2024),
}

LAYOUTS: list[Callable[[dict[str, str]], str]] = [
    json.dumps,
    lambda record: "\n".join(f"{key}: {value}" for key, value in record.items()),
    lambda record: ", ".join(f"{key}={value}" for key, value in record.items()),
    lambda record: " | ".join(f"{key.title()}: {value}" for key, value in record.items()),
]


def make_rows(count: int, rng: random.Random) -> list[dict[str, str]]:
    """No two rows hold the same record, so none that is held out was trained on."""
    rows: dict[frozenset[tuple[str, str]], dict[str, str]] = {}
    while len(rows) < count:
        record = {key: FIELDS[key](rng) for key in rng.sample(list(FIELDS), rng.randint(4, 5))}
        field = rng.choice(list(record))
        row = {"record": rng.choice(LAYOUTS)(record), "field": field, "answer": record[field]}
        rows[frozenset(record.items())] = row
    return list(rows.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    rows = make_rows(1200, random.Random(0))
    for name, part in (("held_out", rows[:200]), ("train", rows[200:])):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))


if __name__ == "__main__":
    main()
