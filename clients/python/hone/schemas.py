"""Describes a function to the model, from its type hints and its Google-style docstring."""

from __future__ import annotations

import inspect
import json
import re
import types
import typing
from typing import Any, Callable

_SIMPLE_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))


def _union_schema(members: tuple[Any, ...]) -> dict[str, Any]:
    choices = [_type_schema(member) for member in members if member is not type(None)]
    names = [choice.get("type") for choice in choices]
    if len(choices) == 1:
        schema = choices[0]
    elif all(isinstance(name, str) for name in names):
        schema = {"type": sorted(map(str, names))}
    else:
        schema = {"anyOf": choices}
    return {**schema, "nullable": True} if len(choices) < len(members) else schema


def _type_schema(hint: Any) -> dict[str, Any]:
    container, members = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return {}
    if container is None:
        return {"type": _SIMPLE_TYPES.get(hint, "object")}
    if container in _UNIONS:
        return _union_schema(members)
    if container is typing.Literal and all(type(value) in _SIMPLE_TYPES for value in members):
        names = list(dict.fromkeys(_SIMPLE_TYPES[type(value)] for value in members))
        return {"type": names if len(names) > 1 else names[0], "enum": list(members)}
    if container is dict:
        return {"type": "object", **({"additionalProperties": _type_schema(members[1])} if members else {})}
    if container in (list, tuple) and not members:
        return {"type": "array"}
    if container is list or (container is tuple and members[-1] is ...):
        return {"type": "array", "items": _type_schema(members[0])}
    if container is tuple:
        return {"type": "array", "prefixItems": [_type_schema(member) for member in members]}
    raise TypeError(f"the type {hint} has no JSON schema; use str, int, float, bool, list or dict")


def _section(docstring: str, title: str, ends: str) -> str | None:
    opening = re.search(rf"\n\s*{title}:\n", docstring)
    return re.split(ends, docstring[opening.end() :])[0].strip() if opening else None


def _argument_texts(docstring: str) -> dict[str, str]:
    texts: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in (_section(docstring, "Args", "Returns:|Raises:") or "").split("\n"):
        if entry := re.match(r"\s*(\w+)(?: \([^()]*\))?:(.*)", line):
            lines = texts[entry[1]] = [entry[2]]
        else:
            lines.append(line)
    return {name: " ".join(filter(None, map(str.strip, parts))) for name, parts in texts.items()}


def _described(schema: dict[str, Any], text: str | None) -> dict[str, Any]:
    if text is None:
        return schema
    if choices := re.search(r"(?i)\(choices:(.*)\)$", text):
        schema["enum"] = [one.strip() if isinstance(one, str) else one for one in json.loads(choices[1])]
        text = text[: choices.start()].rstrip()
    return {**schema, "description": text}


def tool_schema(function: Callable[..., Any]) -> dict[str, Any]:
    """What transformers' `get_json_schema` gives. Unlike there, hints and descriptions may be missing."""
    docstring = (inspect.getdoc(function) or "").strip()
    texts = _argument_texts(docstring)
    hints = typing.get_type_hints(function if inspect.isroutine(function) else type(function).__call__)
    arguments = [
        one
        for one in inspect.signature(function).parameters.values()
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD) and one.name != "self"
    ]
    properties = {
        one.name: _described(_type_schema(hints.get(one.name, Any)), texts.get(one.name)) for one in arguments
    }
    required = [one.name for one in arguments if one.default is one.empty]
    description = {
        "name": getattr(function, "__name__", type(function).__name__),
        "description": re.split("Args:|Returns:|Raises:", docstring)[0].strip(),
        "parameters": {
            "type": "object",
            "properties": properties,
            **({"required": required} if required else {}),
        },
    }
    if "return" in hints:
        text = _section(docstring, "Returns", "Raises:")
        description["return"] = {
            **_type_schema(hints["return"]),
            **({} if text is None else {"description": text}),
        }
    return {"type": "function", "function": description}
