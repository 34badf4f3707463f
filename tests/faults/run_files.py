"""What a run has left in its folder, read while it may still be writing."""

import contextlib
import json
import os
import re

from support.runs import read_lines


def _names(folder):
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


class RunFiles:
    def __init__(self, folder):
        self.folder = folder
        self.trace_file = folder / "training_trace.jsonl"

    def trace(self, event=None):
        whole_lines = self.trace_file.read_text().split("\n")[:-1] if self.trace_file.exists() else []
        return [line for line in map(json.loads, whole_lines) if event in (None, line["event"])]

    def has_finished(self):
        return bool(self.trace("run_finish"))

    def rollouts(self, step):
        return read_lines(self.folder / "rollouts" / f"step_{step}.jsonl")

    def weights(self):
        return next(self.folder.glob("[am]*/*.safetensors")).read_bytes()

    def checkpoints(self):
        """Those that were committed, oldest first."""
        folder = self.folder / "checkpoints"
        steps = [int(name[5:]) for name in _names(folder) if re.fullmatch(r"step_\d+", name)]
        return [folder / f"step_{step}" for step in sorted(steps)]

    def partial_checkpoints(self):
        folder = self.folder / "checkpoints"
        return [folder / name for name in _names(folder) if name.endswith(".partial")]

    def is_saving(self):
        """A checkpoint that is being removed is partial too, but has its manifest."""
        listings = map(_names, self.partial_checkpoints())
        return any(names and "checkpoint.json" not in names for names in listings)

    def is_updating(self):
        """A snapshot is being written, or some server has yet to take the newest."""
        return len(_names(self.folder / "broadcasts")) > 1

    def is_exporting(self):
        return bool(_names(self.folder / "staging"))
