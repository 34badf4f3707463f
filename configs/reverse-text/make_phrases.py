"""Writes made-up phrases and their reversals: a few to imitate, and more to practise on."""

import argparse
import itertools
import json
import random
from pathlib import Path

PARTS = [
    "red old big shy wet calm tall warm dark slow tiny wild",
    "fox cat owl bee frog goat crab wolf duck mole swan hare",
    "sees eats hides finds drops wants pulls takes moves likes",
    "figs hats maps keys nuts bells coins rocks boats seeds",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    phrases = [" ".join(words) for words in itertools.product(*map(str.split, PARTS))]
    random.Random(0).shuffle(phrases)
    for name, part in (("held_out", phrases[:100]), ("sft", phrases[100:900]), ("rl", phrases[900:2900])):
        rows = [{"question": f"Reverse: {phrase}", "answer": phrase[::-1]} for phrase in part]
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
