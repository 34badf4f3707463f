"""Trains a fresh trainer on the groups in a run's rollouts/, with this module as its orchestrator.

If that gives the run's own bytes, then those groups are in its weights, each once and in order. It uses
neither the journal nor the batch files, so it also serves runs in which timing decides what is sampled.
"""

import subprocess

import yaml
from faults.cluster import local_environment
from faults.protocol import fill, message
from google.protobuf import json_format
from support.fake_orchestrator import FakeOrchestrator


def groups_of(rollouts, size):
    return [rollouts[first : first + size] for first in range(0, len(rollouts), size)]


def has_signal(group):
    return any(line["advantage"] != 0 for line in group)


def _batch(step, groups, prompts):
    segments = []
    for number, group in enumerate(filter(has_signal, groups)):
        root = len(segments)
        segments.append({"token_ids": prompts[group[0]["row"]]})
        segments += [
            {
                "parent": root,
                "sample": sample,
                "token_ids": line["token_ids"],
                "logprobs": line["logprobs"],
                "advantages": [line["advantage"]] * len(line["token_ids"]),
                "rl_weights": [1] * len(line["token_ids"]),
            }
            for sample, line in enumerate(group, number * len(group))
        ]
    return {"format_version": 1, "step": step, "tokens": {"segments": segments}}


def _train(trainer, run, steps, prompts, folder):
    settings = {**yaml.safe_load((run.folder / "spec.yaml").read_text()), "output_dir": str(folder)}
    trainer.ask(load_run={"spec": json_format.MessageToDict(fill(message("RunSpec")(), settings))})
    for step, groups in enumerate(steps, 1):
        delivery = {"batch": _batch(step, groups, prompts)}
        place = {"schedule_step": step - 1, "schedule_length": settings["max_steps"]}
        trainer.ask(train_batch={"delivery": delivery, "unserved": True, **place})
    trainer.ask(export_result={"shared_folder": str(folder)})


def retrain(bin_dir, run, steps, prompts, folder):
    """`steps` has each step's groups, and `prompts` each row's token ids. Returns the weights' bytes."""
    folder.mkdir(parents=True)
    orchestrator = FakeOrchestrator()
    command = [bin_dir / "hone-trainer", "--orchestrator", orchestrator.address]
    with (folder / "trainer.log").open("w") as log:
        trainer = subprocess.Popen(command, stderr=log, env=local_environment())
    try:
        _train(orchestrator.next_lease(), run, steps, prompts, folder)
    finally:
        trainer.kill()
        trainer.wait()
        orchestrator.stop()
    return next(folder.glob("*.safetensors")).read_bytes()
