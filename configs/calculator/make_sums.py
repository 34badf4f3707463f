"""Writes sums that are too long for a small model to do in its head."""

import argparse
import json
import random
from pathlib import Path


def make_row(rng: random.Random) -> dict[str, str]:
    a, b, c = (rng.randint(1_000, 99_999) for _ in range(3))
    question, answer = rng.choice(
        [
            (f"What is {a} times {b}?", a * b),
            (f"Multiply {a} by {b}, and add {c}.", a * b + c),
            (f"What is {a * b} divided by {b}?", a),
            (f"A depot has {a} crates of {b} nails, and sells {c} nails. How many are left?", a * b - c),
        ]
    )
    return {"question": question, "answer": str(answer)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for name, count in (("held_out", 100), ("train", 2000)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(make_row(rng)) + "\n" for _ in range(count)))


if __name__ == "__main__":
    main()
