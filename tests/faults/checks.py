"""What must hold of a run, whatever was done to its services."""

import contextlib
import functools
import json
import sqlite3
import subprocess

from faults import recipes
from faults.cluster import PATIENCE_SECONDS, local_environment
from faults.retrain import groups_of, has_signal, retrain
from faults.run_files import RunFiles

MEASURES = ("event", "step", "loss", "lr", "grad_norm", "tokens", "reward", "skipped_groups", "epoch")


def _same(found, expected, what):
    assert len(found) == len(expected), f"{what}: {len(found)} entries, not {len(expected)}"
    for index, (one, other) in enumerate(zip(found, expected, strict=True)):
        assert one == other, f"{what}: entry {index} is {one}, not {other}"


def _history(run, keys):
    return [[line.get(key) for key in keys] for line in run.trace()]


class Judge:
    def __init__(self, bin_dir, data_root, folder):
        self.bin_dir, self.data_root, self.folder = bin_dir, data_root, folder
        self.left_alone = functools.cache(self._left_alone)
        self.prompts = functools.cache(self._prompts)

    def _hone(self, command, spec_text, *arguments):
        file = self.data_root / "reference.yaml"
        file.write_text(spec_text)
        result = subprocess.run(
            [self.bin_dir / "hone", command, file, *arguments],
            env=local_environment(),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _left_alone(self, spec_text):
        folder = self.folder / f"left-alone-{self.left_alone.cache_info().misses}"
        self._hone("run", spec_text, f"output_dir={folder}", "--max-restarts=0")
        return RunFiles(folder)

    def _prompts(self, spec_text):
        rows = map(json.loads, self._hone("data", spec_text, "--json").splitlines())
        return {row["row"]: row["token_ids"] for row in rows}

    def retrain(self, run, spec, steps, name):
        return retrain(self.bin_dir, run, steps, self.prompts(json.dumps(spec)), self.folder / name)

    def check(self, state_dir, record):
        """Raises an AssertionError that says what is wrong."""
        assert record["state"] == "SUCCEEDED", f"it is {record['state']} {record['error']}"
        run = RunFiles(state_dir / "runs" / record["id"])
        spec = {key: value for key, value in record["spec"].items() if key != "placement"}
        reference = self.left_alone(json.dumps(spec))

        keys = MEASURES if recipes.is_repeatable(spec) else ("event", "step", "lr")
        steps = [[line["step"], line["loss"]] for line in run.trace("step")]
        _same([step for step, _ in steps], range(1, spec["max_steps"] + 1), "the trace's steps")
        _same(_history(run, keys), _history(reference, keys), "the trace")
        _same(record["watched"], steps, "what the watcher saw")
        leftovers = [*run.partial_checkpoints(), *run.folder.glob("staging"), *run.folder.glob("broadcasts")]
        assert not leftovers, f"it left {leftovers}"
        if recipes.is_repeatable(spec):
            assert run.weights() == reference.weights(), "its weights differ from those of a run left alone"
        if recipes.samples(spec):
            self._check_groups(state_dir, run, spec, reference)

    def _check_groups(self, state_dir, run, spec, reference):
        def sampled(files):
            size = spec["rollout"]["group_size"]
            return [groups_of(files.rollouts(step), size) for step in range(1, spec["max_steps"] + 1)]

        def visits(steps):
            return [(step, group[0]["row"]) for step, groups in enumerate(steps, 1) for group in groups]

        steps = sampled(run)
        _same(visits(steps), visits(sampled(reference)), "the visits to the data")
        with contextlib.closing(sqlite3.connect(state_dir / "journal.sqlite")) as journal:
            query = "SELECT step, row, state, reason FROM groups WHERE run = ? ORDER BY id"
            journalled = journal.execute(query, [run.folder.name]).fetchall()
        fates = [
            ("trained", None) if has_signal(group) else ("dropped", "zero_advantage")
            for groups in steps
            for group in groups
        ]
        _same(journalled, [a + b for a, b in zip(visits(steps), fates, strict=True)], "the journal's groups")
        staleness = max(line["staleness"] for line in run.trace("step"))
        assert staleness <= spec["rollout"]["max_staleness"], f"a batch was {staleness} steps stale"
        if not recipes.is_repeatable(spec):
            again = self.retrain(run, spec, steps, f"again/{state_dir.parent.name}/{run.folder.name}")
            assert again == run.weights(), "its weights are not those that the groups in rollouts/ give"
