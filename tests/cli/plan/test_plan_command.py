"""`hone plan`, `hone models`, and the plan that every run is given first."""

import json
import os
import struct

import pytest
import torch
from support.fake_hub import REPOSITORY, FakeHub
from support.runs import Project
from support.specs import assert_refused, write_spec
from support.tiny_models import save_tiny_model
from transformers import AutoConfig, AutoModelForCausalLM

GIB = 1 << 30
DEFAULT = "Qwen/Qwen3.5-4B"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HUGE = {"hidden_size": 1 << 15, "intermediate_size": 1 << 17, "num_hidden_layers": 200}


@pytest.fixture
def hub(tmp_path, tiny_model):
    fake = FakeHub(tiny_model, tmp_path / "hf" / "hub")
    yield fake
    fake.close()


@pytest.fixture
def plan(hone, tmp_path, hub):
    def run(model, *words, env=None):
        result = hone("plan", write_spec(tmp_path, model), *words, "--json", env=hub.env | (env or {}))
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


def resized(hub, **sizes):
    hub.files["config.json"] = json.dumps(json.loads(hub.files["config.json"]) | sizes).encode()


def test_the_catalog_is_smallest_first_and_each_model_fits_its_card_with_no_network(hone, plan, hub):
    models = json.loads(hone("models", "--json", env=hub.env).stdout)
    assert [model["parameters"] for model in models] == sorted(model["parameters"] for model in models)
    assert {DEFAULT, SMOL, "openbmb/MiniCPM5-1B", "Qwen/Qwen3.5-9B"} <= {model["id"] for model in models}
    text = hone("models", env=hub.env).stdout
    for model in models:
        assert model["id"] in text and model["notes"] in text
        planned = plan(model["id"], "model.lora={}", "--gpu", model["card"])
        assert planned["verdict"] == "fits"
        assert 0 <= model["grpo_gib"] - planned["least_gib"] < 0.1
    assert not hub.requests


def test_the_catalogs_sizes_are_the_published_ones(plan):
    """Millions of parameters without the vision tower, as transformers counts them."""
    for name, millions in [("Qwen/Qwen3.5-0.8B", 752.4), (DEFAULT, 4205.8), ("openbmb/MiniCPM5-1B", 1080.6)]:
        weights = plan(name, "model.lora={}", "--gpu", "h100")["least_parts_gib"]["weights"]
        assert weights * GIB / 2e6 == pytest.approx(millions, abs=0.1)


def test_the_catalog_quantizes_only_under_an_adapter_and_only_if_left_to(hone, tmp_path):
    def quantization(*overrides):
        printed = hone("config", write_spec(tmp_path, "Qwen/Qwen3.5-9B"), *overrides, "--json").stdout
        return json.loads(printed)["model"]["quantization"]

    assert quantization("model.lora={}") == "nf4"
    assert quantization("model.lora={}", "model.quantization=none") == "none"
    assert quantization() == "auto"


def test_the_policy_and_thinking_follow_the_catalog(hone, tmp_path):
    assert_refused(
        hone("config", write_spec(tmp_path), "model.policy=catalog"), "hone models", "model.policy=allow"
    )
    spec = write_spec(tmp_path, SMOL)
    assert hone("config", spec, "model.policy=catalog").returncode == 0
    for command in ("config", "plan", "run"):
        assert_refused(hone(command, spec, "model.thinking=true", cwd=tmp_path), "cannot think")
    assert (
        hone("config", spec, "model.thinking=true", "tokenizer.chat_template='{{ messages }}'").returncode
        == 0
    )
    room = ["rollout.max_tokens=2048", "model.seq_len=4096"]
    assert "thinking: false" in hone("config", spec, *room).stdout
    assert "thinking: true" in hone("config", spec, *room, f"model.name={DEFAULT}").stdout


def test_the_parts_add_up_and_the_weights_are_those_of_transformers(plan, tmp_path):
    config = AutoConfig.for_model("qwen3", num_hidden_layers=4, hidden_size=512, intermediate_size=1024)
    config.save_pretrained(tmp_path / "model")
    with torch.device("meta"):
        count = AutoModelForCausalLM.from_config(config).num_parameters()
    planned = plan(tmp_path / "model", "model.lora={}", "--gpu", "RTX 4090")
    assert planned["parameters"] == count
    assert planned["peak_parts_gib"]["weights"] * GIB == pytest.approx(2 * count, rel=1e-4)
    for total in ("peak", "least", "disk"):
        assert sum(planned[f"{total}_parts_gib"].values()) == pytest.approx(planned[f"{total}_gib"], abs=1e-4)
    assert planned["least_gib"] <= planned["peak_gib"] <= 24
    assert planned["least_gib"] < planned["ample_gib"]
    assert plan(tmp_path / "model", "model.lora={}", "--gpu", "h200")["step_s"] < planned["step_s"]


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ([], "model.lora.rank=16"),
        (["model.lora={}", "model.seq_len=16384", "model.ac.mode=none"], "model.ac=null"),
        (["model.lora={}", "model.seq_len=262144"], "model.seq_len="),
    ],
)
def test_the_changes_that_it_names_fit_and_each_is_needed(plan, settings, change):
    planned = plan(DEFAULT, *settings, "--gpu", "4090")
    assert planned["verdict"] == "too_big"
    changes = planned["changes"]
    assert any(each.startswith(change) for each in changes)
    assert plan(DEFAULT, *settings, *changes, "--gpu", "4090")["verdict"] == "fits"
    for left_out in changes:
        fewer = [each for each in changes if each != left_out]
        assert plan(DEFAULT, *settings, *fewer, "--gpu", "4090")["verdict"] != "fits"


def test_an_unknown_card_lists_the_known_ones(hone, tmp_path):
    assert_refused(hone("plan", write_spec(tmp_path, DEFAULT), "--gpu", "voodoo"), "RTX 4090", "H100")


def test_this_machines_gpu_is_the_one_that_the_run_would_get(plan, tmp_path):
    (tool := tmp_path / "bin" / "nvidia-smi").parent.mkdir()
    tool.write_text(
        "#!/bin/sh\necho '0, GPU-a, NVIDIA A100-SXM4-80GB, 81920, 2000\n"
        "1, GPU-b, NVIDIA L40S, 46068, 46000'\n"
    )
    tool.chmod(0o755)

    def on(visible, order="PCI_BUS_ID"):
        env = {"PATH": f"{tool.parent}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": visible}
        planned = plan(DEFAULT, "model.lora={}", "device=cuda", env={**env, "CUDA_DEVICE_ORDER": order})
        return planned["device"], planned["verdict"]

    assert on("1,0") == on("GPU-b", order="") == ("NVIDIA L40S", "fits")
    assert on("0") == ("NVIDIA A100-SXM4-80GB", "tight")
    assert on("MIG-c") == on("0", order="") == ("the GPU", "unknown")
    assert plan(DEFAULT, "--gpu", "NVIDIA A100-SXM4-40GB")["device"] == "A100 40GB"


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_it_asks_a_hub_for_headers_and_no_weight(plan, hub, tmp_path, shard_size):
    folder = save_tiny_model(tmp_path / "model", max_shard_size=shard_size)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    planned = plan(REPOSITORY)
    weights = {name: data for name, data in hub.files.items() if name.endswith(".safetensors")}
    assert planned["disk_parts_gib"]["download"] * GIB == pytest.approx(
        sum(map(len, weights.values())), rel=0.01
    )
    asked = [(path[1:], headers["Range"]) for _, path, headers in hub.requests if path[1:] in weights]
    assert {name for name, _ in asked} == set(weights)
    for name, span in asked:
        assert int(span.split("-")[1]) < 8 + struct.unpack("<Q", weights[name][:8])[0]


def test_a_hub_that_is_away_gives_unknown_and_a_wrong_name_an_error(hone, plan, hub, tmp_path):
    assert_refused(hone("plan", write_spec(tmp_path, "org/other"), env=hub.env), "no such model")
    hub.close()
    planned = plan(REPOSITORY)
    assert (planned["verdict"], planned["peak_gib"]) == ("unknown", None)


def test_a_run_that_is_too_big_is_refused_before_any_download(hone, hub, tmp_path):
    resized(hub, **HUGE)
    project = Project(tmp_path, REPOSITORY)
    assert_refused(hone("run", project.spec, env=hub.env), "too_big", "smaller model")
    assert not hub.weight_downloads() and not project.run.exists()


def test_a_length_that_the_rows_never_reach_only_warns(hone, tmp_path, tiny_model):
    project = Project(tmp_path, tiny_model).supervised()
    long = [
        "model.seq_len=1048576",
        "model.ac.mode=none",
        "model.name=" + str(save_tiny_model(tmp_path / "deep", num_hidden_layers=24, intermediate_size=8192)),
    ]
    result = hone("run", project.spec, *long)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("verdict is too_big") == 1


def test_a_download_with_no_room_on_the_disk_is_refused(hone, hub, tmp_path):
    class Vast(bytes):
        def __len__(self):
            return 1 << 50

    hub.files["model.safetensors"] = Vast(hub.files["model.safetensors"])
    assert_refused(
        hone("run", Project(tmp_path, REPOSITORY).spec, env=hub.env), "the disk of", "needs at least"
    )
    assert not hub.weight_downloads()
