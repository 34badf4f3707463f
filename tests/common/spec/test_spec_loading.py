import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.specs import assert_refused

SPEC = """\
model:
  name: org/model
data:
  path: train.jsonl
rewards:
  - type: math
"""


@pytest.fixture
def run_config(hone, tmp_path):
    def run(text=SPEC, *arguments):
        (tmp_path / "specs").mkdir(exist_ok=True)
        (tmp_path / "specs" / "sums.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return hone("config", "specs/sums.yaml", *arguments, cwd=tmp_path, timeout=20)

    return run


@pytest.fixture
def config(run_config):
    def load(text=SPEC, *overrides):
        result = run_config(text, *overrides, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return load


def test_defaults_follow_other_settings(config):
    spec = config()
    assert (spec["name"], spec["optim"]["lr"], spec["model"]["lora"]) == ("sums", 1e-6, None)
    assert (spec["model"]["thinking"], spec["device"], spec["eval"]) == (False, "auto", None)
    spec = config(SPEC, "model.lora={}", "model.seq_len=4096", "rollout.max_tokens=2048", "seed=7")
    assert spec["optim"]["lr"] == 1e-5
    assert (
        spec["model"]["lora"].items() >= {"rank": 16, "alpha": 32, "target_modules": ["all-linear"]}.items()
    )
    assert (spec["model"]["thinking"], spec["data"]["seed"]) == (True, 7)


def test_eval_inherits_what_it_does_not_set(config):
    base = [SPEC, "eval.data.path=test.jsonl", "data.prompt_template={q}?", "data.max_samples=3"]
    spec = config(*base)
    assert spec["eval"]["rewards"] == spec["rewards"]
    assert (spec["eval"]["data"]["prompt_template"], spec["eval"]["data"]["max_samples"]) == ("{q}?", None)
    assert config(*base, "eval.data.prompt_column=q")["eval"]["data"]["prompt_template"] is None


def test_paths_count_from_the_file_and_overrides_from_the_working_directory(config, tmp_path):
    (tmp_path / "specs" / "org" / "model").mkdir(parents=True)
    spec = config()
    assert spec["data"]["path"] == str(tmp_path / "specs" / "train.jsonl")
    assert spec["model"]["name"] == str(tmp_path / "specs" / "org" / "model")
    assert spec["output_dir"] == str(tmp_path / "runs" / "sums")
    spec = config(SPEC, "data.path=other.jsonl", "model.name=org/model")
    assert (spec["data"]["path"], spec["model"]["name"]) == (str(tmp_path / "other.jsonl"), "org/model")


@pytest.mark.parametrize("number", ["5e-5", "5.0e-5", "5E-5", "0.00005", ".00005"])
def test_every_spelling_of_a_number(config, number):
    assert config(SPEC + f"optim: {{lr: {number}}}")["optim"]["lr"] == 0.00005


def test_files_as_people_save_them(config):
    clean = config(SPEC + "device: cpu\nmax_steps: 1000\neval: null\n")
    typed = "\ufeff---\n# a comment\n" + SPEC + "\ndevice: CPU  # here\nmax_steps: 1_000\neval: ~\n"
    for ending in ("\r\n", "\r"):
        assert config(typed.replace("\n", ending)) == clean


def test_anchors_and_merges(config):
    text = SPEC.replace("data:", "data: &train\n  shuffle: no") + "eval: {data: {<<: *train, path: /t}}"
    data = config(text)["eval"]["data"]
    assert (data["shuffle"], data["path"]) == (False, "/t")


def test_overrides_reach_lists_maps_and_sections(config):
    spec = config(
        SPEC,
        "rewards.1={type: exact}",
        "rewards[2].type=exact",
        "rewards.2.weight=-0.5",
        "rewards.0=null",
        "env_vars.A=1",
        "env_vars.B=x=y",
        "env_vars.A=null",
        "model.lora.rank=4",
        "model.lora=null",
        "eval.interval=null",
        "data.system_prompt=Answer: briefly # please",
    )
    assert [(r["name"], r["weight"]) for r in spec["rewards"]] == [("exact", 1), ("exact_2", -0.5)]
    assert (spec["env_vars"], spec["model"]["lora"], spec["eval"]) == ({"B": "x=y"}, None, None)
    assert spec["data"]["system_prompt"] == "Answer: briefly # please"


def test_printed_specs_load_back_and_pyyaml_agrees(config, run_config):
    pieces = [*"ab {}[]:#'\"\\\n\t\r-&*!|>%é\u00a0\u0085\u2028😀\x1b", "null", "true", "1e3", "007"]
    generator = random.Random(0)
    for _ in range(25):
        text = "".join(generator.choices(pieces, k=generator.randint(0, 6)))
        source = yaml.safe_load(SPEC) | {"env_vars": {"ON": text}, "eval": {"data": {"path": "t"}}}
        source["data"]["system_prompt"] = text
        source["optim"] = {"lr": generator.choice([1e-5, 3e-7, generator.random(), 1e22])}
        source = json.dumps(source, ensure_ascii=False)
        spec, printed = config(source), run_config(source).stdout
        assert spec["data"]["system_prompt"] == text
        assert config(printed) == spec
        assert yaml.safe_load(printed) == spec


@pytest.mark.parametrize(
    ("extra", "phrases"),
    [
        ("rollout:\n  group_sise: 4", ["sums.yaml:8", "rollout.group_sise", "'rollout.group_size'"]),
        ("lr: 1e-5", ["sums.yaml:7", "'optim.lr'"]),
        ("trust_remote_code: true", ["unknown key", "docs/settings.md"]),
        ("optim.lr: 1", ["nest"]),
        ("optim:\n  lr: abc", ["sums.yaml:8", "optim.lr must be a finite number, not 'abc'"]),
        ("optim: {lr: .nan}", ["optim.lr"]),
        ("optim: {lr: inf}", ["optim.lr"]),
        ("optim: 3", ["optim must be a section"]),
        ("max_steps: 2.5", ["max_steps must be a whole number"]),
        ("max_steps: 3000000000", ["max_steps is out of range"]),
        ("max_steps: [1]", ["not a list"]),
        ("device: tpu", ["one of auto, cpu, cuda"]),
        ("seed: 1\nseed: 2", ["sums.yaml:8", "set twice"]),
        ("seed: [1", ["not valid YAML"]),
        ("---\nseed: 1", ["end of the document"]),
        ("rollout:\n  max_tokens: 2048", ["sums.yaml:8", "rollout.max_tokens", "model.seq_len"]),
        ("rollout: {group_size: 1}", ["rollout.group_size", "grpo"]),
        ("rollout: {replicas: 2}", ["rollout.replicas", "placement"]),
        ("rollout: {temperature: 0}", ["rollout.temperature"]),
        ("rollout: {temperature: 1e-8}", ["rollout.temperature"]),
        ("name: ../up", ["fit for a folder"]),
        ("env_vars: {HF_TOKEN: x}", ["env_vars.HF_TOKEN", "secret"]),
        ("eval: {interval: 2}", ["eval.data.path is required"]),
        ("eval: {data: {path: t, shuffle: true}}", ["eval.data.shuffle", "file's order"]),
        ("eval: {data: {path: t, seed: 1}}", ["eval.data.seed", "file's order"]),
        ("  - exact", ["rewards[1]", "type: math"]),
        ("  - {type: regex, pattern: '(?=a)'}", ["rewards[1]", "look-around"]),
        ('  - {type: regex, pattern: "\\boxed"}', ["rewards[1].pattern", "single quotes"]),
        ("seed: " + "[" * 5000, ["limit of 32"]),
        ("optim: &self {<<: *self}", ["too deep"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_mistakes_name_their_cause(run_config, extra, phrases):
    assert_refused(run_config(SPEC + extra), *phrases)


@pytest.mark.parametrize(
    ("overrides", "phrase"),
    [
        (["optim.rl=1"], "'optim.lr'"),
        (["optim.lr"], "key=value"),
        (["model.lora="], "needs a value"),
        (["rewards.5.weight=1"], "list of 1"),
        (["rewards=[]"], "at least one reward"),
        (["seed.x=1"], "no such keys"),
        (["device=cpu", "model.dtype=bfloat16"], "override 'model.dtype': model.dtype bfloat16"),
    ],
)
def test_bad_overrides(run_config, overrides, phrase):
    assert_refused(run_config(SPEC, *overrides), phrase)


def test_a_bare_lora_key_is_not_taken_for_full_fine_tuning(run_config):
    assert_refused(run_config(SPEC.replace("data:", "  lora:\ndata:")), "sums.yaml:3", "lora: {}")


def test_size_and_alias_limits(run_config):
    assert_refused(run_config(SPEC + "#" * 2**20), "1 MiB")
    big = "  - &big {type: regex, pattern: " + "a" * 100_000 + "}\n"
    assert_refused(run_config(SPEC + big + "  - *big\n" * 10_000), "4 MiB")


def test_damaged_specs_never_crash(run_config):
    generator = random.Random(1)
    for _ in range(60):
        text = bytearray((SPEC + "env_vars: {A: b}\n").encode())
        for _ in range(3):
            text[generator.randrange(len(text))] = generator.choice(b",:[]{}&*?-\n\t '\"\0|")
        assert run_config(bytes(text)).returncode in (0, 2)


def test_the_settings_page_is_current():
    script = Path(__file__).parents[3] / "scripts" / "settings_page.py"
    assert subprocess.run([sys.executable, script, "--check"]).returncode == 0


def test_a_heartbeat_is_a_plain_web_address(run_config):
    for url in ["https://hc.example/ping/1?run=a@b", "HTTP://[::1]:8080", "http://monitor"]:
        assert run_config(SPEC, f"heartbeat.url={url}").returncode == 0
    for url in [
        "file:///etc/hosts",
        "hc.example/1",
        "http://me:s3cret@hc.example/",
        "http://a/ b",
        "http://",
    ]:
        refused = run_config(SPEC, f"heartbeat.url={url}")
        assert_refused(refused, "heartbeat.url")
        assert "s3cret" not in refused.stderr
