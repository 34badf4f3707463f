"""What each fault does, from the moment that it lands until the cluster is whole again."""

import os
import time

# Longer than a lease, so that the workers give their orchestrator up.
ORCHESTRATOR_ABSENCE_SECONDS = (9.5, 12)
NOTICE_SECONDS = 3
DISK_IS_FULL = r"No space left|disk is full"


class Injector:
    """Each action gets its victim stopped by SIGSTOP, which is how the moment was made sure of."""

    def __init__(self, cluster, disk, rng):
        self.cluster, self.disk, self.rng = cluster, disk, rng
        self.delays = []  # from each worker's fault to the orchestrator's noticing it
        self.damaged = set()  # the inodes of checkpoints

    def _notice(self, worker, since, or_its_ranks=False):
        suspects = self.cluster.lost_with(worker) if or_its_ranks else [worker]
        times = self.cluster.wait(
            lambda: [moment for each in suspects for moment in self.cluster.loss_times(each, since)],
            f"{worker.name} to be missed",
        )
        self.delays.append(times[0] - since)

    def _await_drain(self, service):
        self.cluster.wait(lambda: not service.is_running(), f"{service.name} to drain")
        assert service.process.returncode == 0, (
            f"after SIGTERM {service.name} gave {service.process.returncode}"
        )

    def kill(self, victim, run):
        since = time.time()
        victim.kill()
        if victim is not self.cluster.orchestrator:
            self._notice(victim, since)
        self.cluster.replace(victim)

    def terminate(self, victim, run):
        victim.process.terminate()
        if victim is not self.cluster.orchestrator:
            # A worker gives notice before it drains, and so short a run would end meanwhile.
            self.cluster.orchestrator.stop()
            victim.resume()
            time.sleep(NOTICE_SECONDS)
        self.cluster.orchestrator.resume()
        self._await_drain(victim)
        self.cluster.replace(victim)

    def freeze(self, victim, run):
        if victim is self.cluster.orchestrator:
            time.sleep(self.rng.uniform(*ORCHESTRATOR_ABSENCE_SECONDS))
            return victim.resume()
        self._notice(victim, time.time())
        successor = self.cluster.replace(victim)
        self.cluster.wait(lambda: self.cluster.holds_lease(successor), f"{successor.name} to register", 0.005)
        # It wakes while its successor restores, replays, or has gone further.
        self.cluster.wait_for_steps(self.rng.choice([0, 1, 3]), [run])
        since = time.time()
        victim.resume()
        self.cluster.wait(
            lambda: self.cluster.lease_times(victim, since) or victim.logged("is already RANK", since),
            f"{victim.name} to register again",
        )
        victim.process.terminate()
        self._await_drain(victim)

    def partition(self, victim, run):
        alone = victim is self.cluster.orchestrator
        workers = list(filter(self.cluster.holds_lease, self.cluster.workers)) if alone else [victim]
        since = time.time()
        for worker in workers:
            worker.host.cut()
        victim.resume()
        for worker in workers:
            self._notice(worker, since, or_its_ranks=alone)
        time.sleep(self.rng.uniform(0, 3))
        since = time.time()
        for worker in workers:
            worker.host.mend()
        for worker in workers:
            self.cluster.wait(lambda w=worker: self.cluster.lease_times(w, since), f"{worker.name} to return")

    def fill(self, victim, run):
        """What is left spare decides which write is the first to fail."""
        since = time.time()
        self.disk.fill(spare_bytes=self.rng.choice([0, 0, 4096, 20_000]))
        victim.resume()

        def is_reported():
            time.sleep(0.05)
            self.disk.fill()
            return run.ended or victim.logged(DISK_IS_FULL, since)

        self.cluster.wait(is_reported, "the full disk to be reported")
        time.sleep(self.rng.uniform(0, 2))
        self.disk.free()

    def can_corrupt(self, run):
        """No newer one may be on its way, and the one before, if there is one, must be whole."""
        checkpoints = run.checkpoints()
        return (
            bool(checkpoints)
            and not run.partial_checkpoints()
            and not self.damaged & set(map(self._identity, checkpoints[-2:]))
        )

    @staticmethod
    def _identity(checkpoint):
        try:
            status = (checkpoint / "spec.yaml").stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns

    def corrupt(self, victim, run):
        """The orchestrator is stopped too."""
        newest = run.checkpoints()[-1]
        self.damaged.add(self._identity(newest))
        files = [*newest.glob("optimizer*.safetensors"), *newest.glob("weights/*.safetensors")]
        how = self.rng.choice(["flip", "truncate", "remove"])
        file = self.rng.choice(files if how == "flip" else [*files, newest / "checkpoint.json"])
        if how == "flip":
            content = bytearray(file.read_bytes())
            content[self.rng.randrange(len(content))] ^= 1 << self.rng.randrange(8)
            file.write_bytes(content)
        elif how == "truncate":
            os.truncate(file, self.rng.randrange(file.stat().st_size - 1))
        else:
            file.unlink()
        since = time.time()
        victim.kill()
        self.cluster.orchestrator.resume()
        if victim is not self.cluster.orchestrator:
            self._notice(victim, since)
        self.cluster.replace(victim)
        self.cluster.wait_for_steps(1, [run])
        told = self.cluster.orchestrator.logged(
            f"{run.id}/checkpoints/{newest.name}.*earlier checkpoint", since
        )
        assert told, f"nothing was said of {file}, after a {how}"
