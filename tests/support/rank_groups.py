"""Groups of trainer ranks that a module's tests share, since starting one takes longer than a run."""

import contextlib
import functools
import itertools
import sys

import pytest
from safetensors.torch import load_file
from support.fake_orchestrator import FakeOrchestrator, Worker
from support.ranks import FakeRanks


class Run:
    """One loading of a spec. Use it in a `with`."""

    attempts = itertools.count(1)

    def __init__(self, ranks, spec):
        self.ranks, self.attempt = ranks, next(self.attempts)
        self.ask(load_run={"spec": spec})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ranks.send("a", self.attempt, unload_run={})

    def ask(self, **command):
        return self.ranks.ask("a", self.attempt, **command)

    def train(self, step, segments):
        return self.ask(train_batch={"delivery": delivery(step, segments), "unserved": True}).metrics

    def weights(self, folder):
        folder.mkdir()
        self.ask(export_result={"shared_folder": str(folder)})
        return {name: x for path in folder.glob("*.safetensors") for name, x in load_file(path).items()}


def delivery(step, segments):
    return {"batch": {"format_version": 1, "step": step, "tokens": {"segments": segments}}}


@pytest.fixture(scope="module")
def group_of(bin_dir, tmp_path_factory):
    """Gives the `FakeRanks` of that size, which it starts when first asked."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def group(count):
            orchestrator = FakeOrchestrator()
            stack.callback(orchestrator.stop)

            def start(env):
                command = [bin_dir / "hone-trainer", "--orchestrator", orchestrator.address]
                env = {"HONE_PYTHON": sys.executable, "OMP_NUM_THREADS": "1", **env}
                worker = Worker(command, tmp_path_factory.mktemp("rank") / "log", env)
                stack.callback(worker.stop)
                return worker

            return FakeRanks(start, orchestrator, count)

        yield group
