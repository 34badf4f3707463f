"""An orchestrator in service mode and its workers, as processes that can be made to fail."""

import itertools
import os
import re
import secrets
import signal
import subprocess
import sys
import time
from datetime import datetime

import psutil
from faults.submitted import Api, Submitted
from support.ranks import rank_environments

# A process must give the same bytes as the one that it replaces, and several share each core.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
PATIENCE_SECONDS = 120


def local_environment(**changes):
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return {**kept, **ONE_THREAD, "HONE_PYTHON": sys.executable, **changes}


class Service:
    """`program` is orchestrator, trainer, rollout or worker. A trainer may have a `rank`."""

    def __init__(self, program, name, command, log, environment, host, rank=None):
        self.program, self.name, self.log, self.host, self.rank = program, name, log, host, rank
        with log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
            )

    def plays(self, role):
        if role in ("leader", "follower"):
            return self.rank is not None and (self.rank == 0) == (role == "leader")
        return self.program == role or (self.program == "worker" and role != "orchestrator")

    def is_running(self):
        return self.process.poll() is None

    def stop(self):
        """Returns once the signal has taken effect, so that the service's files stay as they are."""
        self.process.send_signal(signal.SIGSTOP)
        while self.is_running() and psutil.Process(self.process.pid).status() != psutil.STATUS_STOPPED:
            time.sleep(0.0005)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def logged(self, pattern, since=0.0):
        """The times of the lines that match."""
        lines = re.findall(rf"^(\S+Z) .*(?:{pattern})", self.log.read_text(errors="replace"), re.MULTILINE)
        times = (datetime.fromisoformat(stamp).timestamp() for stamp in lines)
        return [moment for moment in times if moment >= since - 0.001]  # stamps are cut to milliseconds


class Cluster:
    def __init__(self, bin_dir, folder, data_root, flags=(), network=None):
        self.bin_dir, self.logs, self.state = bin_dir, folder / "logs", folder / "disk" / "state"
        self.logs.mkdir(parents=True)
        self.flags = ["--state-dir", self.state, "--data-root", data_root, *flags]
        self.network = network
        self.token = secrets.token_hex(16)
        self.numbers = itertools.count(1)
        self.started, self.workers, self.runs, self.places = [], [], [], []
        self.address = f"{network.address if network else '127.0.0.1'}:0"
        self.orchestrator = self.start_orchestrator()
        self.address = self.wait(self._announced_address, "the orchestrator's address")
        self.api = Api(self.address, self.token)

    def _announced_address(self):
        found = re.search(r"^[\d.]+:\d+$", self.orchestrator.log.read_text(), re.MULTILINE)
        assert found or self.orchestrator.is_running(), self.orchestrator.log.read_text()
        return found and found[0]

    def _start(self, program, name, flags, host=None, rank=None):
        command = [*(host.prefix if host else []), self.bin_dir / f"hone-{program}", *flags]
        environment = local_environment(HONE_TOKEN=self.token, **({} if rank is None else self.places[rank]))
        log = self.logs / f"{name}.log"
        self.started.append(Service(program, name, command, log, environment, host, rank))
        return self.started[-1]

    def start_orchestrator(self, *flags):
        name = f"orchestrator-{next(self.numbers)}"
        return self._start("orchestrator", name, [*self.flags, *(flags or ("--listen", self.address))])

    def add_worker(self, program, host=None, rank=None):
        name = f"{program}-{next(self.numbers)}"
        host = host or (self.network and self.network.add_host())
        flags = ["--orchestrator", self.address, "--name", name]
        self.workers.append(
            self._start(program, name if rank is None else f"{name}-{rank}", flags, host, rank)
        )
        return self.workers[-1]

    def add_ranks(self, count):
        """The cluster's only trainer, with a host for each rank."""
        hosts = [self.network and self.network.add_host() for _ in range(count)]
        master = {"MASTER_ADDR": hosts[0].address} if self.network else {}
        self.places = [{**place, **master} for place in rank_environments(count)]
        return [self.add_worker("trainer", host, rank) for rank, host in enumerate(hosts)]

    def lost_with(self, worker):
        """Those whose leases end together, rank 0 first."""
        if worker.rank is None:
            return [worker]
        return sorted((other for other in self.workers if other.rank is not None), key=lambda w: w.rank)

    def replace(self, service):
        """Starts another in its place, whether or not it still runs."""
        if service is self.orchestrator:
            self.orchestrator = self.start_orchestrator()
            return self.orchestrator
        self.workers.remove(service)
        return self.add_worker(service.program, service.host, service.rank)

    def submit(self, spec):
        self.runs.append(Submitted(self.api, self.state, f"{spec['name']}-{len(self.runs) + 1}", spec))
        return self.runs[-1]

    def unfinished(self):
        return [run for run in self.runs if not run.ended]

    def lease_times(self, worker, since=0.0):
        return self.orchestrator.logged(f"'{worker.name}' .*holds lease", since)

    def loss_times(self, worker, since=0.0):
        return self.orchestrator.logged(rf"'{worker.name}' (?:\(rank.*\) )?was lost", since)

    def holds_lease(self, worker):
        leases = self.lease_times(worker)
        return bool(leases) and not any(
            self.loss_times(w, leases[-1] + 0.002) for w in self.lost_with(worker)
        )

    def wait(self, condition, what, interval=0.02):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            if time.monotonic() > deadline:
                runs = "; ".join(run.describe() for run in self.unfinished())
                raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}: {runs}. See {self.logs}")
            time.sleep(interval)
        return result

    def wait_for_steps(self, count, runs=None):
        """Until each run has taken that many more, or has ended."""
        goals = [(run, run.step + count) for run in runs or self.unfinished()]
        self.wait(lambda: all(run.ended or run.step >= goal for run, goal in goals), "new steps", 0.005)

    def finish(self):
        self.wait(lambda: not self.unfinished(), "the runs to end")

    def close(self):
        for service in self.started:
            service.kill()
        self.api.channel.close()
