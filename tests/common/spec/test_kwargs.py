"""`kwargs`, and the other settings of the user's code."""

import json
import random

import pytest
import yaml
from support.specs import assert_refused

SPEC = "model: {name: org/model}\ndata: {path: train.jsonl}\nrewards:\n  - "
PYTHON = SPEC + "type: python\n    import_path: mine.f\n    kwargs: "


@pytest.fixture
def run_config(hone, tmp_path):
    def run(text, *arguments):
        (tmp_path / "spec.yaml").write_text(text)
        return hone("config", tmp_path / "spec.yaml", *arguments)

    return run


@pytest.fixture
def config(run_config):
    def load(text, *overrides):
        result = run_config(text, *overrides, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return load


def random_value(generator, depth=0):
    if depth == 3 or generator.random() < 0.5:
        return generator.choice([3, -7, 3.0, 1e-5, 1e22, True, None, "3", "true", "null", "", "a: b\n", "é"])
    items = [random_value(generator, depth + 1) for _ in range(generator.randrange(4))]
    return items if generator.random() < 0.5 else dict(zip(["z", "1", "no"], items, strict=False))


def test_values_keep_their_types_and_order_through_a_saved_spec(run_config, config):
    generator = random.Random(0)
    kwargs = {f"key{99 - i}": random_value(generator) for i in range(100)}
    saved = run_config(
        PYTHON + yaml.safe_dump(kwargs, default_flow_style=True, sort_keys=False, width=1e9)
    ).stdout
    assert repr(yaml.safe_load(saved)["rewards"][0]["kwargs"]) == repr(kwargs)
    assert repr(config(saved)["rewards"][0]["kwargs"]) == repr(kwargs)


def test_overrides_reach_inside(config):
    changes = ["n=3", "old=null", "deep.list[1]=1e-5", "text={q} Why: #1", "quoted='4'", "more={a: [1]}"]
    spec = config(PYTHON + "{n: 1, old: 2, deep: {list: [0]}}", *(f"rewards[0].kwargs.{c}" for c in changes))
    expected = {"n": 3, "deep": {"list": [0, 1e-5]}, "text": "{q} Why: #1", "quoted": "4", "more": {"a": [1]}}
    assert repr(spec["rewards"][0]["kwargs"]) == repr(expected)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (PYTHON + "[1]", "must be a mapping"),
        (PYTHON + "{a: .inf}", "kwargs.a is out of range"),
        (PYTHON + "{a: 99999999999999999999}", "out of range"),
        (PYTHON + "&self {a: *self}", "nests over"),
        (SPEC + "{type: python}", "import_path must be module.function"),
        (SPEC + "{type: grpc}", "address is required"),
        (SPEC + "{type: math, kwargs: {a: 1}}", "kwargs is only for"),
        (SPEC + "{type: math, timeout_seconds: 5}", "timeout_seconds is only for"),
        (SPEC + "{type: exact, import_path: a.b}", "import_path is only for"),
        (SPEC + "{type: json, kwargs: {key: a}}", "it takes keys"),
        (SPEC + "{type: length, kwargs: {soft_punish_cache: 9999}}", "from 0 to"),
        (SPEC + "{type: similarity, pattern: abc}", "needs a group"),
    ],
)
def test_refusals(run_config, text, phrase):
    assert_refused(run_config(text), "rewards[0]", phrase)


def test_python_looks_beside_the_spec(config, tmp_path):
    assert config(SPEC + "type: math")["python"]["path"] == []
    assert config(PYTHON + "{}")["python"]["path"] == [str(tmp_path)]
    assert config(PYTHON + "{}\npython: {path: [lib]}")["python"]["path"] == [str(tmp_path / "lib")]


def test_an_empty_list_of_filters_is_none(config):
    assert config(SPEC + "type: math", "advantage.filters=[]")["advantage"]["filters"] == ["none"]
