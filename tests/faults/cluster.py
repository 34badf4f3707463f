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

# A process must give the same bytes as the one that it replaces, and several share each core.
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
PATIENCE_SECONDS = 120


def local_environment(**changes):
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return {**kept, **ONE_THREAD, "HONE_PYTHON": sys.executable, **changes}


class Service:
    """`program` is orchestrator, trainer, rollout or worker."""

    def __init__(self, program, name, command, log, environment, host):
        self.program, self.name, self.log, self.host = program, name, log, host
        with log.open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
            )

    def plays(self, role):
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
        self.started, self.workers, self.runs = [], [], []
        self.address = f"{network.address if network else '127.0.0.1'}:0"
        self.orchestrator = self.start_orchestrator()
        self.address = self.wait(self._announced_address, "the orchestrator's address")
        self.api = Api(self.address, self.token)

    def _announced_address(self):
        found = re.search(r"^[\d.]+:\d+$", self.orchestrator.log.read_text(), re.MULTILINE)
        assert found or self.orchestrator.is_running(), self.orchestrator.log.read_text()
        return found and found[0]

    def _start(self, program, name, flags, host=None):
        command = [*(host.prefix if host else []), self.bin_dir / f"hone-{program}", *flags]
        environment = local_environment(HONE_TOKEN=self.token)
        self.started.append(Service(program, name, command, self.logs / f"{name}.log", environment, host))
        return self.started[-1]

    def start_orchestrator(self, *flags):
        name = f"orchestrator-{next(self.numbers)}"
        return self._start("orchestrator", name, [*self.flags, *(flags or ("--listen", self.address))])

    def add_worker(self, program, host=None):
        name = f"{program}-{next(self.numbers)}"
        host = host or (self.network and self.network.add_host())
        self.workers.append(
            self._start(program, name, ["--orchestrator", self.address, "--name", name], host)
        )
        return self.workers[-1]

    def replace(self, service):
        """Starts another in its place, whether or not it still runs."""
        if service is self.orchestrator:
            self.orchestrator = self.start_orchestrator()
            return self.orchestrator
        self.workers.remove(service)
        return self.add_worker(service.program, service.host)

    def submit(self, spec):
        self.runs.append(Submitted(self.api, self.state, f"{spec['name']}-{len(self.runs) + 1}", spec))
        return self.runs[-1]

    def unfinished(self):
        return [run for run in self.runs if not run.ended]

    def lease_times(self, worker, since=0.0):
        return self.orchestrator.logged(f"'{worker.name}' .*holds lease", since)

    def loss_times(self, worker, since=0.0):
        return self.orchestrator.logged(f"'{worker.name}' was lost", since)

    def holds_lease(self, worker):
        leases = self.lease_times(worker)
        return bool(leases) and not self.loss_times(worker, leases[-1] + 0.002)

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
