"""Weights & Biases' own client follows the trace, offline."""

import json
import struct
import sys

import pytest
from e2e.test_training import train
from support.proofs import assert_verified
from support.runs import wait_until
from wandb.proto.wandb_internal_pb2 import Record


@pytest.fixture
def env(tmp_path):
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / "wandb-home") for kind in ("CONFIG", "CACHE", "DATA")}
    return folders | {
        "HONE_PYTHON": sys.executable,
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
    }


def records_in(data):
    """LevelDB's log format, after a header of 7 bytes: pieces of records, in blocks of 32 KiB."""
    at, record = 7, b""
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : (at := at + 7 + size)]
        if kind in (1, 4):  # whole, or the last piece
            yield Record.FromString(record)
            record = b""


def logged(run):
    """The rows of the run's one offline file."""
    (file,) = run.glob("wandb/offline-run-*/*.wandb")
    records = records_in(file.read_bytes())
    histories = [record.history.item for record in records if record.HasField("history")]
    return [
        {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}
        for items in histories
    ]


def test_an_offline_run_holds_every_step_once_across_a_recovery(project, start, env):
    project.endless()
    settings = [
        "wandb={offline: true}",
        "eval={interval: 50}",
        f"eval.data.path={project.folder / 'eval.jsonl'}",
    ]
    run = start("hone", "run", project.spec, *settings, env=env)
    project.wait_for_steps(2)
    wait_until(lambda: list(project.run.glob("wandb/offline-run-*/*.wandb")), "the client")
    run.services()["worker"].kill()
    project.wait_for_steps(3)
    run.press_ctrl_c()
    assert run.wait() == 0 and "Weights & Biases" not in run.stderr(), run.stderr()

    rows = logged(project.run)
    steps = [row for row in rows if "loss" in row]
    assert [row["step"] for row in steps] == [step["step"] for step in project.trace("step")]
    for row, step in zip(steps, project.trace("step"), strict=True):
        numbers = {
            key: value for key, value in step.items() if isinstance(value, (int, float)) and key != "time"
        }
        assert numbers.items() <= row.items() and row["rewards/random"] == step["rewards"]["random"]
    assert [row["eval/reward"] for row in rows if "eval/reward" in row] == [
        each["reward"] for each in project.trace("eval")
    ]


@pytest.mark.parametrize(
    ("script", "phrase"), [(None, "cannot run"), ("exit 3", "has no wandb"), ("kill -9 $$", "client stopped")]
)
def test_losing_the_client_only_warns(hone, project, tmp_path, script, phrase):
    python = tmp_path / "python"
    if script:
        python.write_text(f"#!/bin/sh\n{script}\n")
        python.chmod(0o755)
    result = train(hone, project, "wandb={offline: true}", f"env_vars.HONE_PYTHON={python}")
    assert "goes on without Weights & Biases" in result.stderr and phrase in result.stderr
    assert_verified(hone, project.run)
