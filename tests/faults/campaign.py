"""One cluster's faults, one after another. It is a process of its own, so that it can have namespaces."""

import itertools
import json
import random
import shutil
import sys
import time
import traceback
from pathlib import Path

from faults import recipes
from faults.cluster import Cluster
from faults.deck import Fault
from faults.injection import Injector
from faults.sandbox import Disk, Network

MOST_STEPS_BETWEEN = 14
# A moment lasts about a millisecond, and may pass unseen.
MOST_MISSES = 30


class Campaign:
    def __init__(self, plan):
        self.folder = Path(plan["folder"])
        self.rng = random.Random(plan["seed"])
        self.faults = [Fault(*fault) for fault in plan["faults"]]
        self.layout = recipes.LAYOUTS[plan["layout"]]
        first = self.rng.randrange(len(self.layout.waves))
        self.waves = itertools.islice(itertools.cycle(self.layout.waves), first, None)
        self.landed = []
        self.disk = Disk(self.folder / "disk") if plan["namespaces"] else None
        flags = ["--max-concurrent-runs", self.layout.tenants]
        network = Network() if plan["namespaces"] else None
        self.cluster = Cluster(Path(plan["bin_dir"]), self.folder, plan["data_root"], flags, network)
        self.injector = Injector(self.cluster, self.disk, self.rng)

    def run(self):
        for program in self.layout.programs:
            self.cluster.add_worker(program)
        if self.layout.ranks:
            self.cluster.add_ranks(self.layout.ranks)
        misses = 0
        while self.faults:
            fault, run = self._choose()
            self.cluster.wait_for_steps(self.rng.randrange(MOST_STEPS_BETWEEN), [run])
            time.sleep(self.rng.uniform(0, 0.01))
            misses = 0 if self._inject(fault, run) else misses + 1
            assert misses < MOST_MISSES, f"{fault} found no moment in {misses} runs"
            # Five trainers lost on one step would rightly fail a run.
            self.cluster.wait_for_steps(1)
            self._check_services()
        self.cluster.finish()
        self._check_services()

    def _choose(self):
        """The next fault that can hit a run that is going, after a new wave if there is none."""
        while True:
            for fault in self.faults:
                if runs := [run for run in self.cluster.unfinished() if fault.can_hit(run.spec)]:
                    return fault, self.rng.choice(runs)
            self.cluster.finish()
            for recipe in next(self.waves):
                self.cluster.submit(recipes.spec_of(recipe, **self.layout.settings))
            self.cluster.wait_for_steps(1)

    def _check_services(self):
        for service in [self.cluster.orchestrator, *self.cluster.workers]:
            assert service.is_running(), f"{service.name} ended by itself, with {service.process.returncode}"

    def _victim(self, role, run):
        if role in ("orchestrator", "disk"):
            return self.cluster.orchestrator
        workers = [w for w in self.cluster.workers if w.plays(role)]
        workers = [w for w in workers if self.cluster.lost_with(w)[0].name in run.run.workers]
        return self.rng.choice(workers) if workers else None

    def _moment(self, fault, run):
        if fault.action == "corrupt":
            return lambda: self.injector.can_corrupt(run)
        moments = {"checkpoint": run.is_saving, "update": run.is_updating, "export": run.is_exporting}
        return moments.get(fault.moment, lambda: True)

    def _catch(self, fault, run, is_now, is_past):
        """Stops a victim at the fault's moment, and returns it. None if the moment has passed."""

        def attempt():
            if is_past() or not is_now() or not (victim := self._victim(fault.target, run)):
                return None
            stopped = {victim, self.cluster.orchestrator} if fault.action == "corrupt" else {victim}
            for service in stopped:
                service.stop()
            if is_now() and not is_past() and not run.has_finished():
                return victim
            for service in stopped:
                service.resume()
            time.sleep(0.002)
            return None

        caught = self.cluster.wait(lambda: attempt() or is_past(), f"a moment for {fault}", interval=0.0005)
        return None if caught is True else caught

    def _catch_in_replay(self, fault, run):
        """The kill that brings the replay about is not counted."""
        cause = Fault("kill", "trainer", "any")
        trainer = self._catch(
            cause, run, lambda: run.step % recipes.CHECKPOINT_INTERVAL > 5, lambda: run.ended
        )
        if trainer is None:
            return None
        since = time.time()
        steps = len(run.trace("step"))
        self.injector.kill(trainer, run)
        log = self.cluster.orchestrator
        victim = self._catch(
            fault,
            run,
            lambda: log.logged(f"{run.id}.*replaying", since),
            lambda: run.ended or run.step > steps,
        )
        if victim and len(run.trace("step")) > steps:
            return victim.resume()
        return victim

    def _inject(self, fault, run):
        if fault.moment == "replay":
            victim = self._catch_in_replay(fault, run)
        else:
            victim = self._catch(fault, run, self._moment(fault, run), lambda: run.ended)
        if victim is None:
            return False
        stamp = time.strftime("%H:%M:%S", time.gmtime())
        print(f"{stamp} {fault} hits {victim.name} with {run.id} after step {run.step}", flush=True)
        getattr(self.injector, fault.action)(victim, run)
        self.faults.remove(fault)
        self.landed.append([fault.action, fault.target, fault.moment])
        return True

    def close(self, problems):
        self.cluster.close()
        if self.disk:
            self.disk.free()
        shutil.move(self.cluster.state, self.folder / "state")  # the disk goes with this process
        report = {
            "landed": self.landed,
            "delays": self.injector.delays,
            "runs": [run.record() for run in self.cluster.runs],
            "problems": problems,
        }
        (self.folder / "report.json").write_text(json.dumps(report))


def main():
    campaign = Campaign(json.loads(Path(sys.argv[1]).read_text()))
    problems = []
    try:
        campaign.run()
    except (AssertionError, TimeoutError) as error:
        traceback.print_exc()
        problems.append(str(error))
    finally:
        campaign.close(problems)


if __name__ == "__main__":
    main()
