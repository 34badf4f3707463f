"""Plays episodes against a class with `reset` and `step`, or against tools alone."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import reprlib
from collections.abc import Mapping
from typing import Any

from hone import wire
from hone.failures import Failed
from hone.loading import Parameters
from hone.observations import Step, as_messages, read_reset, read_step
from hone.runner import Deadline, Runner, is_async
from hone.tools import Tools

_NOT_TOOLS = ("reset", "close", "get_reward")


def _own_tools(owner: Any) -> list[Any]:
    """Of an instance or its class. With no `step`, they are the public methods, as in TRL."""
    if hasattr(owner, "step"):
        listed = getattr(owner, "tools", ())
        return [] if inspect.isclass(owner) or not listed else list(listed)
    methods = inspect.getmembers(owner if inspect.isclass(owner) else type(owner), inspect.isfunction)
    return [getattr(owner, name) for name, _ in methods if name[0] != "_" and name not in _NOT_TOOLS]


def _reply_name(step: Parameters) -> str | None:
    """The one argument, such as `reply` or `action`, that takes the reply's text."""
    others = [name for name in step.names if name not in ("self", "message", "messages")]
    needed = [name for name in others if name in step.required]
    if len(needed) > 1:
        raise Failed(f"step() may need the reply, `message` and `messages`, but not {needed[1]!r} too")
    # Of the optional ones only the first can be meant, and not one that follows the whole message.
    leading = [name for name in step.names if name != "self"][:1]
    return next(iter(needed or [name for name in leading if name in others]), None)


def _add_reward(turn: Any, reward: Any) -> None:
    if reward is None:
        return
    if not hasattr(reward, "__float__") or not math.isfinite(reward):
        raise Failed(f"the reward {reprlib.repr(reward)} is not a finite number or None", "reward")
    turn.reward += float(reward)


class Episode:
    def __init__(self, instance: Any, tools: Tools):
        self.instance, self.tools = instance, tools
        self.history: list[dict[str, Any]] = []

    def step(self, reply: dict[str, Any], turn: Any, runner: Runner, deadline: Deadline) -> Step:
        self.history.append(reply)
        if reply.get("tool_calls") and self.tools.schemas:
            messages, failures = self.tools.answer(reply["tool_calls"], runner, deadline)
            for failure in failures:
                wire.put_failure(turn.warnings.add(), failure)
            return Step(messages)
        if not hasattr(self.instance, "step"):
            return Step(done=True)
        step, parameters = self.instance.step, Parameters(self.instance.step)
        offered = {_reply_name(parameters) or "reply": reply.get("content") or "", "message": dict(reply)}
        if parameters.takes("messages"):
            offered["messages"] = copy.deepcopy(self.history)
        return read_step(runner.call(step, parameters.pick(offered), deadline))

    def last_reward(self, runner: Runner, deadline: Deadline) -> Any:
        if not hasattr(self.instance, "get_reward"):
            return None
        return runner.call(self.instance.get_reward, {}, deadline)

    def close(self, runner: Runner, deadline: Deadline) -> None:
        if hasattr(self.instance, "close"):
            runner.call(self.instance.close, {}, deadline)


class Environment:
    """With no `factory` it has only tools, and keeps nothing, so that any process can answer any turn."""

    def __init__(self, factory: Any, tools: list[Any], kwargs: dict[str, Any]):
        self._functions, self._tools = tools, Tools(tools)
        self._factory = functools.partial(factory, **kwargs) if factory else None
        self.episodes: dict[str, Episode] = {}
        self.concurrent, self.concurrent_reset = self._tools.concurrent, factory is None
        if factory is None:
            return
        Parameters(factory).check_kwargs(kwargs, whole=True)
        self.concurrent = False
        if not inspect.isclass(factory):
            return
        if not hasattr(factory, "reset") and not hasattr(factory, "step"):
            raise Failed(f"{factory.__name__} has no reset() or step() method")
        self.concurrent = Tools(tools + _own_tools(factory)).concurrent
        self.concurrent_reset = is_async(getattr(factory, "reset", None))
        if hasattr(factory, "step"):
            _reply_name(Parameters(factory.step))
            self.concurrent &= is_async(factory.step)

    def reset(self, request: Any, turn: Any, runner: Runner, deadline: Deadline) -> None:
        tools = self._tools
        if self._factory is not None:
            instance = runner.call(self._factory, {}, deadline, on_loop=self.concurrent_reset)
            episode = self.episodes[request.episode] = Episode(instance, tools)
            result = None
            if hasattr(instance, "reset"):
                offered = {
                    **(wire.from_json(request.row_json) or {}),
                    "row": wire.from_json(request.row_json) or {},
                    "messages": wire.from_json(request.messages_json) or [],
                }
                if offered.get("seed") is None:
                    offered["seed"] = request.seed
                result = runner.call(instance.reset, Parameters(instance.reset).pick(offered), deadline)
            joint = "\n\n" if hasattr(instance, "step") else ""  # TRL puts nothing between them
            turn.messages_json = wire.to_json(
                read_reset(result, wire.from_json(request.messages_json) or [], joint)
            )
            episode.history = wire.from_json(turn.messages_json)
            if own := _own_tools(instance):
                tools = episode.tools = Tools(self._functions + own)
        if tools.schemas:
            turn.tools_json = wire.to_json(tools.schemas)

    def _episode(self, request: Any) -> Episode:
        episode = self.episodes.get(request.episode) if self._factory else Episode(None, self._tools)
        if episode is None:
            raise Failed("the episode is unknown; was the server started again?")
        return episode

    def step(self, request: Any, turn: Any, runner: Runner, deadline: Deadline) -> None:
        episode = self._episode(request)
        step = episode.step(wire.from_json(request.reply_json), turn, runner, deadline)
        turn.messages_json = wire.to_json(as_messages(step.observation))
        turn.done, turn.replaces_history = bool(step.done), bool(step.replaces_history)
        episode.history = ([] if step.replaces_history else episode.history) + wire.from_json(
            turn.messages_json
        )
        if isinstance(step.metrics, Mapping):
            wire.put_metrics(turn, step.metrics)
        _add_reward(turn, step.reward)
        if step.done or request.last:
            _add_reward(turn, episode.last_reward(runner, deadline))

    def truncate(self, request: Any, turn: Any, runner: Runner, deadline: Deadline) -> None:
        _add_reward(turn, self._episode(request).last_reward(runner, deadline))

    def close(self, request: Any, _: Any, runner: Runner, deadline: Deadline) -> None:
        if ended := self.episodes.pop(request.episode, None):
            ended.close(runner, deadline)
