"""Reads what an environment's `reset` and `step` return."""

from __future__ import annotations

import dataclasses
import reprlib
from collections.abc import Mapping
from typing import Any

from hone.failures import Failed


@dataclasses.dataclass
class Step:
    """All that `step` can say. A tuple of its first fields, or a dict of any, does as well."""

    observation: str | dict[str, Any] | list[dict[str, Any]] | None = None
    reward: float | None = None
    done: bool = False
    metrics: Mapping[str, Any] | None = None
    replaces_history: bool = False


def as_messages(observation: Any) -> list[dict[str, Any]]:
    if observation is None:
        return []
    if isinstance(observation, str):
        return [{"role": "user", "content": observation}]
    messages = [observation] if isinstance(observation, dict) else observation
    if isinstance(messages, list) and all(
        isinstance(one, dict) and isinstance(one.get("role"), str) for one in messages
    ):
        return messages
    raise Failed(
        f"an observation must be text, or messages with a role each, and not {reprlib.repr(observation)}",
        "observation",
    )


def _is_misplaced(done: Any) -> bool:
    """A reward or metrics in its place would end each episode at its first step."""
    return isinstance(done, Mapping) or (isinstance(done, float) and done not in (0, 1))


def read_step(result: Any) -> Step:
    if isinstance(result, Step):
        return result
    if isinstance(result, tuple) and len(result) in (3, 4) and not _is_misplaced(done=result[2]):
        return Step(*result)
    if isinstance(result, tuple) and len(result) == 5:  # Gymnasium's
        return Step(result[0], result[1], result[2] or result[3], result[4])
    if isinstance(result, dict):
        fields = {"observation" if name == "messages" else name: value for name, value in result.items()}
        if fields and fields.keys() <= {field.name for field in dataclasses.fields(Step)}:
            return Step(**fields)
    raise Failed(f"step() must return (observation, reward, done), and not {reprlib.repr(result)}", "step")


def read_reset(result: Any, prompt: list[dict[str, Any]], joint: str) -> list[dict[str, Any]]:
    """The whole prompt. Text is added to the row's, and messages replace it."""
    if isinstance(result, tuple) and len(result) == 2:  # Gymnasium's
        result = result[0]
    last = prompt[-1] if prompt else {}
    if not isinstance(result, str):
        messages = prompt if result is None else as_messages(result)
    elif last.get("role") == "user" and isinstance(last.get("content"), str):
        messages = [*prompt[:-1], {**last, "content": joint.join(filter(None, [last["content"], result]))}]
    else:
        messages = prompt + as_messages(result)
    if not messages:
        raise Failed("there is no prompt: reset() must return one, since the environment has no data")
    return messages
