"""Answers the model's tool calls. Whatever goes wrong in one is told to the model."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable
from typing import Any

from hone.failures import Failed, timed_out
from hone.runner import Deadline, Runner, is_async
from hone.schemas import tool_schema

_LONGEST_RESULT = 1 << 20  # characters; no context holds more


def _as_text(result: Any) -> str:
    if isinstance(result, (dict, list)):
        try:
            return json.dumps(result, ensure_ascii=False, default=str)
        except TypeError:  # keys that JSON lacks
            pass
    return str(result)


class Tools:
    def __init__(self, functions: Iterable[Any]):
        self.schemas: list[dict[str, Any]] = []
        self._functions: dict[str, Any] = {}
        for function in functions:
            self.schemas.append(tool_schema(function))
            name = self.schemas[-1]["function"]["name"]
            if name in self._functions:
                raise Failed(f"two tools are named {name!r}")
            self._functions[name] = function
        self.concurrent = all(map(is_async, self._functions.values()))

    def answer(
        self, calls: list[Any], runner: Runner, deadline: Deadline
    ) -> tuple[list[dict[str, Any]], list[Failed]]:
        """A message for each call, and the failures that lie in the tools. They run in order."""
        messages, failures = [], []
        for call in calls:
            request = call.get("function", call)
            name = str(request.get("name"))
            try:
                text = self._run(name, request.get("arguments") or {}, runner, deadline)
            except Failed as failure:
                text = f"Error: {failure.summary}"
                failures.append(Failed(f"the tool {name}: {failure.message}", failure.kind))
            message = {"role": "tool", "name": name, "content": text[:_LONGEST_RESULT]}
            messages.append({**message, "tool_call_id": call["id"]} if "id" in call else message)
        return messages, failures

    def _run(self, name: str, arguments: Any, runner: Runner, deadline: Deadline) -> str:
        if name not in self._functions:
            return f"Error: there is no tool {name!r}. The tools are: {', '.join(self._functions)}."
        if not isinstance(arguments, dict):
            return f"Error: the arguments of {name} must be a JSON object."
        function = self._functions[name]
        try:
            inspect.signature(function).bind(**arguments)
        except TypeError as error:
            return f"Error: bad arguments for {name}: {error}."
        if deadline.left() == 0:
            raise timed_out(deadline.seconds)
        result = runner.call(function, arguments, deadline)
        try:
            return _as_text(result)
        except ValueError as error:  # such as an integer with too many digits to print
            return f"Error: {error}"
