"""A process of hone's pool. It is run as `python FOLDER N`, with the pool's private folder.

`manifest.json` there names the code. The worker imports it all, listens on `N.socket`, and says in
`N.report` what it found or what went wrong.
"""

from __future__ import annotations

import faulthandler
import fcntl
import functools
import json
import os
import select
import signal
import sys
from typing import TYPE_CHECKING, Any

from hone.failures import Failed, raised
from hone.loading import fingerprint, load

if TYPE_CHECKING:
    from hone.server import Server

_LIFELINE = 3  # a pipe, whose other end only hone holds
_FOLDER = 4  # a socket's path must be short


def _die_with_hone(foreground: bool) -> None:
    """The kernel kills this process, and those that it starts, when the pipe closes."""
    os.set_inheritable(_LIFELINE, False)
    os.set_inheritable(_FOLDER, False)
    fcntl.fcntl(_LIFELINE, fcntl.F_SETOWN, os.getpid() if foreground else -os.getpgrp())
    fcntl.fcntl(_LIFELINE, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(_LIFELINE, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([_LIFELINE], [], [], 0)[0]:
        sys.exit(1)


def _new_server() -> Server:
    try:
        from hone.server import Server
    except ImportError as error:
        raise Failed(
            f"{sys.executable} cannot run hone's worker: {error}. Run `{sys.executable} -m pip install "
            "grpcio protobuf`, or name another Python in HONE_PYTHON"
        ) from None
    return Server()


def _add(server: Server, code: dict[str, Any]) -> Any:
    from hone.environments import Environment
    from hone.losses import Loss
    from hone.rewards import Reward

    target = load(code["import_path"]) if code["import_path"] else None
    name, tools = code["name"], [*map(load, code["tools"])]
    catalog = {"reward": server.rewards, "loss": server.losses}.get(code["kind"], server.environments)
    if code["kind"] == "environment":
        catalog.makers[name] = functools.partial(Environment, target, tools)
    else:
        catalog.makers[name] = functools.partial(Reward if code["kind"] == "reward" else Loss, target)
    return catalog.make(name, code["kwargs"])


def _load_all(server: Server, manifest: dict[str, Any]) -> dict[str, Any]:
    sys.path[:0] = manifest["path"]
    found = {}
    for code in manifest["code"]:
        try:
            made = _add(server, code)
        except BaseException as error:
            raise Failed(f"{code['key']}: {raised(error).message}") from None
        traits = ("concurrent", "concurrent_reset", "reads_token_ids")
        found[code["key"]] = {trait: getattr(made, trait, False) for trait in traits}
    for code in manifest["code"]:
        paths = [path for path in (code["import_path"], *code["tools"]) if path]
        found[code["key"]]["fingerprint"] = fingerprint(paths, manifest["path"])
    return found


def _report(stem: str, report: dict[str, Any]) -> None:
    with open(f"{stem}.part", "w", encoding="utf-8", errors="replace") as file:
        json.dump(report, file, ensure_ascii=False)
    os.rename(f"{stem}.part", f"{stem}.report")


def main() -> None:
    folder, number = sys.argv
    del sys.argv[1:]  # the user's module may parse them
    stem = os.path.join(folder, number)
    with open(os.path.join(folder, "manifest.json"), encoding="utf-8") as file:
        manifest = json.load(file)
    _die_with_hone(manifest["foreground"])
    # Where it was when it crashed, or when hone gave up on it.
    stack = os.open(f"{stem}.stack", os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGQUIT, stack, all_threads=False)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    try:
        server = _new_server()
        found = _load_all(server, manifest)
        server.listen(f"unix:/proc/self/fd/{_FOLDER}/{number}.socket")
    except Exception as error:
        _report(stem, {"error": raised(error).message})
        sys.exit(1)
    _report(stem, {"code": found})
    server.run(signal.SIGTERM)
