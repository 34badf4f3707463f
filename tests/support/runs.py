"""Specs for a tiny task, and `hone` and its services as processes that a test can watch."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time

import psutil
import yaml

DEVICE = os.environ.get("HONE_TEST_DEVICE", "cpu")
KERNELS = os.environ.get("HONE_TEST_KERNELS", "fused") if DEVICE == "cuda" else "auto"


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class Project:
    """A folder with a spec that rewards starting with a digit, which a random model does one time in ten."""

    def __init__(self, folder, model):
        self.folder = folder
        self.spec = folder / "digits.yaml"
        self.data = folder / "train.jsonl"
        self.run = folder / "out"
        write_lines(self.data, [{"prompt": f"Count {'x' * (i % 5)}{i}", "answer": str(i)} for i in range(24)])
        write_lines(
            folder / "eval.jsonl", [{"prompt": f"Count {i}", "answer": str(i)} for i in range(30, 36)]
        )
        self.settings = {
            "max_steps": 3,
            "device": DEVICE,
            "output_dir": "out",
            "model": {"name": str(model), "seq_len": 64, "kernels": KERNELS, "lora": {"rank": 8}},
            "data": {"path": "train.jsonl"},
            "rewards": [{"type": "regex", "pattern": "^[0-9]"}],
            "rollout": {"prompts_per_step": 4, "group_size": 16, "max_tokens": 4, "max_staleness": 0},
            "optim": {"lr": 0.002},
        }
        self.save()

    def save(self):
        self.spec.write_text(yaml.safe_dump(self.settings, sort_keys=False))

    def endless(self):
        """Random rewards never lose their signal."""
        del self.settings["max_steps"]
        self.settings["rewards"] = [{"type": "random"}]
        self.save()

    def supervised(self, **settings):
        """Turns it into SFT on conversations of several lengths."""
        rows = [
            {
                "messages": [
                    {"role": "user", "content": f"Say {i}"},
                    {"role": "assistant", "content": f"{i} " * (1 + i % 7)},
                ]
            }
            for i in range(30)
        ]
        write_lines(self.data, rows[:24])
        write_lines(self.folder / "eval.jsonl", rows[24:])
        del self.settings["rewards"], self.settings["rollout"]
        self.settings.update({"algorithm": "sft", "batch_size": 4, **settings})
        self.save()
        return self

    def checkpoints(self):
        return sorted(
            int(path.name[5:]) for path in self.run.glob("checkpoints/step_*") if path.name[5:].isdigit()
        )

    def trace(self, event=None):
        path = self.run / "training_trace.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [line for line in map(json.loads, whole_lines) if event in (None, line["event"])]

    def rollouts(self, name):
        return read_lines(self.run / "rollouts" / f"{name}.jsonl")

    def wait_for_steps(self, count):
        target = len(self.trace("step")) + count
        wait_until(lambda: len(self.trace("step")) >= target, f"step {target}")


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return result


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Background:
    """A program in its own process group, as a shell starts one, with its output in files."""

    def __init__(self, command, stem, env):
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=err, env={**os.environ, **env}, process_group=0
            )
        self.seen = []

    def services(self):
        """The children of `hone run`, by their names in logs/."""
        parent = psutil.Process(self.process.pid)
        self.seen += parent.children(recursive=True)
        services = {}
        for child in parent.children():
            # One may be ending, or not yet be its own program.
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                command = child.cmdline()
                if "--name" in command:
                    name, variables = command[command.index("--name") + 1], child.environ()
                    is_rank = name == "trainer" and variables.get("WORLD_SIZE", "1") != "1"
                    services[f"trainer-{variables['RANK']}" if is_rank else name] = child
                elif "--spec" in command:
                    services["orchestrator"] = child
        return services

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def wait(self, seconds=60):
        return self.process.wait(seconds)

    def stderr(self):
        return self.err.read_text()

    def leftovers(self):
        return [child for child in self.seen if is_alive(child)]

    def stop(self):
        self.process.kill()
        self.process.wait()
        for child in self.leftovers():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()


def addresses(log):
    """The gRPC address and HTTP root that a service logged last."""
    return wait_until(lambda: re.findall(r"gRPC on (\S+), metrics on (\S+)/metrics", log.read_text()), log)[
        -1
    ]
