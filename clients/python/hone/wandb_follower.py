"""Sends a run's trace to Weights & Biases as it grows. The orchestrator runs this text by itself."""

from __future__ import annotations

import json
import os
import select
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LIFELINE = 3
NO_CLIENT = 3
POLL_SECONDS = 0.5
MAY_BE_SECRET = ("env_vars", "heartbeat", "kwargs")
PREFIXES = {"step": "", "eval": "eval/"}


def follow(path: Path) -> Iterator[dict[str, Any]]:
    """Each whole line, until the lifeline closes. A recovery replaces the file, which is then read anew."""
    trace = path.open("rb")
    ending = False
    while True:
        if not os.path.samestat(os.fstat(trace.fileno()), path.stat()):
            trace.close()
            trace = path.open("rb")
        while (line := trace.readline()).endswith(b"\n"):
            yield json.loads(line)
        trace.seek(-len(line), os.SEEK_CUR)
        if ending:
            return
        ending = bool(select.select([LIFELINE], [], [], POLL_SECONDS)[0])


def numbers(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from numbers(value, f"{prefix}{key}/")
        elif isinstance(value, (int, float)) and key != "time":
            yield prefix + key, value


def without_secrets(setting: Any) -> Any:
    if isinstance(setting, dict):
        return {key: without_secrets(value) for key, value in setting.items() if key not in MAY_BE_SECRET}
    return list(map(without_secrets, setting)) if isinstance(setting, list) else setting


def main() -> None:
    # The working folder may hold a wandb/ of logs, which would be imported in the client's place.
    sys.path = [entry for entry in sys.path if entry]
    try:
        import wandb
        import yaml  # type: ignore[import-untyped]
    except ImportError:
        sys.exit(NO_CLIENT)

    folder, run_id = Path(sys.argv[1]), sys.argv[2]
    spec = yaml.safe_load((folder / "spec.yaml").read_bytes())
    own = spec["wandb"]
    run = wandb.init(
        project=own["project"],
        name=str(own.get("name") or spec["name"]),
        id=run_id,
        resume=None if own["offline"] else "allow",
        mode="offline" if own["offline"] else None,
        dir=folder,
        config=without_secrets(spec),
        settings=wandb.Settings(console="off", silent=True, disable_git=True, x_disable_stats=True),
    )
    # An evaluation may end after later steps, which the client's own step would refuse.
    run.define_metric("*", step_metric="step")
    run.define_metric("eval/*", step_metric="eval/step")
    sent = {event: run.summary.get(prefix + "step", -1) for event, prefix in PREFIXES.items()}
    succeeded = False
    for record in follow(folder / "training_trace.jsonl"):
        event = record["event"]
        succeeded = event == "run_finish" and record["state"] != "failed"
        if event in PREFIXES and record["step"] > sent[event]:
            sent[event] = record["step"]
            run.log(dict(numbers(record, PREFIXES[event])))
    run.finish(exit_code=0 if succeeded else 1)


if __name__ == "__main__":
    main()
