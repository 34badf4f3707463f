"""An orchestrator that takes runs over gRPC, with its workers, as processes of one test."""

import json
import os
import shutil
import subprocess

from hone import Client
from support.ranks import rank_environments
from support.runs import DEVICE, KERNELS, Background, addresses, read_lines, write_lines


class Service:
    """Its data root has `model`, `prompts.jsonl` and `chats.jsonl`. Use it in a `with`."""

    def __init__(self, bin_dir, folder, model, *flags, env=None, data_root=True):
        self.bin_dir, self.folder = bin_dir, folder
        self.state, self.root, self.logs = folder / "state", folder / "root", folder / "logs"
        self.env = {"HONE_TOKEN": "", "OMP_NUM_THREADS": "1", **(env or {})}
        self.flags = ["--state-dir", self.state, *(["--data-root", self.root] if data_root else []), *flags]
        self.started = []
        self.address = "127.0.0.1:0"
        self.logs.mkdir(parents=True)
        shutil.copytree(model, self.root / "model")
        prompts = [{"prompt": f"Count {'x' * (i % 5)}{i}", "answer": str(i)} for i in range(24)]
        write_lines(self.root / "prompts.jsonl", prompts)
        chats = [{"prompt": f"Say {i}", "answer": f"{i} " * (1 + i % 7)} for i in range(24)]
        write_lines(self.root / "chats.jsonl", chats)

    def __enter__(self):
        try:
            self.start_orchestrator()
        except BaseException:
            self.__exit__()
            raise
        self.client = Client(self.address, token=self.env["HONE_TOKEN"], retry_seconds=60)
        return self

    def __exit__(self, *_):
        for program in self.started:
            program.stop()

    def start(self, program, *args, env=None):
        stem = self.logs / f"{program}-{len(self.started)}"
        command = [self.bin_dir / program, *args]
        self.started.append(Background(command, stem, {**self.client_env(), **(env or {})}))
        return self.started[-1]

    def start_orchestrator(self):
        """A later one takes the first one's address."""
        self.orchestrator = self.start("hone-orchestrator", "--listen", self.address, *self.flags)
        self.address, self.metrics = addresses(self.orchestrator.err)

    def restart(self):
        self.orchestrator.stop()
        self.start_orchestrator()

    def worker(self, *flags, program="hone-worker", env=None):
        return self.start(program, "--orchestrator", self.address, *flags, env=env)

    def ranks(self, count, *flags, port=0):
        """One trainer."""
        return [
            self.worker(*flags, program="hone-trainer", env=env) for env in rank_environments(count, port)
        ]

    def client_env(self):
        return {**self.env, "HONE_ORCHESTRATOR": self.address}

    def hone(self, *args, cwd=None, env=None):
        return subprocess.run(
            [self.bin_dir / "hone", *map(str, args)],
            cwd=cwd,
            env={**os.environ, **self.client_env(), **(env or {})},
            timeout=120,
            capture_output=True,
            text=True,
        )

    def grpcurl(self, method, request):
        """The messages that a method of RunService gives, and what grpcurl said on stderr."""
        token = ["-H", f"authorization: Bearer {self.env['HONE_TOKEN']}"]
        command = ["grpcurl", "-plaintext", "-max-time", "90", *token, "-d", "@", self.address]
        done = subprocess.run(
            [*command, f"hone.v1.RunService/{method}"],
            input=json.dumps(request),
            capture_output=True,
            text=True,
        )
        return json.loads("[" + done.stdout.replace("}\n{", "},{") + "]"), done.stderr

    def run_folder(self, run):
        return self.state / "runs" / getattr(run, "id", run)

    def trace(self, run, event):
        lines = read_lines(self.run_folder(run) / "training_trace.jsonl")
        return [line for line in lines if line["event"] == event]


def _spec(settings):
    model = {"name": "model", "seq_len": 64, "kernels": KERNELS, "lora": {"rank": 8}}
    return {"max_steps": 3, "device": DEVICE, "model": model, "optim": {"lr": 0.002}, **settings}


def sft_spec(**settings):
    return _spec({"algorithm": "sft", "batch_size": 4, "data": {"path": "chats.jsonl"}, **settings})


def grpo_spec(**settings):
    rollout = {"prompts_per_step": 4, "group_size": 8, "max_tokens": 4, "max_staleness": 0}
    task = {"data": {"path": "prompts.jsonl"}, "rewards": [{"type": "random"}], "rollout": rollout}
    return _spec({**task, **settings})
