"""Submits runs to an orchestrator, follows them and fetches what they make."""

from __future__ import annotations

import builtins
import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Union

from hone import transfers
from hone.addresses import is_loopback
from hone.connection import Connection, Error
from hone.runs import Run, message_class

AnyPath = Union[str, "os.PathLike[str]"]

_SUBMIT_SECONDS = 120  # it may download a model's small files
_RESULT_FOLDERS = ("adapter", "model", "merged")


def _name(run: Run | str) -> str:
    return "runs/" + (run.id if isinstance(run, Run) else run.removeprefix("runs/"))


def _yaml(value: Any) -> str:
    """JSON is YAML too."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=os.fspath)


class Client:
    """The address and token default to HONE_ORCHESTRATOR and HONE_TOKEN. A refusal raises `hone.Error`.

    Calls are tried again for `retry_seconds` while the orchestrator is away. The default is 120, once it
    has answered.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls_ca: AnyPath | None = None,
        insecure: bool = False,
        retry_seconds: float | None = None,
    ):
        address = address or os.environ.get("HONE_ORCHESTRATOR", "")
        token = (os.environ.get("HONE_TOKEN", "") if token is None else token).strip()
        host, _, port = address.rpartition(":")
        if not host or "/" in host or not port.isdigit():
            raise ValueError(f"{address!r} is not HOST:PORT; pass an address, or set HONE_ORCHESTRATOR")
        if not (token or insecure or is_loopback(host)):
            raise ValueError(f"{address} is not a loopback address; set HONE_TOKEN, or pass insecure=True")
        if not (token.isascii() and token.isprintable()):
            raise ValueError("the token travels in a header, so it must be one line of ASCII")
        authority = None if tls_ca is None else Path(tls_ca).read_bytes()
        if authority is not None and b"-----BEGIN" not in authority:
            raise ValueError(f"{tls_ca} is not a PEM certificate")
        self._connection = Connection(address, token, authority, retry_seconds)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        spec: AnyPath | Mapping[str, Any],
        overrides: Mapping[str, Any] | None = None,
        *,
        run_id: str = "",
        request_id: str = "",
    ) -> Run:
        """Takes a file, a mapping, or YAML text, which has a newline or starts with `{`.

        Its paths are relative to the orchestrator's data root, or are what `upload` returned.
        `overrides` has dotted keys, as in {"optim.lr": 1e-5}.
        """
        if isinstance(spec, Mapping):
            text = _yaml(dict(spec))
        elif isinstance(spec, str) and ("\n" in spec or spec.startswith("{")):
            text = spec
        else:
            text = Path(spec).read_text(encoding="utf-8")
        message = self._connection.call(
            "SubmitRun",
            _SUBMIT_SECONDS,
            spec_yaml=text,
            overrides=[f"{key}={_yaml(value)}" for key, value in (overrides or {}).items()],
            run_id=run_id,
            request_id=request_id or str(uuid.uuid4()),
        )
        return Run.from_message(message)

    def get(self, run: Run | str) -> Run:
        return Run.from_message(self._connection.call("GetRun", name=_name(run)))

    def list(self, *, page_size: int = 200) -> Iterator[Run]:
        """Newest first."""
        token = ""
        while True:
            page = self._connection.call("ListRuns", page_size=page_size, page_token=token)
            yield from map(Run.from_message, page.runs)
            if not (token := page.next_page_token):
                return

    def watch(self, run: Run | str, *, after_step: int = 0, timeout: float | None = None) -> Iterator[Run]:
        """The run after each change, with no step after `after_step` left out, until it has ended.

        It goes on across a restart of the orchestrator. After `timeout` seconds it raises TimeoutError.
        """
        request = message_class("WatchRunRequest")(name=_name(run), after_step=after_step)
        until = float("inf") if timeout is None else time.monotonic() + timeout
        last = None
        for message in self._connection.follow("WatchRun", request, until):
            request.after_step = max(request.after_step, message.last_step.step)
            if (now := Run.from_message(message)) != last:
                yield (last := now)
            if now.ended:
                return
        raise Error("INTERNAL", "the stream ended before the run did")

    def wait(self, run: Run | str, *, timeout: float | None = None) -> Run:
        """The run once it has ended, in whichever state."""
        last = self.get(run)
        changes = self.watch(run, after_step=last.step, timeout=timeout)
        return last if last.ended else next(change for change in changes if change.ended)

    def cancel(self, run: Run | str) -> Run:
        """It does not wait for the run to end."""
        return Run.from_message(self._connection.call("CancelRun", name=_name(run)))

    def upload(self, path: AnyPath) -> str:
        """Of a file or a folder. Returns what a spec gives as its path."""
        return str(transfers.upload(self._connection, Path(path)).name)

    def fetch(
        self,
        run: Run | str,
        folder: AnyPath,
        *,
        checkpoints: bool = False,
        rollouts: bool = False,
        everything: bool = False,
    ) -> builtins.list[Path]:
        """Downloads the result, trace and spec to a new folder, or goes on with an earlier fetch."""
        folders = [*_RESULT_FOLDERS, *["checkpoints"] * checkpoints, *["rollouts"] * rollouts]
        message = self._connection.call("GetRun", name=_name(run))
        wanted = {
            path: artifact
            for path, artifact in transfers.list_artifacts(self._connection, _name(run)).items()
            if everything or "/" not in path or path.split("/")[0] in folders
        }
        return transfers.fetch(self._connection, message, wanted, Path(folder))
