"""Runs several clusters' faults side by side, since most of the time goes in waiting for leases."""

import collections
import contextlib
import dataclasses
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from faults import recipes, sandbox
from faults.checks import Judge
from faults.deck import SHARES, deal

NOTICE_SECONDS = 10


@dataclasses.dataclass
class Outcome:
    landed: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    runs: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    delays: list = dataclasses.field(default_factory=list)
    problems: list = dataclasses.field(default_factory=list)

    def table(self):
        row = "{:<11}{:<14}{:<12}{:>6}".format
        kinds = sorted(map(dataclasses.astuple, SHARES))
        return "\n".join(
            [
                row("fault", "target", "moment", "landed"),
                *(row(*kind, self.landed[kind]) for kind in kinds),
                row("all", "", "", self.landed.total()),
                f"runs that passed every check: {self.runs.total()} {dict(sorted(self.runs.items()))}",
                f"workers lost: {len(self.delays)}, noticed within {max(self.delays, default=0):.1f} s",
                f"problems: {len(self.problems)}",
                *self.problems,
            ]
        )


def _start_campaign(folder, plan):
    folder.mkdir()
    (folder / "plan.json").write_text(json.dumps({**plan, "folder": str(folder)}))
    command = [sys.executable, "-m", "faults.campaign", folder / "plan.json"]
    with (folder / "faults.log").open("w") as log:
        return subprocess.Popen(
            [*(sandbox.UNSHARE if plan["namespaces"] else []), *command],
            stdout=log,
            stderr=log,
            cwd=Path(__file__).resolve().parent.parent,
            process_group=0,
        )


def _judge_campaign(folder, judge, outcome):
    if not (folder / "report.json").exists():
        return outcome.problems.append(f"{folder.name}: {(folder / 'faults.log').read_text()}")
    report = json.loads((folder / "report.json").read_text())
    outcome.landed.update(map(tuple, report["landed"]))
    outcome.delays += report["delays"]
    outcome.problems += [f"{folder.name}: {problem}" for problem in report["problems"]]
    if (slowest := max(report["delays"], default=0)) > NOTICE_SECONDS:
        outcome.problems.append(f"{folder.name}: a lost worker was noticed only after {slowest:.1f} s")
    for record in report["runs"]:
        try:
            judge.check(folder / "state", record)
            outcome.runs[record["spec"]["name"]] += 1
        except (AssertionError, OSError) as error:
            outcome.problems.append(f"{folder.name}, {record['id']}: {error}")


def run_harness(bin_dir, model, folder, *, faults, seed, clusters):
    """The seed fixes each cluster's faults and its random draws. The machine's timing does the rest."""
    hands = deal(faults, seed, clusters, not sandbox.why_unavailable())
    return run_clusters(bin_dir, model, folder, zip(itertools.cycle(recipes.LAYOUTS), hands), seed)


def run_clusters(bin_dir, model, folder, clusters, seed):
    """Each is the name of a layout, and a list of faults."""
    namespaces = not sandbox.why_unavailable()
    data_root = recipes.make_data_root(folder / "data", model)
    common = {"bin_dir": str(bin_dir), "data_root": str(data_root), "namespaces": namespaces}
    campaigns = {}
    judge, outcome = Judge(bin_dir, data_root, folder), Outcome()
    try:
        for number, (layout, hand) in enumerate(clusters):
            plan = {
                "layout": layout,
                "seed": f"{seed}/{number}",
                "faults": list(map(dataclasses.astuple, hand)),
            }
            place = folder / f"{number}-{layout}"
            campaigns[place] = _start_campaign(place, {**common, **plan})
        for place, process in campaigns.items():
            process.wait()  # each of its own waits has a deadline
            _judge_campaign(place, judge, outcome)
    finally:
        for process in campaigns.values():
            if process.returncode != 0:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return outcome
