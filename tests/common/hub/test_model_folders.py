import json
import random
import shutil

import pytest
from support.specs import assert_refused, write_jsonl


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def score(hone, model, tmp_path):
    samples = write_jsonl(tmp_path / "samples.jsonl", [{"token_ids": [5, 6]}])
    return lambda: hone("score", model, samples)


QWEN = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"model_type": "gpt2"}, "hone supports llama (LlamaForCausalLM), qwen2"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type 'dynamic'"),
        ({"rope_scaling": {"type": "linear"}}, "factor is missing"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized"),
        ({"hidden_size": "64"}, "hidden_size must be a whole number"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
        ({"num_key_value_heads": 3}, "multiple"),
        ({**QWEN, "use_sliding_window": True, "max_window_layers": 1}, "sliding"),
        ({**QWEN, "layer_types": ["full_attention", "sliding_attention"]}, "sliding"),
    ],
)
def test_a_config_that_the_decoder_cannot_follow_is_refused(model, score, change, phrase):
    file = model / "config.json"
    file.write_text(json.dumps({**json.loads(file.read_text()), **change}))
    assert_refused(score(), "config.json", phrase)


def test_a_file_cut_anywhere_is_called_truncated(model, score):
    file = model / "model.safetensors"
    whole = file.read_bytes()
    for size in [0, 3, 8, 100, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 5)]:
        file.write_bytes(whole[:size])
        assert_refused(score(), "model.safetensors", "truncated")


def tensor(shape, begin, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize(
    ("header", "phrase"),
    [
        ({"a": tensor([3], 0, 8)}, "needs 12 bytes"),
        ({"a": tensor([2], 0, 8), "b": tensor([1], 4, 8)}, "overlap"),
        ({"a": tensor([1], 0, 4)}, "follow the last tensor"),
        ({"a": tensor([2**40, 2**40], 0, 8)}, "overflows"),
        ({"a": tensor([-2], 0, 8)}, "needs a dtype"),
        ({"a": tensor([2], 0, 8, "F33")}, "unknown dtype"),
        ([], "not a JSON object"),
    ],
)
def test_a_header_that_misdescribes_its_data_is_refused(model, score, header, phrase):
    text = json.dumps(header).encode()
    (model / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + bytes(8))
    assert_refused(score(), phrase)


def test_folders_without_real_weights_say_what_they_hold(model, score):
    (model / "model.safetensors").write_text("version of a pointer file")
    assert_refused(score(), "git lfs pull")
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    assert_refused(score(), "pickle")
    (model / "config.json").rename(model / "adapter_config.json")
    assert_refused(score(), "base model")
