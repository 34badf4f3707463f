"""Weights on their way from a real trainer to real rollout servers, which come, stall and die."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from faults import sandbox
from support.ranks import rank_environments
from support.runs import DEVICE, Background, Project, wait_until
from support.weight_hash import hash_of

BF16 = {"lora": None, "optimization_dtype": "bfloat16"}


class Deployment:
    """An endless run, which saves every step's weights, and its services. Use it in a `with`."""

    def __init__(self, bin_dir, folder, model, settings, network=None, staleness=0, **broadcast):
        folder.mkdir(exist_ok=True)
        self.bin_dir, self.network, self.programs, self.hosts = bin_dir, network, {}, {}
        self.project = project = Project(folder, model)
        project.settings["model"].update(settings)
        project.settings["rollout"].update(group_size=4, max_staleness=staleness)
        ckpt = {"interval": 1, "keep_last": 100_000, "weights_only": True}
        project.settings.update(placement="split", optim={"lr": 1e-6}, weight_broadcast=broadcast, ckpt=ckpt)
        project.endless()
        flags = ["--listen", f"{network.address if network else '127.0.0.1'}:0", "--log-level", "debug"]
        self.head = self._start("head", [bin_dir / "hone-orchestrator", "--spec", project.spec, *flags])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for program in self.programs.values():
            program.stop()

    def _start(self, name, command, env=()):
        env = {"HONE_TOKEN": "a-token", "OMP_NUM_THREADS": "1", **dict(env)}
        self.programs[name] = Background(command, self.project.folder / name, env)
        return self.programs[name]

    def add(self, name, program="hone-rollout", env=()):
        if self.network and name not in self.hosts:
            self.hosts[name] = self.network.add_host()
        # They share a GPU, if there is one.
        nccl = {
            "NCCL_HOSTID": name,
            "NCCL_IB_DISABLE": "1",
            "NCCL_SOCKET_IFNAME": "eth0" if self.network else "lo",
        }
        env = {**dict(env), **nccl}
        address = wait_until(self.head.out.read_text, "the address").strip()
        command = [self.bin_dir / program, "--orchestrator", address, "--name", name]
        return self._start(name, [*(self.hosts[name].prefix if self.network else []), *command], env).process

    def served(self, name):
        """The hash of each step that it took, and the bytes that brought it."""
        lines = re.findall(
            rf"'{name}' serves step (\d+), with hash (\w+), from (\d+) bytes", self.head.stderr()
        )
        return {int(step): (digest, int(size)) for step, digest, size in lines}

    def wait_for_updates(self, count, *names):
        targets = {name: len(self.served(name)) + count for name in names}

        def arrived():
            assert self.head.process.poll() is None, self.head.stderr()[-2000:]
            return all(len(self.served(name)) >= target for name, target in targets.items())

        wait_until(arrived, f"{count} updates of {names}")

    def finish(self):
        """Checks every server's every hash, and gives the trace's steps."""
        self.head.process.terminate()
        assert self.head.wait() == 0, self.head.stderr()[-2000:]
        run, steps = self.project.run, {line["step"]: line for line in self.project.trace("step")}
        assert "resumed" not in self.project.trace("run_start")[0]
        for name in self.programs:
            for step, (digest, _) in self.served(name).items():
                assert step == 0 or digest == steps[step]["weights_hash"]  # rounded masters are sent first
        assert len({line["weights_hash"] for line in steps.values()}) == len(steps)
        [result] = [*run.glob("model/*.safetensors"), *run.glob("adapter/*.safetensors")]
        assert hash_of(result) == steps[max(steps)]["weights_hash"]
        if "trainer" in self.programs:  # ranks save pieces
            for step in self.project.checkpoints():
                files = run.glob(f"checkpoints/step_{step}/weights/*.safetensors")
                assert hash_of(*files) == steps[step]["weights_hash"]
        if DEVICE == "cuda" and self.project.settings["weight_broadcast"]["type"] == "nccl":
            log = "".join(program.stderr() for program in self.programs.values())
            assert "over NCCL" in log and "over Gloo" not in log
        assert not (run / "broadcasts").exists()
        return steps


@pytest.mark.parametrize("kind, ranks, staleness", [("filesystem", 1, 0), ("nccl", 1, 0), ("nccl", 2, 2)])
def test_bf16_deltas_are_small_and_exact_and_a_newcomer_gets_a_snapshot(
    bin_dir, tmp_path, tiny_model, kind, ranks, staleness
):
    with Deployment(bin_dir, tmp_path, tiny_model, BF16, staleness=staleness, type=kind) as run:
        for rank, env in enumerate(rank_environments(ranks) if ranks > 1 else [{}]):
            run.add(f"rank-{rank}" if env else "trainer", "hone-trainer", env)
        run.add("first")
        run.wait_for_updates(3, "first")
        run.add("late")
        run.wait_for_updates(4, "first", "late")
        steps = run.finish()
    snapshot = steps[1]["snapshot_bytes"]
    assert all(0 < line["update_bytes"] < snapshot / 10 for step, line in steps.items() if step > 1)
    assert steps[3]["publish_seconds"] > 0 and steps[max(steps)]["sync_seconds"] > 0
    for name in ("first", "late"):
        sizes = [size for _, size in run.served(name).values()]
        assert sizes[0] == snapshot
        assert staleness > 0 or max(sizes[2:]) < snapshot / 10
    assert max(line["staleness"] for line in steps.values()) <= staleness
    assert "failed" not in run.head.stderr()


def test_every_transport_and_placement_trains_the_same_weights(hone, tmp_path, tiny_model):
    if DEVICE != "cpu":
        pytest.skip("a GPU does not repeat a run bit for bit")
    project = Project(tmp_path, tiny_model)
    project.settings["model"].update(BF16)
    project.settings.update(
        optim={"lr": 1e-5}, rewards=[{"type": "random"}], eval={"data": {"path": "eval.jsonl"}}
    )
    project.save()
    results = []
    for name, settings in {
        "memory": [],
        "one-process": ["weight_broadcast.type=nccl"],
        "files": ["placement=split", "rollout.replicas=2"],
    }.items():
        project.run = tmp_path / name
        done = hone("run", project.spec, f"output_dir={project.run}", *settings)
        assert done.returncode == 0, done.stderr
        steps = project.trace("step")
        assert all(step["mismatch_kl"] < 1e-8 for step in steps)
        assert not settings or steps[-1]["update_bytes"] < steps[-1]["snapshot_bytes"] / 2
        weights = hash_of(project.run / "model" / "model.safetensors")
        results.append((weights, [row["logprobs"] for row in project.rollouts("step_3")]))
    assert results[0] == results[1] == results[2]


def pipe_for_a_delta(run, name, process):
    """Swaps a delta that only `name` has yet to read for a pipe. Gives that, the delta and its step."""

    def pipe_or_passed():
        with contextlib.suppress(OSError):  # until it has a reader
            return os.fdopen(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0)
        return max(run.served(name)) >= step

    for _ in range(200):
        run.wait_for_updates(1, name)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.1)
        step = max(run.served("other"))
        paths = list(run.project.run.glob(f"broadcasts/step_{step}.*.delta"))
        if not paths or step <= max(run.served(name)):
            process.send_signal(signal.SIGCONT)
            continue
        [path], pipe = paths, run.project.folder / "pipe"
        delta = path.read_bytes()
        os.mkfifo(pipe)
        pipe.replace(path)
        process.send_signal(signal.SIGCONT)
        if (opened := wait_until(pipe_or_passed, "the server to read")) is not True:
            return opened, delta, step
    raise AssertionError("the server was never behind")


def test_a_wrong_delta_brings_a_snapshot_and_a_server_may_die_halfway_through_one(
    bin_dir, tmp_path, tiny_model
):
    with Deployment(bin_dir, tmp_path, tiny_model, BF16, staleness=1, type="filesystem") as run:
        run.add("trainer", "hone-trainer"), run.add("other")
        victim = run.add("victim")
        run.wait_for_updates(2, "other", "victim")
        pipe, delta, damaged = pipe_for_a_delta(run, "victim", victim)
        with pipe:
            pipe.write(delta[:-1] + bytes([delta[-1] ^ 2]))
        run.wait_for_updates(3, "other", "victim")

        pipe, delta, halved = pipe_for_a_delta(run, "victim", victim)
        with pipe:
            pipe.write(delta[: len(delta) // 2])
            victim.kill(), victim.wait()
        run.wait_for_updates(5, "other")
        steps = run.finish()
    assert re.search(
        f"'victim' is sent a snapshot, since the delta of step {damaged} failed: .* hash", run.head.stderr()
    )
    served = run.served("victim")
    assert served[min(step for step in served if step >= damaged)][1] == steps[1]["snapshot_bytes"]
    assert max(served) == halved - 1


def choke(host, quota):
    """Lets `quota` more bytes through to the host, and returns once they have gone and others wait."""
    trickle = ["tbf", "rate", "8kbit", "burst", str(quota), "limit", "10m"]
    subprocess.run(["tc", "qdisc", "add", "dev", host.cable, "root", *trickle], check=True)

    def is_choked():
        shown = subprocess.check_output(["tc", "-s", "qdisc", "show", "dev", host.cable], text=True)
        return int(re.search(r"Sent (\d+)", shown)[1]) > quota / 3 and "backlog 0b" not in shown

    wait_until(is_choked, "a transfer to stall")


def servers_fail_in_mid_broadcast(bin_dir, folder, model):
    with Deployment(
        bin_dir, folder, model, {"lora": None}, sandbox.Network(), delta=False, type="nccl"
    ) as run:
        run.add("trainer", "hone-trainer"), run.add("other")
        victims = {
            "killed": (run.add("killed"), signal.SIGKILL),
            "stopped": (run.add("stopped"), signal.SIGSTOP),
        }
        run.wait_for_updates(3, "other", *victims)
        for name, (process, how) in victims.items():
            # Far more than commands take, and too little for the weights.
            choke(run.hosts[name], run.project.trace("step")[0]["snapshot_bytes"] // 2)
            published = len(run.project.trace("step"))
            process.send_signal(how)
            run.wait_for_updates(5, "other")
            assert max(run.served(name)) == published - 1
        steps = run.finish()
    served = run.served("other")
    assert sorted(served) == list(range(min(served), max(served) + 1))
    assert all(line["update_bytes"] == line["snapshot_bytes"] for line in steps.values())


def a_firewall_keeps_one_server_from_the_trainer(bin_dir, folder, model):
    network = sandbox.Network()
    with Deployment(bin_dir, folder, model, {}, network, type="nccl", port=29501, timeout_seconds=8) as run:
        run.add("trainer", "hone-trainer"), run.add("other")
        run.wait_for_updates(2, "other")
        run.hosts["walled"] = network.add_host()
        nowhere = [run.hosts["trainer"].address, "lladdr", "02:00:00:00:00:99", "dev", "eth0"]
        subprocess.run([*run.hosts["walled"].prefix, "ip", "neighbour", "add", *nowhere], check=True)
        run.add("walled")
        wait_until(lambda: "'walled' has loaded" in run.head.stderr(), "the newcomer")
        run.wait_for_updates(2, "other")
        assert run.head.wait() == 1
    [end] = run.project.trace("run_finish")
    assert "did not reach the rollout server 'walled' within 8 s" in end["error"], end
    assert f"{run.hosts['trainer'].address}:29501" in end["error"], end
    result = run.project.run / "adapter" / "adapter_model.safetensors"
    assert hash_of(result) == run.project.trace("step")[-1]["weights_hash"]


@pytest.mark.parametrize(
    "story", [servers_fail_in_mid_broadcast, a_firewall_keeps_one_server_from_the_trainer]
)
def test_across_a_network(story, bin_dir, tmp_path, tiny_model):
    if reason := sandbox.why_unavailable():
        pytest.skip(reason)
    shaping = [*sandbox.UNSHARE, "tc", "qdisc", "add", "dev", "lo", "root", "tbf", "rate", "1mbit"]
    if subprocess.run(["env", *shaping, "burst", "4k", "limit", "1m"]).returncode != 0:
        pytest.skip("slow links need tc, and a kernel with its tbf")
    command = [*sandbox.UNSHARE, sys.executable, "-m", "faults.test_weight_transfers", story.__name__]
    subprocess.run([*command, bin_dir, tmp_path, tiny_model], cwd=Path(__file__).parent.parent, check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
