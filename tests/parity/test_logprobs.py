import json
import random

import pytest
import torch
from huggingface_hub import snapshot_download
from parity.oracles import FAMILIES, REAL_MODEL, largest_gap, load, score, with_random_adapter
from peft import PeftModel
from safetensors.torch import load_file, save_file
from support.tiny_models import VOCAB, save_tiny_model
from transformers import AutoTokenizer

RANDOM = random.Random(0)
SAMPLES = [[RANDOM.randrange(len(VOCAB)) for _ in range(length)] for length in (2, 17, 300)]

ROPES = {
    "linear": {"factor": 4.0},
    "llama3": {
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
    "yarn": {"factor": 4.0, "original_max_position_embeddings": 512},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_matches_transformers(hone, tmp_path, name):
    model = save_tiny_model(tmp_path / "model", **FAMILIES[name])
    assert largest_gap(score(hone, tmp_path, model, SAMPLES), load(model), SAMPLES) < 1e-4


@pytest.mark.parametrize("kind", ROPES)
def test_rope_scaling_in_the_spelling_of_transformers_5_and_4(hone, tmp_path, kind):
    rope = {"rope_type": kind, "rope_theta": 5000.0, **ROPES[kind]}
    model = save_tiny_model(tmp_path / "model", rope_parameters=rope)
    scored = score(hone, tmp_path, model, SAMPLES)
    assert largest_gap(scored, load(model), SAMPLES) < 1e-4

    config = json.loads((model / "config.json").read_text())
    del config["rope_parameters"], config["head_dim"]
    config |= {"rope_theta": 5000.0, "rope_scaling": {"type": kind, **ROPES[kind]}}
    config["torch_dtype"] = config.pop("dtype")
    (model / "config.json").write_text(json.dumps(config))
    assert all(map(torch.equal, score(hone, tmp_path, model, SAMPLES), scored))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sharded_half_precision_checkpoint(hone, tmp_path, dtype):
    model = save_tiny_model(tmp_path / "model", "qwen3", dtype=dtype, max_shard_size="40KB")
    assert len(list(model.glob("*.safetensors"))) > 2
    assert largest_gap(score(hone, tmp_path, model, SAMPLES), load(model), SAMPLES) < 1e-4


def test_the_real_model(hone, tmp_path):
    try:
        folder = snapshot_download(REAL_MODEL, allow_patterns=["config.json", "token*", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} cannot be downloaded: {error}")
    chat = [
        {"role": "user", "content": "Why is the sky blue? Größe: 12,5 km. " * 8},
        {"role": "assistant", "content": "Air scatters short waves more than long ones."},
    ]
    samples = [AutoTokenizer.from_pretrained(folder).apply_chat_template(chat)["input_ids"]]
    gap = largest_gap(score(hone, tmp_path, REAL_MODEL, samples), load(folder), samples)
    print(f"largest gap: {gap:.2g}")
    assert gap < 1e-3


@pytest.mark.parametrize(
    "settings", [{}, {"target_modules": ["q_proj", "v_proj", "up_proj"], "use_rslora": True, "r": 3}]
)
def test_an_adapter_from_peft(hone, tmp_path, tiny_model, settings):
    adapted = with_random_adapter(load(tiny_model), **settings)
    adapted.save_pretrained(tmp_path / "adapter")
    scored = score(hone, tmp_path, tiny_model, SAMPLES, "--adapter", tmp_path / "adapter")
    assert largest_gap(scored, adapted, SAMPLES) < 1e-4
    assert largest_gap(scored, load(tiny_model), SAMPLES) > 0.1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"init_lora_weights": "olora"}, "init_lora_weights"),
        ({"lora_bias": True}, "lora_bias"),
        ({"alpha_pattern": {"q_proj": 2}}, "alpha_pattern"),
        ({"target_modules": ["q_proj", "lm_head"]}, "lm_head"),
    ],
)
def test_an_adapter_that_would_be_applied_wrongly_is_refused(hone, tmp_path, tiny_model, settings, cause):
    with_random_adapter(load(tiny_model), **settings).save_pretrained(tmp_path / "adapter")
    (tmp_path / "in.jsonl").write_text('{"token_ids": [1, 2]}\n')
    result = hone("score", tiny_model, tmp_path / "in.jsonl", "--adapter", tmp_path / "adapter")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("replacement", [None, torch.ones(3)])
def test_a_missing_or_misshapen_tensor_is_named(hone, tmp_path, replacement):
    file = save_tiny_model(tmp_path / "model") / "model.safetensors"
    name = "model.layers.1.input_layernorm.weight"
    tensors = {key: value.clone() for key, value in load_file(file).items() if key != name}
    save_file(tensors if replacement is None else {**tensors, name: replacement}, file)
    (tmp_path / "in.jsonl").write_text('{"token_ids": [1, 2]}\n')
    result = hone("score", file.parent, tmp_path / "in.jsonl")
    assert result.returncode == 2
    assert name in result.stderr


@pytest.mark.parametrize("lora", [True, False])
def test_the_result_of_a_run_loads_and_gives_the_same_logprobs(hone, tmp_path, tiny_model, lora):
    (tmp_path / "data.jsonl").write_text('{"prompt": "go"}\n{"prompt": "again"}\n')
    spec = {
        "max_steps": 3,
        "model": {"name": str(tiny_model), **({"lora": {"rank": 4, "alpha": 8}} if lora else {})},
        "data": {"path": "data.jsonl"},
        "rewards": [{"type": "random"}],
        "rollout": {"prompts_per_step": 2, "max_tokens": 8},
        "optim": {"lr": 0.01},
    }
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    result = hone("run", "spec.yaml", cwd=tmp_path)
    assert result.returncode == 0, result.stderr

    folder = tmp_path / "runs" / "spec" / ("adapter" if lora else "model")
    if lora:
        trained = PeftModel.from_pretrained(load(tiny_model), folder)
        assert (trained.peft_config["default"].r, trained.peft_config["default"].lora_alpha) == (4, 8)
        scored = score(hone, tmp_path, tiny_model, SAMPLES, "--adapter", folder)
    else:
        trained = load(folder)
        scored = score(hone, tmp_path, folder, SAMPLES)
    assert largest_gap(scored, trained, SAMPLES) < 1e-4
    assert largest_gap(scored, load(tiny_model), SAMPLES) > 0.1
    assert AutoTokenizer.from_pretrained(folder).chat_template is not None


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "llama", "architectures": ["LlamaForCausalLM"]}, "proj.bias"),
        ({"num_hidden_layers": 1, "layer_types": ["full_attention"]}, "layers.1."),
    ],
)
def test_a_config_that_would_drop_weights_is_refused(hone, tmp_path, change, named):
    config = save_tiny_model(tmp_path / "model", "qwen2") / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), **change}))
    (tmp_path / "samples.jsonl").write_text('{"token_ids": [5, 6]}\n')
    result = hone("score", config.parent, tmp_path / "samples.jsonl")
    assert result.returncode == 2
    assert named in result.stderr
