"""A guessing game: find a number in a few tries, with a hint after each."""

import random
import re
from typing import Any


class GuessingGame:
    def __init__(self, largest: int = 7):
        self.low, self.high = 1, largest
        self.secret = 0

    def reset(self, seed: int) -> list[dict[str, str]]:
        # A group's episodes get one seed, so their rewards differ only by how they play.
        self.secret = random.Random(seed).randint(self.low, self.high)
        return [
            {"role": "system", "content": "Answer with one digit."},
            {"role": "user", "content": self.question()},
        ]

    def question(self) -> str:
        return f"Pick a number from {self.low} to {self.high}."

    def step(self, reply: str) -> dict[str, Any]:
        """A win earns 1. A guess that heeds the hints earns a little, and no guess ends the game."""
        found = re.search(r"[0-9]{1,9}", reply)
        if found is None:
            return {"reward": 0, "done": True, "metrics": {"won": 0}}
        guess = int(found.group())
        if guess == self.secret:
            return {"reward": 1, "done": True, "metrics": {"won": 1}}
        possible = self.low <= guess <= self.high
        if guess < self.secret:
            self.low = max(self.low, guess + 1)
        else:
            self.high = min(self.high, guess - 1)
        return {"observation": f"No. {self.question()}", "reward": 0.2 * possible, "metrics": {"won": 0}}
