"""The kinds of fault, and how a seed deals them out to the clusters."""

import itertools
import random
from dataclasses import dataclass

from faults import recipes


@dataclass(frozen=True)
class Fault:
    action: str
    target: str  # a role, or the disk
    moment: str  # any, checkpoint, update, export or replay

    @property
    def needs_namespaces(self):
        return self.action in ("partition", "fill")

    def can_hit(self, spec):
        if self.moment == "update":
            return recipes.writes_snapshots(spec)
        return self.target != "rollout" or recipes.samples(spec)


# Each kind's share of 200.
SHARES = {
    Fault("kill", "orchestrator", "any"): 14,
    Fault("kill", "trainer", "any"): 14,
    Fault("kill", "rollout", "any"): 12,
    Fault("freeze", "trainer", "checkpoint"): 6,
    Fault("partition", "trainer", "any"): 7,
    Fault("fill", "disk", "any"): 7,
    Fault("corrupt", "trainer", "any"): 9,
    Fault("kill", "trainer", "checkpoint"): 9,
    Fault("kill", "orchestrator", "checkpoint"): 8,
    Fault("kill", "trainer", "update"): 6,
    Fault("kill", "rollout", "update"): 6,
    Fault("kill", "trainer", "export"): 5,
    Fault("kill", "orchestrator", "export"): 5,
    Fault("kill", "trainer", "replay"): 6,
    Fault("kill", "orchestrator", "replay"): 6,
    Fault("corrupt", "orchestrator", "any"): 9,
    Fault("freeze", "rollout", "any"): 6,
    Fault("freeze", "orchestrator", "any"): 6,
    Fault("terminate", "trainer", "any"): 6,
    Fault("terminate", "orchestrator", "any"): 6,
    Fault("terminate", "rollout", "any"): 5,
    Fault("partition", "rollout", "any"): 6,
    Fault("partition", "orchestrator", "any"): 4,
    Fault("fill", "disk", "checkpoint"): 5,
    Fault("kill", "orchestrator", "update"): 4,
    Fault("freeze", "trainer", "any"): 6,
    Fault("freeze", "trainer", "update"): 4,
    Fault("freeze", "trainer", "export"): 3,
    Fault("partition", "trainer", "checkpoint"): 3,
    Fault("fill", "disk", "export"): 3,
    Fault("terminate", "trainer", "checkpoint"): 2,
    Fault("terminate", "orchestrator", "export"): 2,
}


def deal(count, seed, clusters, with_namespaces):
    """A list of faults for each cluster. Every kind comes once before any comes twice."""
    shares = {fault: n for fault, n in SHARES.items() if with_namespaces or not fault.needs_namespaces}
    deck = [fault for turn in range(max(shares.values())) for fault, n in shares.items() if turn < n]
    rng = random.Random(seed)
    faults = list(itertools.islice(itertools.cycle(deck), count))
    rng.shuffle(faults)
    faults.sort(key=lambda fault: fault.action)  # so that each cluster gets its part of the slow ones
    hands = [faults[first::clusters] for first in range(clusters)]
    for hand in hands:
        rng.shuffle(hand)
    return hands
