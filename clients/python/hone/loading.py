"""Finds the user's code by its import path, and reads what it declares."""

from __future__ import annotations

import difflib
import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Collection, Mapping
from typing import Any

from hone.failures import Failed


def _import_longest_module(path: str) -> tuple[Any, list[str]]:
    parts = path.split(".")
    if len(parts) < 2 or not all(parts):
        raise Failed(f"{path!r} is not an import path; write module.name")
    for count in range(len(parts) - 1, 0, -1):
        name = ".".join(parts[:count])
        try:
            return importlib.import_module(name), parts[count:]
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):  # one that the user's module imports
                raise
    raise Failed(f"there is no module {parts[0]!r} in {sys.path[0]}, or installed for {sys.executable}")


def load(path: str) -> Any:
    """The callable at `package.module.name`."""
    found, names = _import_longest_module(path)
    where = getattr(found, "__file__", None) or found.__name__
    for name in names:
        if not hasattr(found, name):
            close = difflib.get_close_matches(name, dir(found), n=1)
            raise Failed(f"{where} has no {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        found = getattr(found, name)
    if not callable(found):
        raise Failed(f"{path} is a {type(found).__name__}, and not a function or class")
    return found


def fingerprint(paths: Collection[str], folders: Collection[str]) -> str:
    """A hash of the modules that `paths` name, and of all that were imported from `folders`."""
    named = [_import_longest_module(path)[0] for path in paths]
    digest = hashlib.sha256()
    for name, module in sorted(sys.modules.copy().items()):
        # A lazy module imports something for any attribute that is asked of it.
        file = inspect.getattr_static(module, "__file__", None)
        if not isinstance(file, str) or not file.endswith(".py") or not os.path.isfile(file):
            continue
        # Its top package lies directly in the folder. A virtual environment may lie deeper.
        top = name.split(".")[0]
        starts = tuple(os.path.join(folder, top) + end for folder in folders for end in (".py", os.sep))
        if file.startswith(starts) or any(module is other for other in named):
            with open(file, "rb") as source:
                digest.update(name.encode() + hashlib.sha256(source.read()).digest())
    return digest.hexdigest()


class Parameters:
    """The names that a callable takes."""

    def __init__(self, function: Any):
        self._signature = inspect.signature(function)
        every = self._signature.parameters.values()
        named = [one for one in every if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL)]
        self.names = [one.name for one in named]
        self.required = [one.name for one in named if one.default is one.empty]
        self.takes_any = any(one.kind == one.VAR_KEYWORD for one in every)
        self.label = getattr(function, "__name__", type(function).__name__)

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.names

    def pick(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        """What it declares, of what there is."""
        self.require(offered)
        return {name: value for name, value in offered.items() if self.takes(name)}

    def require(self, offered: Collection[str]) -> None:
        for name in self.required:
            if name not in offered:
                raise Failed(
                    f"{self.label}() needs the argument {name!r}, but there is only {', '.join(offered)}",
                    f"missing {name}",
                )

    def check_kwargs(self, kwargs: Mapping[str, Any], *, whole: bool) -> None:
        """With `whole`, they are all that it will get."""
        try:
            (self._signature.bind if whole else self._signature.bind_partial)(**kwargs)
        except TypeError as error:
            raise Failed(f"kwargs do not fit {self.label}({', '.join(self.names)}): {error}") from None
