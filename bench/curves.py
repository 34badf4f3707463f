"""Compares and draws two trainers' learning curves, each over several seeds."""

from pathlib import Path
from statistics import mean
from typing import NamedTuple

import matplotlib.figure

# One lucky step does not count as reaching a reward.
WINDOW = 3


class Curve(NamedTuple):
    rewards: list[float]
    seconds: list[float]  # from the start of the first step to the end of each

    def smoothed(self) -> list[float]:
        return [mean(self.rewards[max(0, end - WINDOW) : end]) for end in range(1, len(self.rewards) + 1)]

    def first_step_at(self, target: float) -> int | None:
        return next((index for index, reward in enumerate(self.smoothed()) if reward >= target), None)


def by_step(values: list[list[float]]) -> list[tuple[float, ...]]:
    return list(zip(*values, strict=True))


def report(runs: dict[str, list[Curve]], target: float | None) -> str:
    ours, theirs = (by_step([curve.rewards for curve in curves]) for curves in runs.values())
    lines = ["step" + "".join(f"  {name:>5} (least, most)" for name in runs)]
    for step, both in enumerate(zip(ours, theirs, strict=True), 1):
        lines.append(f"{step:4}" + "".join(f"  {mean(x):.3f} ({min(x):.3f} {max(x):.3f})" for x in both))
    overlaps = sum(min(a) <= max(b) and min(b) <= max(a) for a, b in zip(ours, theirs, strict=True))
    lines.append(f"the seeds' ranges overlap at {overlaps} of {len(ours)} steps")

    if target is None:
        target = min(max(curve.smoothed()) for curves in runs.values() for curve in curves)
    lines.append(f"to a reward of {target:.3f}, as the mean of the last {WINDOW} steps:")
    times = []
    for name, curves in runs.items():
        reached = [(i + 1, c.seconds[i]) for c in curves if (i := c.first_step_at(target)) is not None]
        each = ", ".join(f"{seconds:.1f} s at step {step}" for step, seconds in reached)
        lines.append(f"  {name}: {len(reached)} of {len(curves)} runs; {each}")
        if len(reached) == len(curves):
            times.append(mean(seconds for _, seconds in reached))
    if len(times) == 2:
        lines.append(
            f"  on average {times[0]:.1f} s against {times[1]:.1f} s: {times[1] / times[0]:.1f} times"
        )
    return "\n".join(lines)


def draw(runs: dict[str, list[Curve]], file: Path) -> None:
    figure = matplotlib.figure.Figure(figsize=(9, 3.4), layout="constrained")
    against_step, against_time = figure.subplots(1, 2, sharey=True)
    for name, curves in runs.items():
        rewards = by_step([curve.rewards for curve in curves])
        seconds = [mean(moments) for moments in by_step([curve.seconds for curve in curves])]
        for axes, x in ((against_step, range(1, len(rewards) + 1)), (against_time, seconds)):
            axes.plot(x, list(map(mean, rewards)), label=f"{name}, mean and range of {len(curves)} seeds")
            axes.fill_between(x, list(map(min, rewards)), list(map(max, rewards)), alpha=0.2)
    against_step.set(xlabel="step", ylabel="reward")
    against_step.locator_params(axis="x", integer=True)
    against_time.set(xlabel="seconds")
    against_step.legend(loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
