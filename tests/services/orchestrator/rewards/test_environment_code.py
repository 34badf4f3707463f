"""Environments and tools in Python, and on servers."""

import importlib.util
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from support.runs import wait_until
from support.specs import assert_refused, write_jsonl, write_spec
from support.user_code import Probe, write_module

ROOT = Path(__file__).parents[4]
PROMPT = [{"role": "user", "content": "Play."}]
SOURCE = """
    import asyncio, os, pathlib, time
    import hone

    class Sum:
        def __init__(self, goal=10):
            self.goal, self.total = goal, 0

        def reset(self, seed, start=0):
            self.total = start
            return f"Seed {seed}."

        def step(self, action, messages):
            if action == "raise": raise ValueError("poison")
            if action == "sleep": time.sleep(1000)
            if action == "die": os._exit(5)
            if action == "forget": return hone.Step("Anew.", replaces_history=True)
            self.total += int(action)
            return str(self.total), 0.5, self.total >= self.goal, {"messages": len(messages)}

        def close(self):
            with pathlib.Path(__file__).with_name("closed").open("a") as file:
                file.write(f"{self.total};")

    class AsyncSum(Sum):
        async def step(self, reply, messages):
            await asyncio.sleep(0.05)
            return super().step(reply, messages)

    class Unseeded(Sum):
        def reset(self):
            return str(os.getpid())

    class Counter:
        def reset(self, **row):
            self.count = row["start"]

        def add(self, amount: int) -> int:
            self.count += amount
            return self.count

        def get_reward(self):
            return self.count

    def divide(a: float, b: float):
        return {"quotient": a / b}

    async def wait(seconds: float):
        await asyncio.sleep(seconds)

    def longer(completions, than):
        return [len(text) > than for text in completions]
"""


@pytest.fixture
def start(bin_dir, tmp_path):
    write_module(tmp_path, SOURCE)

    def run(environment, **settings):
        return Probe(bin_dir, write_spec(tmp_path, environments=[environment], **settings))

    return run


def said(results):
    return [None if one["failed"] else one["messages"][-1]["content"] for one in results]


@pytest.mark.parametrize("name", ["Sum", "AsyncSum"])
def test_episodes_keep_their_own_state(start, tmp_path, name):
    with start({"import_path": f"mine.{name}", "kwargs": {"goal": 5}}) as probe:
        assert said(probe.reset(0, row={"start": 3, "other": 1}, messages=PROMPT)) == ["Play.\n\nSeed 7."]
        assert probe.reset(1)[0]["messages"] == [{"role": "user", "content": "Seed 7."}]
        first, second = probe.step({0: "2", 1: "2"})
        assert (first["messages"], first["done"]) == ([{"role": "user", "content": "5"}], True)
        assert (second["reward"], second["done"], second["metrics"]) == (0.5, False, {"messages": 2})
        assert probe.step({1: "forget"})[0]["replaces_history"]
        assert probe.step({1: "1"})[0]["metrics"] == {"messages": 2}
        probe.run([{"close": 0}])
        wait_until((tmp_path / "closed").exists, "close()")
    assert (tmp_path / "closed").read_text() == "5;3;"


@pytest.mark.parametrize(
    ("name", "poison", "shown"),
    [
        ("Sum", "raise", "ValueError: poison"),
        ("Sum", "sleep", "timed out"),
        ("Sum", "die", "status 5"),
        ("AsyncSum", "die", "status 5"),
        ("AsyncSum", "sleep", "timed out"),  # which blocks the event loop
    ],
)
def test_a_failure_loses_only_its_episode(start, name, poison, shown):
    environment = {"import_path": f"mine.{name}", "timeout_seconds": 1 if poison == "sleep" else 60}
    with start(environment, python={"max_workers": 1}) as probe:
        probe.reset(0, 1, 2, 3)
        probe.step({0: "1", 1: "2", 2: "3", 3: "4"})
        assert said(probe.step({0: "1", 1: poison, 2: "1"})) == ["2", None, "4"]
        assert said(probe.step({0: "1", 3: "1"})) == ["3", "5"]
    [warning] = probe.warnings
    assert shown in warning


def test_an_episode_that_cannot_be_replayed_is_lost(start):
    with start({"import_path": "mine.Unseeded"}, python={"max_workers": 1}) as probe:
        probe.reset(0, 1)
        assert said(probe.step({0: "die", 1: "1"})) == [None, None]
    assert "`seed`" in probe.warnings[1]


def test_an_environment_that_always_fails_ends_the_run(start):
    with start({"import_path": "mine.Sum"}, rollout={"group_size": 2}) as probe:
        probe.reset(*range(16))
        assert said(probe.step(dict.fromkeys(range(15), "raise"))) == [None] * 15
        assert "ValueError: poison" in probe.step({15: "raise"})[0]["error"]


def test_the_model_is_told_of_a_bad_tool_call(start):
    with start({"tools": ["mine.divide", "mine.wait"], "timeout_seconds": 1}) as probe:
        [opening] = probe.reset(0, messages=PROMPT)
        assert opening["messages"] == PROMPT
        assert [tool["function"]["name"] for tool in opening["tools"]] == ["divide", "wait"]
        calls = [("divide", {"a": 1, "b": b}) for b in (2, 0)]
        [turn] = probe.step({0: [*calls, ("divide", {"a": 1}), ("eval", {}), ("wait", {"seconds": 99})]})
        assert turn["messages"][0] == {"role": "tool", "name": "divide", "content": '{"quotient": 0.5}'}
        phrases = ["ZeroDivisionError", "argument: 'b'", "no tool 'eval'", "timed out"]
        for message, phrase in zip(turn["messages"][1:], phrases, strict=True):
            assert phrase in message["content"] and "Traceback" not in message["content"]
        assert not turn["done"] and probe.step({0: "It is 0.5."})[0]["done"]
    assert len(probe.warnings) == 2 and "in divide" in probe.warnings[0]


def test_a_class_in_trls_convention_offers_its_methods(start):
    with start({"import_path": "mine.Counter", "max_turns": 2}) as probe:
        [opening, _] = probe.reset(0, 1, row={"start": 10}, messages=PROMPT)
        assert [tool["function"]["name"] for tool in opening["tools"]] == ["add"]
        add = [("add", {"amount": 2})]
        assert [turn["reward"] for turn in probe.step({0: add, 1: add})] == [None, None]
        assert [turn["reward"] for turn in probe.step({0: "Done.", 1: add})] == [12, 14]


def test_the_package_serves_by_hand(start, tmp_path):
    command = [sys.executable, "-m", "hone", "--reward", "mine.longer", "--environment", "mine.Sum"]
    options = {
        "cwd": tmp_path,
        "env": {**os.environ, "PYTHONPATH": str(ROOT / "clients/python")},
        "text": True,
    }
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as server:
        try:
            address = re.search(r"listening on (\S+)", server.stderr.readline())[1]
            rewards = [{"type": "grpc", "address": address, "kwargs": {"than": 1}}]
            with start({"address": address, "kwargs": {"goal": 1}}, rewards=rewards) as probe:
                assert probe.score(["a", "bb"]) == [[0, 1]]
                assert said(probe.reset(0)) == ["Seed 7."]
                assert probe.step({0: "1"})[0]["done"]
                assert probe.descendants() == []
        finally:
            server.terminate()
    assert server.returncode == 0


def test_a_server_needs_only_the_proto_file(start, hone, tmp_path):
    subprocess.run(["protoc", "-I", ROOT / "proto", f"--python_out={tmp_path}", "hone/v1/environment.proto"])
    found = importlib.util.spec_from_file_location("pb", tmp_path / "hone/v1/environment_pb2.py")
    found.loader.exec_module(pb := importlib.util.module_from_spec(found))

    def score(request, _):
        return pb.ScoreResponse(scores=[{"value": float(one.text)} for one in request.completions])

    def reset(request, _):
        return pb.Turn(messages_json="[1]" if request.seed == 0 else "")

    handlers = {
        name: grpc.unary_unary_rpc_method_handler(function, kind.FromString, lambda m: m.SerializeToString())
        for name, function, kind in [("Score", score, pb.ScoreRequest), ("Reset", reset, pb.ResetRequest)]
    }
    service = grpc.method_handlers_generic_handler("hone.v1.EnvironmentService", handlers)
    server = grpc.server(ThreadPoolExecutor(2), [service])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with start({"address": address}, rewards=[{"type": "grpc", "address": address}]) as probe:
            assert probe.score(["1", "x", "2"]) == [[1, None, 2]]
            assert said(probe.reset(0, messages=PROMPT) + probe.reset(1, seed=0)) == ["Play.", None]
    finally:
        server.stop(0).wait()
    assert address in probe.warnings[0] and "role" in probe.warnings[1]
    lines = write_jsonl(tmp_path / "lines.jsonl", [{"completion": "1"}])
    assert_refused(hone("reward", tmp_path / "spec.yaml", lines), "rewards[0].address", address)
