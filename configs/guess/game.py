"""A guessing game: find a number in a few tries, with a hint after each."""

import random
import re
from typing import Any


class GuessingGame:
    def __init__(self, largest: int = 7, tries: int = 3):
        self.largest, self.tries_left = largest, tries
        self.low, self.high, self.secret = 1, largest, 0

    def reset(self, seed: int) -> list[dict[str, str]]:
        # A group's episodes get one seed, so their rewards differ only by how they play.
        self.secret = random.Random(seed).randint(1, self.largest)
        return [
            {"role": "system", "content": "Answer with one digit."},
            {"role": "user", "content": f"Guess my number, from 1 to {self.largest}."},
        ]

    def step(self, reply: str) -> dict[str, Any]:
        """A miss costs its distance, which tells far more than a prize for the rare win would."""
        found = re.search(r"[0-9]{1,9}", reply)
        if found is None:
            return {"reward": -self.tries_left, "done": True, "metrics": {"won": 0}}
        self.tries_left -= 1
        guess = int(found.group())
        if guess < self.secret:
            self.low = max(self.low, guess + 1)
        elif guess > self.secret:
            self.high = min(self.high, guess - 1)
        won = guess == self.secret
        chatter = 0.1 * (reply != found.group())
        return {
            "observation": None if won else f"No, from {self.low} to {self.high}.",
            "reward": -min(1, abs(guess - self.secret) / self.largest + chatter),
            "done": won or self.tries_left == 0,
            "metrics": {"won": int(won)},
        }
