"""The rewards that reward_benchmark.cc and slow_reward.py time."""

import random
import re
import time
from typing import Any

BOXED = re.compile(r"\\boxed\{(\d+)\}")


def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> float:
    return float(BOXED.findall(solution_str)[-1:] == [ground_truth])


def batch(completions: list[Any], answer: list[str], **kwargs: Any) -> list[float]:
    return [compute_score("", c[0]["content"], a) for c, a in zip(completions, answer, strict=True)]


async def batch_async(completions: list[Any], answer: list[str], **kwargs: Any) -> list[float]:
    return batch(completions, answer)


def sleep_2s(completions: list[Any], answer: list[str]) -> list[float]:
    time.sleep(2)
    return batch(completions, answer)


def noise(completions: list[Any], sleep: float) -> list[float]:
    time.sleep(sleep)
    return [random.random() for _ in completions]
